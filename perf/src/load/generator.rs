//! The event loop that drives every producer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, mem, panic, thread};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::ApiVersionsRequest;
use mio::{Events, Poll, Token};
use skidway_protocol::shards;
use skidway_records::{Offset, ProducerId};
use skidway_test_kit::client::{Admin, Endpoint, Topic, now};
use skidway_test_kit::system::interrupt;

use super::audit::Audit;
use super::consumer::{self, ConsumerRun, Ends, Fetcher};
use super::link::{Link, Now, Work};
use super::pace::Pace;
use super::payload::Payload;
use super::pipe::Pipe;
use super::stream::Stream;
use super::{Consumed, DELIVERY_TIMEOUT, Limit, Outcome, RETRY_BACKOFF, Shape, read_back};
use crate::system::Timer;

const TIMER: Token = Token(usize::MAX);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A cluster that refuses connections for this long is dead, and not worth a delivery timeout.
const GIVE_UP: Duration = Duration::from_secs(15);
/// Time for the consumers' first fetches to be waiting when the first batch is due.
const HEAD_START: Duration = Duration::from_millis(10);

/// A producer has one link to each leader or, if it is shard-aware, to each of its shards.
type Route = (ProducerId, Endpoint, Option<u16>);

/// The only writers of a topic. Call [`run`](Self::run) any number of times, then
/// [`verify`](Self::verify).
pub struct Generator {
    admin: Admin,
    topic: Topic,
    /// Where its first batch in each partition goes, if not at offset 0.
    origins: BTreeMap<i32, Offset>,
    work: Work,
    poll: Poll,
    timer: Timer,
    links: Vec<Link>,
    link_index: BTreeMap<Route, usize>,
    /// The link that each stream was last given to.
    link_of_stream: Vec<Option<usize>>,
    refused_since: Option<Instant>,
}

impl Generator {
    /// Creates `topic`, gets producer ids and connects.
    pub fn new(admin: Admin, topic: Topic, shape: Shape) -> Result<Self> {
        shape.check(topic.partitions)?;
        admin.create(&topic)?;
        Self::connect(admin, topic, shape, BTreeMap::new())
    }

    /// Goes on writing a topic where others have stopped.
    pub fn appending(admin: Admin, topic: Topic, shape: Shape) -> Result<Self> {
        shape.check(topic.partitions)?;
        let origins = admin.end_offsets(&topic)?;
        Self::connect(admin, topic, shape, origins)
    }

    fn connect(admin: Admin, topic: Topic, shape: Shape, origins: Ends) -> Result<Self> {
        let partitions = topic.partitions as usize;
        let mut streams = Vec::new();
        for index in 0..shape.producers {
            let producer = admin.new_producer()?;
            let first = index * partitions / shape.producers;
            let mut numbers = Vec::from_iter((first..).take(shape.partitions_per_producer));
            if shape.key_size > 0 {
                // As hashing the keys would, this gives a request partitions from all over.
                fastrand::Rng::with_seed(index as u64).shuffle(&mut numbers);
            }
            streams.extend(
                numbers.into_iter().map(|n| Stream::new(producer, (n % partitions) as i32)),
            );
        }
        let poll = Poll::new()?;
        let mut generator = Self {
            timer: Timer::new(poll.registry(), TIMER)?,
            poll,
            links: Vec::new(),
            refused_since: None,
            link_index: BTreeMap::new(),
            link_of_stream: vec![None; streams.len()],
            work: Work {
                topic: topic.name.clone(),
                shape,
                payload: Arc::new(Payload::new(&shape)),
                streams,
                outcome: Outcome::new(),
                saturates: false,
                needs_routes: true,
            },
            admin,
            topic,
            origins,
        };
        generator.reroute();
        Ok(generator)
    }

    /// The topic that it writes.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Changes [`Shape::rate`] for later runs.
    pub fn set_rate(&mut self, rate: Option<u32>) {
        self.work.shape.rate = rate.map(|rate| rate.max(1));
    }

    /// Changes [`Shape::consumers`] for later runs.
    pub fn set_consumers(&mut self, consumers: usize) {
        self.work.shape.consumers = consumers;
    }

    /// Produces up to `limit`, and then until every batch is acknowledged and consumed. Fails
    /// where the Java producer would fail a record, or sooner if the whole cluster is down.
    pub fn run(&mut self, limit: Limit) -> Result<Outcome> {
        self.run_until(limit, &StopFlags::default())
    }

    /// Produces on another thread for as long as `action` takes.
    pub fn run_during<T>(&mut self, action: impl FnOnce() -> Result<T>) -> Result<(Outcome, T)> {
        let stop_flags = StopFlags::default();
        thread::scope(|scope| {
            let load = scope.spawn(|| self.run_until(Limit::NONE, &stop_flags));
            let result = panic::catch_unwind(panic::AssertUnwindSafe(action));
            match result {
                Ok(Ok(_)) => stop_flags.finish.store(true, Ordering::Relaxed),
                _ => stop_flags.abandon.store(true, Ordering::Relaxed),
            }
            match (result, load.join()) {
                (Err(panic), _) | (_, Err(panic)) => panic::resume_unwind(panic),
                (Ok(value), Ok(outcome)) => value.and_then(|value| Ok((outcome?, value))),
            }
        })
    }

    /// Reads the topic back, and fails unless it holds just what was acknowledged: each batch
    /// once, whole, in order and at the offset that was promised. If the topic has a
    /// `retention.bytes`, the oldest batches may be gone.
    pub fn verify(&self) -> Result<()> {
        read_back::verify(&self.admin, &self.topic, self.audits(&self.work.payload))
            .with_context(|| format!("reading {:?} back", self.topic.name))
    }

    /// Reads and checks all that it wrote, with consumers that share out the partitions, at no more
    /// than `megabytes` a second together. They never keep a producer on their CPU waiting.
    pub fn drain(&self, consumers: i32, megabytes: Option<u32>) -> Result<Consumed> {
        let mut fetchers = Vec::new();
        for consumer in 0..consumers {
            let mut audits = self.audits(&self.work.payload);
            audits.retain(|partition, _| partition % consumers == consumer);
            fetchers.extend(Fetcher::connect(&self.admin, &self.topic, audits)?);
        }
        let max_rate = megabytes.map(|it| f64::from(it) * 1e6 / fetchers.len() as f64);
        let run =
            ConsumerRun { start: Instant::now(), pace: None, is_low_priority: true, max_rate };
        Ok(consumer::consume(fetchers, &run, || Ok(((), self.ends())))?.1)
    }

    fn audits<'a>(&self, payload: &'a Payload) -> BTreeMap<i32, Audit<'a>> {
        Audit::of_all(&self.work.streams, payload, &self.origins)
    }

    fn ends(&self) -> Ends {
        let audits = self.audits(&self.work.payload).into_iter();
        audits.map(|(index, audit)| (index, audit.end())).collect()
    }

    fn pace_from(&self, start: Instant) -> Option<Pace> {
        Some(Pace { start, rate: self.work.shape.rate?, streams: self.work.streams.len() })
    }

    fn run_until(&mut self, limit: Limit, stop_flags: &StopFlags) -> Result<Outcome> {
        if self.work.shape.consumers == 0 {
            return self.produce(Instant::now(), limit, stop_flags);
        }
        let payload = Arc::clone(&self.work.payload);
        let mut fetchers = Vec::new();
        for _ in 0..self.work.shape.consumers {
            let mut audits = self.audits(&payload);
            audits.values_mut().for_each(Audit::skip_to_end);
            fetchers.extend(Fetcher::connect(&self.admin, &self.topic, audits)?);
        }
        let start = Instant::now() + HEAD_START;
        let run = ConsumerRun {
            start,
            pace: self.pace_from(start),
            is_low_priority: false,
            max_rate: None,
        };
        let (outcome, consumed) = consumer::consume(fetchers, &run, || {
            thread::sleep(start.saturating_duration_since(Instant::now()));
            Ok((self.produce(start, limit, stop_flags)?, self.ends()))
        })?;
        Ok(Outcome { consumed, ..outcome })
    }

    fn produce(&mut self, start: Instant, limit: Limit, stop_flags: &StopFlags) -> Result<Outcome> {
        let mut events = Events::with_capacity(256);
        let mut now = read_clocks();
        let (mut pace, mut paced) = (self.pace_from(start), 0);
        let mut next_check = start;
        self.work.saturates = pace.is_none();
        loop {
            let is_over = now.instant - start >= limit.duration
                || self.work.outcome.bytes >= limit.bytes
                || stop_flags.finish.load(Ordering::Relaxed);
            if is_over {
                (self.work.saturates, pace) = (false, None);
                if self.links.iter().all(Link::is_idle) && self.oldest_waiting().is_none() {
                    break;
                }
            }
            if let Some(pace) = pace {
                self.add_due_batches(pace, &mut paced, now)?;
            }
            if now.instant >= next_check {
                ensure!(!stop_flags.abandon.load(Ordering::Relaxed), "abandoned");
                self.check_links(now.instant)?;
                next_check = Instant::now() + RETRY_BACKOFF;
            }
            let timeout = next_check.saturating_duration_since(now.instant);
            now = self.serve_links(&mut events, timeout)?;
        }
        self.work.outcome.elapsed = now.instant - start;
        Ok(mem::replace(&mut self.work.outcome, Outcome::new()))
    }

    fn serve_links(&mut self, events: &mut Events, timeout: Duration) -> Result<Now> {
        match self.poll.poll(events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => interrupt::check()?,
            result => result?,
        }
        let now = read_clocks();
        for event in events.iter() {
            if let Some(link) = self.links.get_mut(event.token().0) {
                link.receive(event, &mut self.work, now)?;
                link.send(&mut self.work, now);
            }
        }
        Ok(now)
    }

    /// `paced` counts the batches that have come due.
    fn add_due_batches(&mut self, pace: Pace, paced: &mut u64, now: Now) -> io::Result<()> {
        let due = |number| pace.due(pace.slot(number));
        if due(*paced) > now.instant {
            return Ok(());
        }
        while let Some(late) = now.instant.checked_duration_since(due(*paced)) {
            let stream = pace.slot(*paced).stream;
            self.work.streams[stream].add_batch(now.instant - late);
            self.work.outcome.lateness.saturating_record(late.as_micros() as u64);
            *paced += 1;
            if let Some(link) = self.link_of_stream[stream] {
                self.links[link].send(&mut self.work, now);
            }
        }
        let wait = due(*paced).saturating_duration_since(Instant::now());
        self.timer.fire_in(wait)
    }

    fn check_links(&mut self, now: Instant) -> Result<()> {
        interrupt::check()?;
        ensure!(
            self.oldest_waiting().is_none_or(|due| now - due < DELIVERY_TIMEOUT),
            "a batch was not acknowledged in {DELIVERY_TIMEOUT:?}"
        );
        for link in &mut self.links {
            link.close_if_silent(&mut self.work, now);
        }
        if self.work.needs_routes {
            self.reroute();
        }
        ensure!(
            self.refused_since.is_none_or(|since| now - since < GIVE_UP),
            "no broker has taken a connection for {GIVE_UP:?}"
        );
        let now = read_clocks();
        for link in &mut self.links {
            link.send(&mut self.work, now);
        }
        Ok(())
    }

    fn oldest_waiting(&self) -> Option<Instant> {
        let streams = self.work.streams.iter();
        streams.filter_map(Stream::waiting_since).min()
    }

    /// Gives each stalled stream to its partition's leader. Any that is left waits for next time.
    fn reroute(&mut self) {
        let routes = self.admin.routes(&self.topic);
        let error = routes.as_ref().err().and_then(|it| it.downcast_ref::<io::Error>());
        let is_refused = error.is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused);
        self.refused_since = is_refused.then(|| self.refused_since.unwrap_or_else(Instant::now));
        let Ok(routes) = routes else {
            return;
        };
        let shards = self.work.shape.shard_aware.then(|| self.admin.shards(&self.topic, &routes));
        let Ok(shards) = shards.unwrap_or(Ok(BTreeMap::new())) else {
            return;
        };
        for link in &mut self.links {
            link.streams.retain(|&index| !self.work.streams[index].can_resume());
        }
        for index in 0..self.work.streams.len() {
            let stream = &self.work.streams[index];
            if stream.can_resume()
                && let Some(leader) = routes.leader(stream.partition)
                && let shard = shards.get(&stream.partition).copied()
                && let Ok(link) = self.open_link((stream.producer.id, leader.clone(), shard))
            {
                self.links[link].streams.push(index);
                self.link_of_stream[index] = Some(link);
                self.work.outcome.retries += self.work.streams[index].resume();
            }
        }
        self.work.needs_routes = self.work.streams.iter().any(Stream::is_stalled);
    }

    fn open_link(&mut self, route: Route) -> Result<usize> {
        let index = *self.link_index.entry(route.clone()).or_insert_with(|| {
            self.links.push(Link::default());
            self.links.len() - 1
        });
        let pipe = &mut self.links[index].pipe;
        if pipe.is_none() {
            let (_, leader, shard) = route;
            let mut connection = self.admin.connect_within(CONNECT_TIMEOUT, &leader)?;
            if shard.is_some() {
                let mut request = ApiVersionsRequest::default()
                    .with_client_software_name(env!("CARGO_PKG_NAME").into())
                    .with_client_software_version(env!("CARGO_PKG_VERSION").into());
                shards::ask_for(&mut request, shard);
                let reached = shards::ConnectionShard::read(&connection.call(3, &request)?);
                ensure!(reached.map(|reached| reached.shard) == shard, "it was not moved");
            }
            *pipe = Some(Pipe::new(connection, self.poll.registry(), Token(index))?);
        }
        Ok(index)
    }
}

/// How another thread ends a run.
#[derive(Default)]
struct StopFlags {
    finish: AtomicBool,
    abandon: AtomicBool,
}

fn read_clocks() -> Now {
    Now { instant: Instant::now(), timestamp: now() }
}
