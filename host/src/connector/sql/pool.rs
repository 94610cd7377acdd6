//! One kind of pool for every engine. All pipelines with the same URL share one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult, Timeouts};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::watchdog::{Watched, answered};
use super::{Connect, Lease, Session};
use crate::config::ServerUrl;
use crate::connector::Role;
use crate::error::{Error, Result};

/// A connection that was last handed out longer ago than this is tested first.
const TRUSTED_FOR: Duration = Duration::from_secs(10);

/// The most pooled connections for one URL, unless a single pipeline asks for more.
const SHARED_CONNECTIONS: usize = 32;

static SHARED: Mutex<Vec<(ServerUrl, Role, managed::Pool<Manager>)>> = Mutex::new(Vec::new());

pub struct Manager {
    connect: Arc<dyn Connect>,
    /// When a connection last broke. Those that were open then may have broken with it.
    pub failed_at: Mutex<Option<Instant>>,
}

impl managed::Manager for Manager {
    type Type = Box<dyn Session>;
    type Error = Error;

    async fn create(&self) -> Result<Self::Type> {
        Ok(Watched::around(answered(self.connect.connect()).await?, &self.connect))
    }

    async fn recycle(&self, session: &mut Self::Type, metrics: &Metrics) -> RecycleResult<Error> {
        let trusted_for = self.failed_at.lock().map_or(TRUSTED_FOR, |at| at.elapsed().min(TRUSTED_FOR));
        if metrics.last_used() > trusted_for {
            answered(session.query("SELECT 1")).await.map_err(RecycleError::Backend)?;
        }
        Ok(())
    }
}

fn build(connect: impl Connect + 'static, size: usize) -> Result<managed::Pool<Manager>> {
    let manager = Manager { connect: Arc::new(connect), failed_at: Mutex::new(None) };
    // The connection that came back last goes out first, so that spare ones grow idle and are closed.
    let built = managed::Pool::builder(manager).max_size(size).queue_mode(QueueMode::Lifo).build();
    built.map_err(|error| Error::failed(error.to_string()))
}

async fn close_unused(pool: &managed::Pool<Manager>, idle_for: Duration) {
    for session in pool.retain(|_, metrics| metrics.last_used() < idle_for).removed {
        session.close().await;
    }
}

/// Says goodbye on each shared connection that nobody has used for this long.
pub async fn close_idle(idle_for: Duration) {
    let pools: Vec<_> = SHARED.lock().iter().map(|(.., pool)| pool.clone()).collect();
    futures_util::future::join_all(pools.iter().map(|pool| close_unused(pool, idle_for))).await;
}

/// The connections in the shared pools, idle or not.
pub fn open_connections() -> usize {
    SHARED.lock().iter().map(|(.., pool)| pool.status().size).sum()
}

/// One user's way into a pool.
#[derive(Clone)]
pub struct Pool {
    connections: managed::Pool<Manager>,
    /// Keeps a pipeline that is stuck from taking the others' connections.
    turns: Arc<Semaphore>,
}

impl Pool {
    pub fn new(connect: impl Connect + 'static, size: usize) -> Result<Self> {
        Ok(Self { connections: build(connect, size)?, turns: Arc::new(Semaphore::new(size)) })
    }

    pub(in crate::connector) fn shared(
        url: &ServerUrl,
        role: Role,
        connect: impl Connect + 'static,
        size: usize,
    ) -> Result<Self> {
        let mut shared = SHARED.lock();
        let connections = match shared.iter().find(|(own, own_role, _)| own == url && *own_role == role) {
            Some((.., pool)) => pool.clone(),
            None => shared.push_mut((url.clone(), role, build(connect, SHARED_CONNECTIONS)?)).2.clone(),
        };
        if connections.status().max_size < size {
            connections.resize(size);
        }
        Ok(Self { connections, turns: Arc::new(Semaphore::new(size)) })
    }

    pub async fn get(&self) -> Result<Lease> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|error| Error::failed(error.to_string()))?;
        Ok(Lease::new(self.object().await?, turn))
    }

    /// A connection that leaves the pool for good.
    pub async fn detach(&self) -> Result<Box<dyn Session>> {
        Ok(Object::take(self.object().await?))
    }

    /// It waits for no place in the pool, since it holds others meanwhile.
    pub async fn warm_up(&self, connections: usize) {
        let at_once = Timeouts { wait: Some(Duration::ZERO), ..Timeouts::new() };
        let turns: Vec<_> = (0..connections).map_while(|_| self.turns.try_acquire().ok()).collect();
        futures_util::future::join_all(turns.iter().map(|_| self.connections.timeout_get(&at_once))).await;
    }

    pub async fn close_idle(&self, idle_for: Duration) {
        close_unused(&self.connections, idle_for).await;
    }

    async fn object(&self) -> Result<Object<Manager>> {
        self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::failed(other.to_string()),
        })
    }
}
