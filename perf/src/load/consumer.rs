//! Consumers that fetch as the Java client does, and check each batch as it arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest};
use skidway_records::Offset;
use skidway_test_kit::client::{Admin, Connection, Topic, check};
use skidway_test_kit::system::{interrupt, run_only_when_idle};

use super::audit::Audit;
use super::pace::Pace;
use super::{REQUEST_TIMEOUT, histogram};

/// The Java consumer's `fetch.max.bytes`. Its `max.partition.fetch.bytes` is 1 MiB, as here.
const FETCH_BYTES: i32 = 50 << 20;
/// Less than the Java consumer's, since the end of a run waits for it.
const MAX_WAIT_MS: i32 = 100;

/// What consumers read.
#[derive(Clone, Debug)]
pub struct Consumed {
    /// From the start of the run to the last batch.
    pub elapsed: Duration,
    /// Bytes of values, of all consumers together.
    pub bytes: u64,
    /// Microseconds from when a batch was due to its arrival. Empty unless the load is paced.
    pub latency: Histogram<u64>,
}

impl Consumed {
    pub(super) fn new() -> Self {
        Self { elapsed: Duration::ZERO, bytes: 0, latency: histogram() }
    }
}

/// What the consumers of a run share.
pub(super) struct ConsumerRun {
    pub(super) start: Instant,
    pub(super) pace: Option<Pace>,
    /// Whether they yield the CPU to any producer that wants it.
    pub(super) is_low_priority: bool,
    /// The most bytes a second that each of them reads.
    pub(super) max_rate: Option<f64>,
}

/// The offset up to which each partition must be read.
pub(super) type Ends = BTreeMap<i32, Offset>;

/// Runs each fetcher on a thread. They stop at the ends that `meanwhile` gives.
pub(super) fn consume<T>(
    fetchers: Vec<Fetcher<'_>>,
    run: &ConsumerRun,
    meanwhile: impl FnOnce() -> Result<(T, Ends)>,
) -> Result<(T, Consumed)> {
    let ends = &OnceLock::new();
    thread::scope(|scope| {
        let spawn = |fetcher| scope.spawn(move || Fetcher::run(fetcher, run, ends));
        let threads = Vec::from_iter(fetchers.into_iter().map(spawn));
        let result = panic::catch_unwind(panic::AssertUnwindSafe(meanwhile));
        ends.get_or_init(|| match &result {
            Ok(Ok((_, ends))) => ends.clone(),
            _ => Ends::new(),
        });
        let (value, _) = result.unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        let mut total = Consumed::new();
        for thread in threads {
            let part = thread.join();
            let part = part.unwrap_or_else(|panic| panic::resume_unwind(panic));
            let part = part.context("consuming")?;
            total.elapsed = total.elapsed.max(part.elapsed);
            total.bytes += part.bytes;
            total.latency += part.latency;
        }
        Ok((value, total))
    })
}

/// One consumer's connection to one leader, with one fetch at a time in a fetch session.
pub(super) struct Fetcher<'a> {
    connection: Connection,
    topic: Topic,
    audits: BTreeMap<i32, Audit<'a>>,
    session_id: i32,
    session_epoch: i32,
    /// The partitions whose position the broker must be told.
    moved: BTreeSet<i32>,
}

impl<'a> Fetcher<'a> {
    /// The fetchers of one consumer, which reads from where `audits` stand.
    pub(super) fn connect(
        admin: &Admin,
        topic: &Topic,
        mut audits: BTreeMap<i32, Audit<'a>>,
    ) -> Result<Vec<Self>> {
        let mut fetchers = Vec::new();
        for (leader, partitions) in admin.routes(topic)?.by_leader(audits.keys().copied())? {
            let mut connection = admin.connect(&leader)?;
            // So that the broker has taken the connection in before anything is timed.
            connection.call(0, &ApiVersionsRequest::default())?;
            let led = audits.extract_if(.., |index, _| partitions.contains(index));
            fetchers.push(Self {
                connection,
                topic: topic.clone(),
                audits: led.collect(),
                session_id: 0,
                session_epoch: 0,
                moved: partitions.into_iter().collect(),
            });
        }
        Ok(fetchers)
    }

    fn run(mut self, run: &ConsumerRun, ends: &OnceLock<Ends>) -> Result<Consumed> {
        if run.is_low_priority {
            run_only_when_idle(0)?;
        }
        let (mut consumed, mut last_progress) = (Consumed::new(), Instant::now());
        while !ends.get().is_some_and(|ends| self.has_reached(ends)) {
            interrupt::check()?;
            if self.fetch(run, &mut consumed)? || ends.get().is_none() {
                last_progress = Instant::now();
            }
            if let Some(rate) = run.max_rate {
                let due = Duration::from_secs_f64(consumed.bytes as f64 / rate);
                thread::sleep(due.saturating_sub(run.start.elapsed()));
            }
            ensure!(
                last_progress.elapsed() < REQUEST_TIMEOUT,
                "acknowledged records did not arrive in {REQUEST_TIMEOUT:?}"
            );
        }
        Ok(consumed)
    }

    fn has_reached(&self, ends: &Ends) -> bool {
        let is_done = |(index, audit): (_, &Audit<'_>)| {
            ends.get(index).is_none_or(|end| audit.position() >= *end)
        };
        self.audits.iter().all(is_done)
    }

    /// Says whether it got any batch.
    fn fetch(&mut self, run: &ConsumerRun, consumed: &mut Consumed) -> Result<bool> {
        let request = self.request();
        let response = self.connection.call(12, &request)?;
        let (now, before) = (Instant::now(), consumed.bytes);
        check(response.error_code)?;
        self.session_id = response.session_id;
        match self.session_id {
            0 => self.moved.extend(self.audits.keys()),
            _ => self.session_epoch += 1,
        }
        for data in response.responses.into_iter().flat_map(|it| it.partitions) {
            let partition = data.partition_index;
            let audit = self.audits.get_mut(&partition).context("not asked for")?;
            check(data.error_code).with_context(|| format!("partition {partition}"))?;
            let bytes = audit.batch_bytes();
            let count = |slot| {
                self.moved.insert(partition);
                consumed.bytes += bytes;
                consumed.elapsed = now - run.start;
                if let Some(pace) = run.pace {
                    let latency = now - pace.due(slot);
                    consumed.latency.saturating_record(latency.as_micros() as u64);
                }
            };
            let checked = audit.check_all(data.records.unwrap_or_default(), count);
            checked.with_context(|| format!("partition {partition}"))?;
        }
        Ok(consumed.bytes > before)
    }

    fn request(&mut self) -> FetchRequest {
        let moved = mem::take(&mut self.moved).into_iter();
        self.topic
            .fetch_request(moved.map(|index| (index, self.audits[&index].position().0)))
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES)
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_session_id(self.session_id)
            .with_session_epoch(self.session_epoch)
    }
}
