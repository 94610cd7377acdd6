//! The one wasmtime engine, and compiling a guest for it.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::wasmparser::{Parser, Payload};
use wasmtime::{Cache, CacheConfig, Config, Engine};
use wit_component::{ComponentEncoder, StringEncoding};

use super::instance::{self, State};
use super::{WIT, abi};
use crate::digest::digest;
use crate::error::{Error, Kind, Result, file_error};

const MAX_GUEST_BYTES: u64 = 64 << 20;
/// How often a running guest is checked against its deadline.
pub const TICK: Duration = Duration::from_millis(100);

static LINKER: LazyLock<Result<Linker<State>>> =
    LazyLock::new(|| start().map_err(|error| Error::failed(format!("wasmtime did not start: {error:#}"))));

/// By digest, the guests that are in use. Pipelines that want the same one wait for one compilation.
static COMPILED: LazyLock<Mutex<HashMap<String, Slot>>> = LazyLock::new(Mutex::default);
type Slot = Arc<Mutex<Weak<Guest>>>;

fn start() -> wasmtime::Result<Linker<State>> {
    let mut config = Config::new();
    // Without a folder to cache in, guests are compiled each time.
    config.epoch_interruption(true).cache(Cache::new(CacheConfig::new()).ok());
    let engine = Engine::new(&config)?;
    let ticking = engine.clone();
    std::thread::Builder::new().name("guest-clock".into()).spawn(move || {
        loop {
            std::thread::sleep(TICK);
            ticking.increment_epoch();
        }
    })?;
    instance::linker(&engine)
}

/// A compiled guest.
pub struct Guest {
    /// Changes with the file's bytes.
    pub digest: String,
    pub(super) ready: InstancePre<State>,
}

impl Guest {
    pub fn load(path: &Path) -> Result<Arc<Self>> {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_GUEST_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| file_error(path)(error).with_kind(Kind::Usage))?;
        if bytes.len() as u64 > MAX_GUEST_BYTES {
            return Err(Error::usage("a guest may hold at most 64 MiB").about(path.display()));
        }
        Self::compile(&bytes).map_err(|error| error.about(path.display()))
    }

    /// Takes a component, or a core module that exports the same functions by the canonical ABI.
    pub fn compile(bytes: &[u8]) -> Result<Arc<Self>> {
        let (digest, mut compiled) = (digest(bytes), COMPILED.lock());
        compiled.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.lock().strong_count() > 0);
        let slot = compiled.entry(digest.clone()).or_default().clone();
        drop(compiled);
        let mut slot = slot.lock();
        let guest = slot.upgrade().map_or_else(|| Self::compile_anew(bytes, digest), Ok)?;
        *slot = Arc::downgrade(&guest);
        Ok(guest)
    }

    fn compile_anew(bytes: &[u8], digest: String) -> Result<Arc<Self>> {
        let linker = LINKER.as_ref().map_err(Clone::clone)?;
        let unusable = |error: &dyn std::fmt::Display| Error::usage(format!("this is not a rowferry guest: {error:#}"));
        check_version(bytes)?;
        let wrapped = Parser::is_core_wasm(bytes).then(|| wrap(bytes)).transpose().map_err(|error| unusable(&error))?;
        let component = Component::from_binary(linker.engine(), wrapped.as_deref().unwrap_or(bytes))
            .map_err(|error| unusable(&error))?;
        let ready = linker.instantiate_pre(&component).map_err(|error| unusable(&error))?;
        Ok(Arc::new(Self { digest, ready }))
    }
}

/// Looks at the exports' names, to name a wrong version before anything else goes wrong.
fn check_version(bytes: &[u8]) -> Result<()> {
    if !bytes.starts_with(b"\0asm") {
        return Err(Error::usage("this is not a WebAssembly file").advise("`rowferry guest build DIR` builds one"));
    }
    let broken = |error| Error::usage(format!("the WebAssembly is broken or cut short: {error}"));
    let mut names = Vec::new();
    for payload in Parser::new(0).parse_all(bytes) {
        match payload.map_err(broken)? {
            Payload::ExportSection(exports) => names.extend(exports.into_iter().flatten().map(|export| export.name)),
            Payload::ComponentExportSection(exports) => {
                names.extend(exports.into_iter().flatten().map(|export| export.name.name))
            }
            _ => {}
        }
    }
    let prefix = format!("{}/api@", abi::PACKAGE);
    match names.iter().find_map(|name| name.strip_prefix(&prefix)?.split('#').next()) {
        Some(abi::VERSION) => Ok(()),
        Some(other) => {
            Err(Error::usage(format!("the guest was built for ABI {other}, and this rowferry has {}", abi::VERSION))
                .advise("rebuild it with the SDK that `rowferry guest new` writes"))
        }
        None => Err(Error::usage(format!("this is not a rowferry guest: it does not export {}", abi::API))),
    }
}

/// Makes a component of a core module.
fn wrap(module: &[u8]) -> Result<Vec<u8>, String> {
    let is_world = |payload| matches!(payload, Ok(Payload::CustomSection(section)) if section.name().starts_with("component-type"));
    let has_world = Parser::new(0).parse_all(module).any(is_world);
    let wrapped = (|| {
        let mut module = module.to_vec();
        if !has_world {
            let mut resolve = wit_parser::Resolve::default();
            let package = resolve.push_str("guest.wit", WIT)?;
            let world = resolve.select_world(&[package], None)?;
            wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8, false)?;
        }
        let mut encoder = ComponentEncoder::default();
        encoder.module(&module)?;
        encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?.encode()
    })();
    wrapped.map_err(|error| format!("{error:#}"))
}
