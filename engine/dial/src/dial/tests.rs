use std::future::{pending, ready};
use std::task::Waker;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
/// The caller's limit on connecting.
const LIMIT: Duration = SECOND;

/// A network in which an address's last byte says what it does.
const OPEN: &str = "10.0.0.1:9";
const ALSO_OPEN: &str = "10.0.1.1:9";
const REFUSING: &str = "10.0.0.2:9";
const UNROUTABLE: &str = "10.0.0.3:9";
const SILENT: &str = "10.0.0.4:9";

#[derive(Default)]
struct World {
    now: Duration,
    cache: NameCache,
    /// What every name resolves to. With none, lookups fail.
    records: Vec<String>,
    lookup_time: Duration,
    lookups: Vec<(Duration, Lookup)>,
    lookups_started: usize,
    tried: Vec<String>,
}

impl Connector for World {
    type Socket = String;
    type Attempt = Pin<Box<dyn Future<Output = io::Result<String>>>>;

    fn look_up(&mut self, lookup: Lookup) {
        self.lookups_started += 1;
        self.lookups.push((self.now + self.lookup_time, lookup));
    }

    fn connect(&mut self, address: SocketAddr) -> Self::Attempt {
        let address = address.to_string();
        self.tried.push(address.clone());
        match address.strip_suffix(":9").unwrap().bytes().last() {
            Some(b'1') => Box::pin(ready(Ok(address))),
            Some(b'2') => Box::pin(ready(Err(ErrorKind::ConnectionRefused.into()))),
            Some(b'3') => Box::pin(ready(Err(ErrorKind::HostUnreachable.into()))),
            _ => Box::pin(pending()),
        }
    }
}

impl World {
    fn with(records: &[&str], lookup_time: Duration) -> Self {
        let mut world = Self::default();
        world.change(records, lookup_time);
        world
    }

    /// Waits first, so that the cached addresses are due for a lookup.
    fn change(&mut self, records: &[&str], lookup_time: Duration) {
        self.advance_to(self.now + 60 * SECOND);
        self.records = records.iter().map(|&it| it.into()).collect();
        self.lookup_time = lookup_time;
    }

    fn advance_to(&mut self, time: Duration) {
        self.now = time;
        for (_, lookup) in self.lookups.extract_if(.., |(due, _)| *due <= time) {
            let found = self.records.iter().map(|it| it.replace(":9", ":0").parse());
            lookup.finish(Ok(found.map(Result::unwrap).collect()));
        }
    }

    fn try_dial(&mut self, address: &str) -> io::Result<(String, Unconfirmed)> {
        let (cache, now) = (self.cache.clone(), self.now);
        let mut dial = Dial::start(self, &cache, address, now, 10 * SECOND);
        loop {
            let (mut cx, now) = (Context::from_waker(Waker::noop()), self.now);
            if let Poll::Ready(outcome) = dial.poll(&mut cx, self, now) {
                return outcome;
            }
            let deadline = dial.last_attempt().map(|at| at + LIMIT);
            if deadline.is_some_and(|it| it <= now) {
                return Err(ErrorKind::TimedOut.into());
            }
            let next = dial.wake_at(now).into_iter().chain(deadline).min().unwrap();
            assert!(next > now);
            self.advance_to(next);
        }
    }

    /// The result of dialling a name, and its duration in whole tenths of a second.
    fn dial(&mut self) -> (Result<String, ErrorKind>, u128) {
        let start = self.now;
        let outcome = self.try_dial("broker:9").map(|(socket, address)| {
            address.confirm();
            socket
        });
        (outcome.map_err(|it| it.kind()), (self.now - start).as_millis() / 100)
    }
}

#[test]
fn an_ip_address_is_not_looked_up() {
    let mut world = World::default();
    assert_eq!(world.try_dial(OPEN).unwrap().0, OPEN);
    assert_eq!(world.try_dial("no-port").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(world.cache.prefetch(OPEN, world.now).is_none());
    assert_eq!((world.lookups_started, world.now), (0, Duration::ZERO));
}

#[test]
fn a_slow_lookup_is_outside_the_limit_and_is_waited_for_only_once() {
    let mut world = World::with(&[OPEN], 5 * SECOND);
    assert_eq!(world.dial(), (Ok(OPEN.into()), 50));
    for _ in 0..10 {
        assert_eq!(world.dial(), (Ok(OPEN.into()), 0));
    }
    assert_eq!(world.lookups_started, 2);
}

#[test]
fn a_lookup_that_outlasts_one_dial_serves_the_next() {
    let mut world = World::with(&[OPEN], 15 * SECOND);
    assert_eq!(world.dial(), (Err(ErrorKind::TimedOut), 100));
    assert_eq!(world.dial().0, Ok(OPEN.into()));
    assert_eq!(world.lookups_started, 1);
}

#[test]
fn the_last_addresses_outlast_a_resolver_that_fails() {
    let mut world = World::with(&[], Duration::ZERO);
    assert_eq!(world.dial(), (Err(ErrorKind::NotFound), 0));
    world.change(&[OPEN], Duration::ZERO);
    assert_eq!(world.dial(), (Ok(OPEN.into()), 0));
    world.change(&[], Duration::ZERO);
    assert_eq!(world.dial(), (Ok(OPEN.into()), 0));
}

#[test]
fn a_name_that_has_moved_is_followed_within_one_dial() {
    for (old, lookup_time) in [(OPEN, SECOND / 50), (REFUSING, SECOND / 2), (SILENT, SECOND / 2)] {
        let mut world = World::with(&[old], Duration::ZERO);
        drop(world.dial());
        world.change(&[ALSO_OPEN], lookup_time);
        assert_eq!(world.dial().0, Ok(ALSO_OPEN.into()), "from {old}");
    }
}

#[test]
fn a_refusal_is_reported_without_waiting_out_a_slow_resolver() {
    let mut world = World::with(&[REFUSING, UNROUTABLE], 5 * SECOND);
    let refused = Err(ErrorKind::ConnectionRefused);
    assert_eq!(world.dial(), (refused.clone(), 50));
    assert_eq!(world.dial(), (refused.clone(), 10));
    assert_eq!(world.dial(), (refused, 0));
}

#[test]
fn ipv6_and_ipv4_addresses_alternate() {
    let records = ["[::4]:9", "[::14]:9", SILENT, "10.0.1.4:9"];
    let mut world = World::with(&records, Duration::ZERO);
    assert_eq!(world.dial(), (Err(ErrorKind::TimedOut), 17));
    assert_eq!(world.tried, [0, 2, 1, 3].map(|index| records[index]));
}

#[test]
fn an_address_that_accepts_but_is_not_confirmed_is_tried_last() {
    let mut world = World::with(&[OPEN, ALSO_OPEN], Duration::ZERO);
    assert_eq!(world.try_dial("broker:9").unwrap().0, OPEN);
    world.change(&[OPEN, ALSO_OPEN], Duration::ZERO);
    assert_eq!(world.dial().0, Ok(ALSO_OPEN.into()));
}

#[test]
fn the_one_address_that_works_is_found_behind_any_others_and_then_tried_first() {
    for mix in 0..3_u32.pow(6) {
        let kinds = Vec::from_iter((0..6).map(|place| 2 + mix / 3_u32.pow(place) % 3));
        let bad = kinds.iter().zip(1..).map(|(kind, net)| format!("10.{net}.0.{kind}:9"));
        let mut world = World::with(&[], SECOND * (mix % 4));
        world.records = bad.chain([OPEN.into()]).collect();
        let silent = kinds.iter().filter(|&&kind| kind == 4).count() as u32;
        let wait = world.lookup_time + ATTEMPT_DELAY * silent;
        assert_eq!(world.dial(), (Ok(OPEN.into()), wait.as_millis() / 100), "{kinds:?}");
        world.advance_to(world.now + 60 * SECOND);
        assert_eq!(world.dial(), (Ok(OPEN.into()), 0), "{kinds:?}");
    }
}
