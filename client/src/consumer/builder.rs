//! A consumer's settings.

use std::sync::Arc;
use std::time::Duration;

use super::lifetime::CloseOnDrop;
use super::state::Shared;
use super::{Assignor, Consumer, GroupProtocol, Isolation, OffsetReset};
use crate::Result;
use crate::client::Client;
use crate::config::{Settings, require, setters};

/// Builds a [`Consumer`]. Settings that Java's consumer also has use Java's defaults.
#[derive(Clone, Debug)]
pub struct ConsumerBuilder {
    settings: Settings,
    options: Options,
}

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) group: Option<String>,
    pub(super) group_protocol: GroupProtocol,
    pub(super) assignors: Vec<Assignor>,
    pub(super) remote_assignor: Option<String>,
    pub(super) instance_id: Option<String>,
    pub(super) session_timeout: Duration,
    pub(super) heartbeat_interval: Duration,
    pub(super) max_poll_interval: Duration,
    pub(super) auto_commit: Option<Duration>,
    pub(super) call_timeout: Duration,
    pub(super) offset_reset: OffsetReset,
    pub(super) isolation: Isolation,
    pub(super) fetch_min_bytes: i32,
    pub(super) fetch_max_bytes: i32,
    pub(super) max_partition_fetch_bytes: i32,
    pub(super) fetch_max_wait: Duration,
    pub(super) max_poll_records: usize,
    pub(super) prefetch_bytes: usize,
    pub(super) report_ends: bool,
}

impl Consumer {
    /// Returns a builder. `bootstrap` is a comma-separated list of `host:port`.
    pub fn builder(bootstrap: &str) -> ConsumerBuilder {
        let options = Options {
            group: None,
            group_protocol: GroupProtocol::default(),
            assignors: vec![Assignor::Range, Assignor::CooperativeSticky],
            remote_assignor: None,
            instance_id: None,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            max_poll_interval: Duration::from_secs(300),
            auto_commit: Some(Duration::from_secs(5)),
            call_timeout: Duration::from_secs(60),
            offset_reset: OffsetReset::default(),
            isolation: Isolation::default(),
            fetch_min_bytes: 1,
            fetch_max_bytes: 50 << 20,
            max_partition_fetch_bytes: 1 << 20,
            fetch_max_wait: Duration::from_millis(500),
            max_poll_records: 500,
            prefetch_bytes: 64 << 20,
            report_ends: false,
        };
        ConsumerBuilder { settings: Settings::new(bootstrap), options }
    }
}

impl ConsumerBuilder {
    crate::config::shared_settings!();

    setters! { options:
        /// `group.id`: the group that stores the consumer's offsets. Subscribing joins it.
        group(id: impl Into<String>) => Some(id.into());
        /// `group.protocol`. The default is [`GroupProtocol::Classic`].
        group_protocol(protocol: GroupProtocol);
        /// `partition.assignment.strategy`: the assignors offered to a classic group, best first.
        /// The default is [`Range`](Assignor::Range), then
        /// [`CooperativeSticky`](Assignor::CooperativeSticky). Unless the latter is the only one,
        /// every rebalance first revokes all of the consumer's partitions.
        assignors(assignors: impl IntoIterator<Item = Assignor>) => assignors.into_iter().collect();
        /// `group.remote.assignor`: in [`GroupProtocol::Consumer`], the coordinator's assignor to ask
        /// for, such as `uniform` or `range`. By default the coordinator chooses.
        remote_assignor(name: impl Into<String>) => Some(name.into());
        /// `group.instance.id`: makes the consumer a static member. If it restarts within the
        /// session timeout, it gets the same partitions and the group does not rebalance.
        instance_id(id: impl Into<String>) => Some(id.into());
        /// `session.timeout.ms`: how long a classic group waits for a heartbeat. The default is 45
        /// seconds. With [`GroupProtocol::Consumer`] the coordinator decides.
        session_timeout(timeout: Duration);
        /// `heartbeat.interval.ms`: how often a classic member sends a heartbeat, and so how soon
        /// it learns of a rebalance. The default is 3 seconds. With [`GroupProtocol::Consumer`] the
        /// coordinator decides.
        heartbeat_interval(interval: Duration);
        /// `max.poll.interval.ms`: the consumer loses its partitions if the program takes longer
        /// than this to process an event, or to poll a ready one. The default is 5 minutes.
        max_poll_interval(interval: Duration);
        /// `auto.commit.interval.ms`, or `None` for `enable.auto.commit=false`. The default is 5
        /// seconds, if there is a group.
        ///
        /// A poll's records count as processed once the next poll begins, or the consumer is
        /// [closed](Consumer::close). Their offsets are committed at this interval, and before a
        /// partition is revoked. So if the program finishes with records before it polls again,
        /// each is processed at least once.
        auto_commit(interval: Option<Duration>);
        /// `default.api.timeout.ms`: how long a commit, or a query for offsets or partitions, is
        /// retried. The default is 1 minute.
        call_timeout(timeout: Duration);
        /// `auto.offset.reset`. The default is [`OffsetReset::Latest`].
        offset_reset(reset: OffsetReset);
        /// `isolation.level`. The default is [`Isolation::ReadUncommitted`].
        isolation(isolation: Isolation);
        /// `fetch.min.bytes`: the bytes that a broker waits for to reply. The default is 1.
        fetch_min_bytes(bytes: usize) => saturate(bytes);
        /// `fetch.max.wait.ms`: how long a broker waits for `fetch_min_bytes`. The default is 500
        /// milliseconds. After a seek or a resume, the fetch in flight may delay records this long.
        fetch_max_wait(wait: Duration);
        /// `fetch.max.bytes`: the most bytes of records in a reply. The first batch is returned
        /// even if it is larger. The default is 50 MiB.
        fetch_max_bytes(bytes: usize) => saturate(bytes);
        /// `max.partition.fetch.bytes`: `fetch_max_bytes` for one partition. The default is 1 MiB.
        max_partition_fetch_bytes(bytes: usize) => saturate(bytes);
        /// `max.poll.records`: the most records in one poll. The default is 500.
        max_poll_records(count: usize);
        /// Fetching pauses while unread replies hold this many bytes, and on any connection with
        /// two unread replies. So memory use is at most this, plus one reply per connection. The
        /// default is 64 MiB.
        prefetch_bytes(bytes: usize);
        /// Whether polls return [`Event::End`](super::Event::End). The default is off.
        report_ends(on: bool);
    }

    /// Builds the consumer, which connects when it first needs to.
    pub fn build(self) -> Result<Consumer> {
        let (settings, mut options) = (self.settings, self.options);
        options.check(&settings)?;
        options.auto_commit.take_if(|_| options.group.is_none());
        let shared = Shared::new(Client::start(settings)?, options);
        Ok(Consumer(Arc::new(CloseOnDrop::start(shared))))
    }

    /// Builds the consumer, and fails if the cluster cannot be reached.
    pub async fn connect(self) -> Result<Consumer> {
        let consumer = self.build()?;
        consumer.shared().client.verify().await?;
        Ok(consumer)
    }
}

impl Options {
    fn check(&self, settings: &Settings) -> Result<()> {
        for (name, text) in [
            ("group", &self.group),
            ("instance_id", &self.instance_id),
            ("remote_assignor", &self.remote_assignor),
        ] {
            let fits = |text: &String| (1..=i16::MAX as usize).contains(&text.len());
            let reason = format_args!("{name} must have 1 to 32,767 bytes");
            require(text.as_ref().is_none_or(fits), reason)?;
        }
        for (name, is_zero) in [
            ("heartbeat_interval", self.heartbeat_interval.is_zero()),
            ("max_poll_interval", self.max_poll_interval.is_zero()),
            ("auto_commit", self.auto_commit == Some(Duration::ZERO)),
            ("max_poll_records", self.max_poll_records == 0),
            ("prefetch_bytes", self.prefetch_bytes == 0),
        ] {
            require(!is_zero, format_args!("{name} cannot be zero"))?;
        }
        require(!self.assignors.is_empty(), "assignors cannot be empty")?;
        require(
            self.heartbeat_interval < self.session_timeout,
            "heartbeat_interval must be less than session_timeout",
        )?;
        require(
            self.remote_assignor.is_none() || self.group_protocol == GroupProtocol::Consumer,
            "remote_assignor needs GroupProtocol::Consumer",
        )?;
        require(self.instance_id.is_none() || self.group.is_some(), "instance_id needs a group")?;
        require(
            (self.fetch_max_bytes as usize) < settings.max_response_size,
            "fetch_max_bytes must be less than max_response_size",
        )
    }
}

fn saturate(bytes: usize) -> i32 {
    bytes.try_into().unwrap_or(i32::MAX)
}
