//! One running guest, and the sandbox around it.

use std::time::Duration;

use wasmtime::component::{ComponentNamedList, Lift, Linker, Lower, ResourceTable};
use wasmtime::{Engine, ResourceLimiter, Store, StoreContextMut, Trap, bail};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::abi::{self, Level};
use super::runtime::{Guest, TICK};

/// What one call may log. A line for each row of a batch fits.
const MAX_LOG_LINES: usize = 20_000;
const MAX_LOG_BYTES: usize = 4 << 20;
const MAX_TABLE_ELEMENTS: usize = 1 << 20;
const MAX_WASI_RESOURCES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct GuestLimits {
    pub memory: usize,
    pub timeout: Duration,
}

pub struct State {
    wasi: WasiCtx,
    resources: ResourceTable,
    memory: usize,
    memory_limit: usize,
    table_elements: usize,
    log: Vec<(Level, String)>,
    log_bytes: usize,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(desired - current);
        if self.memory > self.memory_limit {
            bail!("it wanted more than {} MiB of memory (limits.guest_memory)", self.memory_limit >> 20);
        }
        Ok(true)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.table_elements = self.table_elements.saturating_add(desired - current);
        Ok(self.table_elements <= MAX_TABLE_ELEMENTS)
    }
}

/// Languages with a runtime need WASI to start. Theirs has clocks and random numbers, and no file,
/// socket, variable or argument.
pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    linker.allow_shadowing(true);
    // A sleeping guest would never meet its deadline, which only running code checks. Go's garbage
    // collector takes naps, so a sleep is no fault: it ends at once.
    let mut clock = linker.instance("wasi:clocks/monotonic-clock@0.2.12")?;
    for sleep in ["subscribe-duration", "subscribe-instant"] {
        clock.func_wrap(sleep, |mut store: StoreContextMut<'_, State>, (_,): (u64,)| {
            Ok((store.data_mut().clocks().subscribe_duration(0)?,))
        })?;
    }
    linker.instance(abi::HOST)?.func_wrap(
        "log",
        |mut store: StoreContextMut<'_, State>, (level, message): (Level, String)| {
            let state = store.data_mut();
            state.log_bytes += message.len();
            if state.log.len() >= MAX_LOG_LINES || state.log_bytes > MAX_LOG_BYTES {
                bail!("it flooded the log: a call may write {MAX_LOG_LINES} lines and {} MiB", MAX_LOG_BYTES >> 20);
            }
            state.log.push((level, message));
            Ok(())
        },
    )?;
    Ok(linker)
}

pub struct Instance {
    store: Store<State>,
    inner: wasmtime::component::Instance,
    /// Standard output and error, and how much of it has been taken.
    printed: (MemoryOutputPipe, usize),
}

/// Why a call did not return.
pub struct Crash {
    pub cause: String,
    pub timed_out: bool,
}

fn ticks(timeout: Duration) -> u64 {
    (timeout.as_millis() / TICK.as_millis()) as u64 + 1
}

fn crash(error: &wasmtime::Error, timeout: Duration) -> Crash {
    let cause = match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => format!("it ran for more than {timeout:?} (limits.guest_timeout)"),
        Some(Trap::StackOverflow) => "it overflowed its stack".into(),
        Some(trap) => format!("it crashed ({trap})"),
        None if error.root_cause().to_string().contains("beyond capacity") => {
            "it flooded the log with printed output".into()
        }
        None => error.root_cause().to_string(),
    };
    Crash { cause, timed_out: error.downcast_ref::<Trap>() == Some(&Trap::Interrupt) }
}

impl Instance {
    pub fn start(guest: &Guest, limits: GuestLimits) -> Result<Self, Crash> {
        let printed = MemoryOutputPipe::new(MAX_LOG_BYTES);
        let mut wasi = WasiCtx::builder();
        wasi.stdout(printed.clone())
            .stderr(printed.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false);
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(MAX_WASI_RESOURCES);
        let state = State {
            wasi: wasi.build(),
            resources,
            memory: 0,
            memory_limit: limits.memory,
            table_elements: 0,
            log: Vec::new(),
            log_bytes: 0,
        };
        let mut store = Store::new(guest.ready.engine(), state);
        store.limiter(|state| state);
        // Bounds what the host copies out, which lists that overlap in the guest could multiply.
        store.set_hostcall_fuel(limits.memory);
        store.set_epoch_deadline(ticks(limits.timeout));
        let inner = guest.ready.instantiate(&mut store).map_err(|error| crash(&error, limits.timeout))?;
        Ok(Self { store, inner, printed: (printed, 0) })
    }

    /// Calls a function of the API. After a crash, the instance is of no more use.
    pub fn call<Params, Answer>(
        &mut self,
        name: &str,
        params: Params,
        timeout: Duration,
    ) -> Result<Result<Answer, String>, Crash>
    where
        Params: ComponentNamedList + Lower,
        Answer: Lift + 'static,
    {
        let misshapen =
            |why: String| Crash { cause: format!("its `{name}` is not that of {}: {why}", abi::API), timed_out: false };
        let api = self.inner.get_export_index(&mut self.store, None, abi::API);
        let export = self
            .inner
            .get_export_index(&mut self.store, api.as_ref(), name)
            .ok_or_else(|| misshapen("it is missing".into()))?;
        let function = self.inner.get_typed_func::<Params, (Result<Answer, String>,)>(&mut self.store, export);
        let function = function.map_err(|error| misshapen(error.root_cause().to_string()))?;
        self.store.set_epoch_deadline(ticks(timeout));
        function.call(&mut self.store, params).map(|(answer,)| answer).map_err(|error| crash(&error, timeout))
    }

    /// What was logged and printed since the last time.
    pub fn take_log(&mut self) -> Vec<(Level, String)> {
        let printed = self.printed.0.contents();
        let fresh = String::from_utf8_lossy(&printed[std::mem::replace(&mut self.printed.1, printed.len())..]);
        let state = self.store.data_mut();
        state.log_bytes = 0;
        fresh
            .lines()
            .take(MAX_LOG_LINES)
            .map(|line| (Level::Info, line.to_owned()))
            .chain(state.log.drain(..))
            .collect()
    }

    /// Whether a new instance should take over, before a slow leak reaches a limit.
    pub fn is_worn(&self) -> bool {
        self.store.data().memory > self.store.data().memory_limit / 2 || self.printed.1 > MAX_LOG_BYTES / 16
    }
}
