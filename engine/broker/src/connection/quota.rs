//! The limits on connections: in all, and from one address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use skidway_settings::Settings;
use skidway_shard::Resources;

/// Descriptors that neither logs nor clients may take: the controllers' connections, and the metadata.
const RESERVED_FILES: usize = 64;
/// Each shard may also have a replication connection to, and one from, each other broker.
const FILES_FOR_A_PEER: usize = 2;

/// A connection takes up to a quarter of this, whatever the budgets say.
const MEMORY_FOR_EACH: usize = 32 << 10;

/// Who is connected to the node. It is locked only when a client comes or goes.
pub(super) struct ConnectionQuota {
    resources: Resources,
    taken: Arc<Taken>,
}

#[derive(Default)]
struct Taken {
    /// Written only while `by_address` is locked.
    in_all: AtomicUsize,
    by_address: Mutex<BTreeMap<IpAddr, usize>>,
}

/// One connection's place. It moves with it from shard to shard, and is free again once dropped.
pub(super) struct ConnectionPermit {
    taken: Arc<Taken>,
    ip: IpAddr,
}

/// The limit that turns a client away.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum ConnectionLimit {
    #[error("max.connections is {0}")]
    InAll(usize),
    #[error("max.connections.per.ip, or its override, is {0}")]
    FromAddress(usize),
    #[error("the limit on open files allows {0} connections; raise it")]
    Files(usize),
    #[error("--memory allows {0} connections; raise it")]
    Memory(usize),
}

impl ConnectionQuota {
    pub(super) fn new(resources: Resources) -> Self {
        let taken = Arc::default();
        Self { resources, taken }
    }

    pub(super) fn take(
        &self,
        ip: IpAddr,
        settings: &Settings,
        other_brokers: usize,
    ) -> Result<ConnectionPermit, ConnectionLimit> {
        // A log that can't open its file would cost far more than a client that must wait.
        let reserved = RESERVED_FILES + FILES_FOR_A_PEER * self.resources.shards * other_brokers;
        let files = (self.resources.open_files / 2).saturating_sub(reserved).max(RESERVED_FILES);
        let memory = (self.resources.memory / MEMORY_FOR_EACH).max(1024);
        let (in_all, from_ip) = (settings.max_connections, settings.max_connections_from(ip));
        let mut by_address = lock(&self.taken);
        match self.taken.in_all.load(Relaxed) {
            _ if by_address.get(&ip).unwrap_or(&0) >= &from_ip => {
                return Err(ConnectionLimit::FromAddress(from_ip));
            }
            count if count >= in_all => return Err(ConnectionLimit::InAll(in_all)),
            count if count >= files => return Err(ConnectionLimit::Files(files)),
            count if count >= memory => return Err(ConnectionLimit::Memory(memory)),
            count => self.taken.in_all.store(count + 1, Relaxed),
        }
        *by_address.entry(ip).or_default() += 1;
        let taken = Arc::clone(&self.taken);
        Ok(ConnectionPermit { taken, ip })
    }
}

impl ConnectionPermit {
    /// How many clients are connected to the node.
    pub(super) fn connections(&self) -> usize {
        self.taken.in_all.load(Relaxed)
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut by_address = lock(&self.taken);
        self.taken.in_all.fetch_sub(1, Relaxed);
        if let Some(count @ 2..) = by_address.remove(&self.ip) {
            by_address.insert(self.ip, count - 1);
        }
    }
}

fn lock(taken: &Taken) -> MutexGuard<'_, BTreeMap<IpAddr, usize>> {
    taken.by_address.lock().expect("a panic ends the process")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcer_of_files_and_memory_limits_connections_and_is_named() {
        for (open_files, other_brokers, most, limit) in [
            (1024, 0, 448, ConnectionLimit::Files(448)),
            (1024, 10, 408, ConnectionLimit::Files(408)),
            (1 << 20, 10, 16_384, ConnectionLimit::Memory(16_384)),
        ] {
            let (shards, memory) = (2, 512 << 20);
            let quota = ConnectionQuota::new(Resources {
                shards,
                memory,
                open_files,
                store_config: skidway_storage::StoreConfig::new,
            });
            let settings = Settings::default();
            let take =
                |host: usize| quota.take([10, 0, 0, host as u8].into(), &settings, other_brokers);
            let taken = Vec::from_iter((0..most).map(|host| take(host).unwrap()));
            assert_eq!(take(0).err(), Some(limit));
            drop(taken);
            assert!(lock(&quota.taken).is_empty());
            assert!(take(0).is_ok());
        }
    }
}
