//! A node's clients: those that are connected, and some that were.
//!
//! All shards share it, so that a client's counts stay in one place when a connection moves or
//! closes. A connection takes the table's lock to join and to leave. In between it adds to its
//! records about once a second.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use skidway_host::Instant;
use skidway_report::clients::ClientReport;

use super::usage::{Counts, Usage};

/// How many clients without a connection are remembered, and for how long.
const MAX_DISCONNECTED: usize = 4096;
const RETENTION: Duration = Duration::from_secs(15 * 60);

/// The records that are read or dropped under the lock at one time.
const STEP: usize = 128;

/// What tells clients apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientName {
    pub(crate) address: Option<IpAddr>,
    pub(crate) client_id: Box<str>,
    pub(crate) user: Box<str>,
    pub(crate) software: Box<str>,
}

/// How finely clients are told apart.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Full,
    /// These have records of their own, since a sum would fall when one of its parts is forgotten.
    IdAndUser,
}

pub(crate) struct ClientRecord {
    pub(crate) name: Arc<ClientName>,
    state: Mutex<RecordState>,
}

struct RecordState {
    usage: Usage,
    /// These change only under the table's lock.
    connections: u64,
    opened_connections: u64,
    /// Its key among the disconnected, if it is.
    left: Option<u64>,
}

impl ClientRecord {
    /// Its numbers, without its names.
    pub(crate) fn numbers(&self, now: Instant) -> ClientReport {
        let state = lock(&self.state);
        let RecordState { connections, opened_connections, .. } = *state;
        ClientReport { connections, opened_connections, ..state.usage.report(now) }
    }
}

#[derive(Default)]
struct Records {
    by_name: BTreeMap<Arc<ClientName>, Arc<ClientRecord>>,
    /// In the order in which they left.
    disconnected: BTreeMap<u64, Arc<ClientRecord>>,
    departures: u64,
}

impl Records {
    fn join(&mut self, name: Arc<ClientName>, now: Instant) -> Arc<ClientRecord> {
        let record = self.by_name.entry(name).or_insert_with_key(|name| {
            let usage = Usage::new(now);
            let state = RecordState { usage, connections: 0, opened_connections: 0, left: None };
            Arc::new(ClientRecord { name: Arc::clone(name), state: Mutex::new(state) })
        });
        let mut state = lock(&record.state);
        state.connections += 1;
        state.opened_connections += 1;
        if let Some(key) = state.left.take() {
            self.disconnected.remove(&key);
        }
        Arc::clone(record)
    }

    fn leave(&mut self, record: &Arc<ClientRecord>) {
        let mut state = lock(&record.state);
        state.connections -= 1;
        if state.connections == 0 {
            self.departures += 1;
            state.left = Some(self.departures);
            self.disconnected.insert(self.departures, Arc::clone(record));
        }
        if self.disconnected.len() > MAX_DISCONNECTED {
            self.forget_oldest();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some((_, record)) = self.disconnected.pop_first() {
            self.by_name.remove(&record.name);
        }
    }

    fn expire(&mut self, now: Instant) {
        let is_old = |it: &ClientRecord| now - lock(&it.state).usage.active_at() > RETENTION;
        let old = self.disconnected.values().take(STEP).take_while(|it| is_old(it)).count();
        (0..old).for_each(|_| self.forget_oldest());
    }
}

/// The records at each [`Detail`].
#[derive(Default)]
pub(crate) struct ClientTable(Mutex<[Records; 2]>);

/// One connection's place in the table. It leaves when this is dropped.
pub(super) struct Registration {
    table: Arc<ClientTable>,
    records: [Arc<ClientRecord>; 2],
}

impl ClientTable {
    pub(super) fn register(self: &Arc<Self>, name: ClientName, now: Instant) -> Registration {
        let (client_id, user) = (name.client_id.clone(), name.user.clone());
        let short = ClientName { address: None, client_id, user, software: "".into() };
        let (name, short) = (Arc::new(name), Arc::new(short));
        let [full, by_id] = &mut *lock(&self.0);
        let records = [full.join(name, now), by_id.join(short, now)];
        Registration { table: Arc::clone(self), records }
    }

    /// Forgets some of the clients that left long ago.
    pub(crate) fn expire(&self, now: Instant) {
        lock(&self.0).iter_mut().for_each(|records| records.expire(now));
    }

    /// All records, a few at a time. No lock is held between two steps.
    pub(crate) fn steps(&self, detail: Detail) -> impl Iterator<Item = Vec<Arc<ClientRecord>>> {
        let mut after = Bound::<Arc<ClientName>>::Unbounded;
        std::iter::from_fn(move || {
            let records = &lock(&self.0)[detail as usize];
            let rest = records.by_name.range((after.clone(), Bound::Unbounded));
            let step = Vec::from_iter(rest.take(STEP).map(|(_, record)| Arc::clone(record)));
            after = Bound::Excluded(Arc::clone(&step.last()?.name));
            Some(step)
        })
    }
}

impl Registration {
    pub(super) fn add(&self, counts: Counts, time: Instant) {
        self.records.iter().for_each(|record| lock(&record.state).usage.add(counts, time));
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        for (records, record) in lock(&self.table.0).iter_mut().zip(&self.records) {
            records.leave(record);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Instant = Instant::from_nanos(0);

    fn connect(table: &Arc<ClientTable>, client_id: &str, host: u32) -> Registration {
        let address = Some(IpAddr::from(host.to_be_bytes()));
        let (client_id, user, software) = (client_id.into(), "User:a".into(), "".into());
        let registration = table.register(ClientName { address, client_id, user, software }, START);
        registration.add(Counts { requests: 1, ..Counts::default() }, START);
        registration
    }

    /// The client id, open connections and requests of each record.
    fn rows(table: &ClientTable, detail: Detail) -> Vec<(String, u64, u64)> {
        let row = |record: Arc<ClientRecord>| {
            let numbers = record.numbers(START);
            (record.name.client_id.to_string(), numbers.connections, numbers.requests)
        };
        table.steps(detail).flatten().map(row).collect()
    }

    #[test]
    fn a_client_that_keeps_coming_back_outlasts_a_flood_of_others() {
        let table = Arc::default();
        let _open = connect(&table, "open", 0);
        for round in 0..3 * MAX_DISCONNECTED {
            connect(&table, &format!("once-{round}"), 0);
            if round % 1024 == 0 {
                connect(&table, "again", 0);
            }
        }
        for detail in [Detail::Full, Detail::IdAndUser] {
            let rows = rows(&table, detail);
            assert_eq!(rows.len(), MAX_DISCONNECTED + 1);
            assert!(rows.contains(&("again".into(), 0, 12)));
            assert!(rows.contains(&("open".into(), 1, 1)));
        }
    }

    #[test]
    fn the_counts_of_a_client_id_do_not_fall_when_one_of_its_addresses_is_forgotten() {
        let table = Arc::default();
        let open = connect(&table, "billing", 1);
        connect(&table, "billing", 2);
        table.expire(START + RETENTION);
        assert_eq!(rows(&table, Detail::Full).len(), 2);

        table.expire(START + 2 * RETENTION);
        assert_eq!(rows(&table, Detail::Full), [("billing".into(), 1, 1)]);
        assert_eq!(rows(&table, Detail::IdAndUser), [("billing".into(), 1, 2)]);

        drop(open);
        table.expire(START + 2 * RETENTION);
        assert_eq!(rows(&table, Detail::IdAndUser), []);
    }
}
