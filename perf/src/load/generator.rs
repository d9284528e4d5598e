//! The event loop that drives every producer.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{io, mem, panic, thread};

use anyhow::{Context, Result, ensure};
use mio::{Events, Poll, Token};
use skidway_records::{ProducerId, Timestamp};

use super::link::{Link, Now, Work};
use super::payload::Payload;
use super::pipe::Pipe;
use super::stream::Stream;
use super::{DELIVERY_TIMEOUT, Limit, Outcome, RETRY_BACKOFF, Shape, read_back};
use crate::client::{Admin, Topic};
use crate::system::{Alarm, interrupt};

const ALARM: Token = Token(usize::MAX);

/// The only writers of a topic. Call [`run`](Self::run) any number of times, then
/// [`verify`](Self::verify).
pub struct Generator {
    admin: Admin,
    topic: Topic,
    work: Work,
    poll: Poll,
    alarm: Alarm,
    links: Vec<Link>,
    link_index: BTreeMap<(ProducerId, SocketAddr), usize>,
    /// The link that each stream was last given to.
    link_of_stream: Vec<Option<usize>>,
}

impl Generator {
    /// Creates `topic`, gets producer ids and connects.
    pub fn new(admin: Admin, topic: Topic, shape: Shape) -> Result<Self> {
        shape.check(topic.partitions)?;
        admin.create(&topic)?;
        let partitions = topic.partitions as usize;
        let mut streams = Vec::new();
        for index in 0..shape.producers {
            let producer = admin.new_producer()?;
            let first = index * partitions / shape.producers;
            let numbers = (first..).take(shape.partitions_per_producer);
            streams.extend(numbers.map(|n| Stream::new(producer, (n % partitions) as i32)));
        }
        let poll = Poll::new()?;
        let mut generator = Self {
            alarm: Alarm::new(poll.registry(), ALARM)?,
            poll,
            links: Vec::new(),
            link_index: BTreeMap::new(),
            link_of_stream: vec![None; streams.len()],
            work: Work {
                topic: topic.name.clone(),
                shape,
                payload: Payload::new(&shape),
                streams,
                outcome: Outcome::new(),
                saturates: false,
                needs_routes: true,
            },
            admin,
            topic,
        };
        generator.reroute();
        Ok(generator)
    }

    /// The topic that it writes.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Produces up to `limit`, and then until every batch is acknowledged. Fails where the Java
    /// producer would fail a record.
    pub fn run(&mut self, limit: Limit) -> Result<Outcome> {
        self.run_until(limit, &Orders::default())
    }

    /// Produces on another thread for as long as `action` takes.
    pub fn run_during<T>(&mut self, action: impl FnOnce() -> Result<T>) -> Result<(Outcome, T)> {
        let orders = Orders::default();
        thread::scope(|scope| {
            let load = scope.spawn(|| self.run_until(Limit::NONE, &orders));
            let result = panic::catch_unwind(panic::AssertUnwindSafe(action));
            match result {
                Ok(Ok(_)) => orders.finish.store(true, Ordering::Relaxed),
                _ => orders.abandon.store(true, Ordering::Relaxed),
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
        let work = &self.work;
        read_back::verify(&self.admin, &self.topic, &work.payload, &work.streams)
            .with_context(|| format!("reading {:?} back", self.topic.name))
    }

    fn run_until(&mut self, limit: Limit, orders: &Orders) -> Result<Outcome> {
        let mut events = Events::with_capacity(256);
        let mut now = read_clocks();
        let start = now.instant;
        let mut pace = self.work.shape.rate.map(|rate| Pace::new(start, rate));
        let mut next_chores = start;
        self.work.saturates = pace.is_none();
        loop {
            let is_over = now.instant - start >= limit.duration
                || self.work.outcome.bytes >= limit.bytes
                || orders.finish.load(Ordering::Relaxed);
            if is_over {
                (self.work.saturates, pace) = (false, None);
                if self.oldest_waiting().is_none() {
                    break;
                }
            }
            if let Some(pace) = &mut pace {
                self.add_due_batches(pace, now)?;
            }
            if now.instant >= next_chores {
                ensure!(!orders.abandon.load(Ordering::Relaxed), "abandoned");
                self.do_chores(now.instant)?;
                next_chores = Instant::now() + RETRY_BACKOFF;
            }
            let timeout = next_chores.saturating_duration_since(now.instant);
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

    fn add_due_batches(&mut self, pace: &mut Pace, now: Now) -> io::Result<()> {
        if pace.next_due() > now.instant {
            return Ok(());
        }
        while pace.next_due() <= now.instant {
            let stream = pace.batches as usize % self.work.streams.len();
            self.work.streams[stream].add_batch(pace.next_due());
            pace.batches += 1;
            if let Some(link) = self.link_of_stream[stream] {
                self.links[link].send(&mut self.work, now);
            }
        }
        let wait = pace.next_due().saturating_duration_since(Instant::now());
        self.alarm.ring_in(wait)
    }

    fn do_chores(&mut self, now: Instant) -> Result<()> {
        interrupt::check()?;
        ensure!(
            (self.oldest_waiting()).is_none_or(|due| now - due < DELIVERY_TIMEOUT),
            "a batch was not acknowledged in {DELIVERY_TIMEOUT:?}"
        );
        for link in &mut self.links {
            link.close_if_silent(&mut self.work, now);
        }
        if self.work.needs_routes {
            self.reroute();
        }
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
        let Ok(routes) = self.admin.routes(&self.topic) else {
            return;
        };
        for link in &mut self.links {
            (link.streams).retain(|&index| !self.work.streams[index].can_resume());
        }
        for index in 0..self.work.streams.len() {
            let stream = &self.work.streams[index];
            if stream.can_resume()
                && let Some(leader) = routes.leader(stream.partition)
                && let Ok(link) = self.open_link(stream.producer.id, leader)
            {
                self.links[link].streams.push(index);
                self.link_of_stream[index] = Some(link);
                self.work.outcome.retries += self.work.streams[index].resume();
            }
        }
        self.work.needs_routes = self.work.streams.iter().any(Stream::is_stalled);
    }

    fn open_link(&mut self, producer: ProducerId, leader: SocketAddr) -> io::Result<usize> {
        let index = *self
            .link_index
            .entry((producer, leader))
            .or_insert_with(|| {
                self.links.push(Link::default());
                self.links.len() - 1
            });
        let pipe = &mut self.links[index].pipe;
        if pipe.is_none() {
            *pipe = Some(Pipe::open(leader, self.poll.registry(), Token(index))?);
        }
        Ok(index)
    }
}

/// How another thread ends a run.
#[derive(Default)]
struct Orders {
    finish: AtomicBool,
    abandon: AtomicBool,
}

/// When batches are due. It never waits for the broker, so a stall counts against every batch
/// that it delays.
struct Pace {
    start: Instant,
    rate: u32,
    batches: u64,
}

impl Pace {
    fn new(start: Instant, rate: u32) -> Self {
        Self {
            start,
            rate,
            batches: 0,
        }
    }

    fn next_due(&self) -> Instant {
        self.start + Duration::from_secs(self.batches) / self.rate
    }
}

fn read_clocks() -> Now {
    Now {
        instant: Instant::now(),
        timestamp: Timestamp(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64),
    }
}
