//! `skidway consume`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use clap::{ArgGroup, Args, ValueEnum, value_parser};
use skidway_client::consumer::{
    Event, GroupProtocol, Isolation, OffsetReset, Offsets, Records, Seek,
};
use skidway_client::{Consumer, ErrorKind, TopicPartition};

use crate::failure::{Failure, FailureKind, Result};
use crate::format::{Format, Printer};
use crate::interrupt::Interrupt;
use crate::output::{Output, print_notice, print_tip, show_warnings};
use crate::target::{Target, builder};
use crate::{topic, values};

pub(crate) const EXAMPLES: &str = "\
With a flag that says where to start, it stops at the end. Otherwise it waits for new records until Ctrl-C.

Examples:
  skidway consume orders                         What comes from now on
  skidway consume orders --from-beginning        All that is there
  skidway consume orders --last 5 -f -v          The latest, then what comes, in detail
  skidway consume orders --since 10m --json      For a script
  skidway consume orders --group billing -e      What the group has not read yet";

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("start")))]
pub struct Arguments {
    /// The topics to read
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Start at the oldest record; in a group, only where it has no offset yet
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset, or the nearest that a partition has
    #[arg(short, long, group = "start", value_parser = value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Start at this time: 90m, 2026-03-01 or 2026-03-01T14:30:00Z
    #[arg(long, group = "start", value_name = "TIME", value_parser = values::time)]
    since: Option<i64>,
    /// Start this many offsets before the end of each partition
    #[arg(long, group = "start", value_name = "N", value_parser = value_parser!(i64).range(0..))]
    last: Option<i64>,
    /// Read only these partitions
    #[arg(short, long, value_name = "N,...", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Read as a member of this group, and commit what has been printed
    #[arg(short, long, conflicts_with_all = ["offset", "since", "last", "partition"])]
    group: Option<String>,
    /// The protocol for joining the group [default: that of its members, or classic]
    #[arg(long, value_name = "PROTOCOL", requires = "group")]
    group_protocol: Option<Protocol>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N", alias = "max-messages")]
    count: Option<u64>,
    /// Wait for more at the end
    #[arg(short, long)]
    follow: bool,
    /// Stop at the end
    #[arg(short = 'e', long, conflicts_with = "follow")]
    until_end: bool,
    /// Leave out the records of open and aborted transactions
    #[arg(long)]
    read_committed: bool,
    /// How to print records [default: lines, or json with --json]
    #[arg(long)]
    format: Option<Format>,
    /// Print each key, and this, before the value
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = values::separator)]
    key_separator: Option<String>,
    /// Print each record's partition, offset, time, key and headers
    #[arg(short, long, conflicts_with = "key_separator")]
    verbose: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Protocol {
    Classic,
    Consumer,
}

impl Arguments {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let format = Format::chosen(self.format, out);
        let printer = Printer::new(format, self.key_separator.clone(), self.verbose)?;
        let (consumer, partitions) = self.connect(target).await?;
        show_warnings();
        let ends = consumer.end_offsets(&partitions).await?;
        let has_start = self.from_beginning || self.offset.or(self.since).or(self.last).is_some();
        let stops = self.until_end || has_start && !self.follow;
        let interrupt = Interrupt::catch()?;
        match self.group {
            Some(_) => consumer.subscribe(&self.topics)?,
            None => consumer.assign(self.starts(&consumer, &partitions, &ends).await?)?,
        }
        if !has_start && !stops && self.group.is_none() {
            print_tip(
                "Waiting for new records; --from-beginning also shows the existing ones. Ctrl-C stops.",
            );
        }
        let assigned = if self.group.is_none() { partitions } else { Vec::new() };
        let mut reading = ReadLoop {
            consumer: &consumer,
            printer,
            ends: stops.then_some(ends),
            left: self.count.unwrap_or(u64::MAX),
            unfinished: BTreeSet::from_iter(assigned),
            finished: BTreeSet::new(),
            commits: self.group.is_some().then(Commits::new),
        };
        let outcome = match interrupt.or(reading.run(out, target.timeout)).await {
            // Ctrl-C is the normal way to end when following a topic.
            Err(failure) if failure.kind == FailureKind::Interrupted && !stops => Ok(()),
            outcome => outcome,
        };
        let committed = reading.commit().await;
        let closed = consumer.close().await;
        committed.and(outcome).and(closed.map_err(Failure::from))
    }

    async fn connect(&self, target: &Target) -> Result<(Consumer, Vec<TopicPartition>)> {
        let (admin, mut partitions) = (target.admin().await?, BTreeSet::new());
        for name in &self.topics {
            partitions.extend(topic::select(&topic::find(&admin, name).await?, &self.partition)?);
        }
        let mut builder = builder!(target, Consumer)
            .call_timeout(target.timeout)
            .auto_commit(None)
            .max_poll_records(10_000)
            .report_ends(true)
            .offset_reset(OffsetReset::Earliest);
        if self.read_committed {
            builder = builder.isolation(Isolation::ReadCommitted);
        }
        if let Some(group) = &self.group {
            let is_new_protocol = match self.group_protocol {
                Some(protocol) => protocol == Protocol::Consumer,
                None => admin.group(group).await.is_ok_and(|it| it.protocol == "consumer"),
            };
            builder = builder.group(group);
            if is_new_protocol {
                builder = builder.group_protocol(GroupProtocol::Consumer);
            }
            if !self.from_beginning {
                builder = builder.offset_reset(OffsetReset::Latest);
            }
        }
        Ok((builder.build()?, Vec::from_iter(partitions)))
    }

    async fn starts(
        &self,
        consumer: &Consumer,
        partitions: &[TopicPartition],
        ends: &Offsets,
    ) -> Result<Vec<(TopicPartition, Seek)>> {
        let beginnings = consumer.beginning_offsets(partitions).await?;
        let starts = ends.iter().map(|(partition, end)| {
            let beginning = beginnings.get(partition).unwrap_or(0);
            let offset = self.offset.unwrap_or(end.offset - self.last.unwrap_or(0));
            let start = match self.since {
                Some(time) => Seek::Time(time),
                None if self.from_beginning => Seek::Beginning,
                None => Seek::Offset(offset.min(end.offset).max(beginning)),
            };
            (partition.clone(), start)
        });
        Ok(starts.collect())
    }
}

/// The offsets to commit. A record is committed only once it has been flushed to the output.
struct Commits {
    /// The offsets of records that may still be in the output's buffer.
    printed: Offsets,
    flushed: Offsets,
    made_at: Instant,
}

impl Commits {
    fn new() -> Self {
        Self { printed: Offsets::new(), flushed: Offsets::new(), made_at: Instant::now() }
    }
}

struct ReadLoop<'a> {
    consumer: &'a Consumer,
    printer: Printer,
    /// Where to stop, as of the start, so that a busy topic doesn't keep it going.
    ends: Option<Offsets>,
    left: u64,
    /// Its partitions, by whether it has read them to their ends.
    unfinished: BTreeSet<TopicPartition>,
    finished: BTreeSet<TopicPartition>,
    commits: Option<Commits>,
}

impl ReadLoop<'_> {
    async fn run(&mut self, out: &mut Output, timeout: Duration) -> Result {
        let mut heard_at = Instant::now();
        // A member of a group has no partitions at first, and between rebalances.
        while self.left > 0 && (self.finished.is_empty() || !self.unfinished.is_empty()) {
            match self.consumer.poll_timeout(COMMIT_INTERVAL).await? {
                Some(event) => {
                    self.handle(event, out).await?;
                    heard_at = Instant::now();
                }
                None if self.ends.is_some() && heard_at.elapsed() > timeout => {
                    return Err(self.stall());
                }
                None => {}
            }
            let is_due = |commits: &Commits| commits.made_at.elapsed() >= COMMIT_INTERVAL;
            if self.commits.as_ref().is_some_and(is_due) {
                self.commit().await?;
            }
        }
        Ok(())
    }

    fn forget(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.unfinished.remove(partition);
            self.finished.remove(partition);
        }
    }

    fn stall(&self) -> Failure {
        let message = match self.unfinished.first() {
            Some(partition) => format!("timed out before the end of {partition}"),
            None => "timed out before the group gave this member a partition".into(),
        };
        Failure::new(FailureKind::Unavailable, message)
    }

    async fn handle(&mut self, event: Event, out: &mut Output) -> Result {
        match event {
            Event::Records(records) => {
                self.print(&records, out)?;
                out.flush()?;
                if let Some(commits) = &mut self.commits {
                    commits.flushed.extend(std::mem::take(&mut commits.printed));
                }
            }
            Event::End { partition, offset, .. } if !self.finished.contains(&partition) => {
                // Commit the end, so that a group that started there has an offset before its first
                // record.
                if let Some(commits) = &mut self.commits {
                    commits.flushed.insert(partition.clone(), offset);
                }
                self.finish(&partition);
            }
            Event::Assigned(partitions) => self.unfinished.extend(partitions),
            Event::Revoking(partitions) => {
                self.commit().await?;
                self.forget(&partitions);
            }
            Event::Lost(partitions) => {
                print_notice(
                    "warning: the group went on without this member; some records may come twice",
                );
                self.forget(&partitions);
                self.commits = Some(Commits::new());
            }
            Event::Truncated { partition, offset, .. } => {
                print_notice(format!(
                    "warning: {partition} has lost its records from offset {offset} on"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn print(&mut self, records: &Records, out: &mut Output) -> Result {
        for record in records {
            if self.left == 0 {
                break;
            }
            let end_in = |ends: &Offsets| ends.get(record.topic_partition()).unwrap_or(0);
            let end = self.ends.as_ref().map_or(i64::MAX, end_in);
            if record.offset() < end {
                self.printer.print(&record, out)?;
                self.left -= 1;
                self.commits.iter_mut().for_each(|it| it.printed.mark(&record));
            }
            if record.offset() >= end - 1 {
                self.finish(record.topic_partition());
            }
        }
        Ok(())
    }

    fn finish(&mut self, partition: &TopicPartition) {
        if self.ends.is_some() && self.unfinished.remove(partition) {
            self.finished.insert(partition.clone());
            // It fails only if the partition has just been lost.
            let _ = self.consumer.pause(partition);
        }
    }

    async fn commit(&mut self) -> Result {
        let Some(commits) = self.commits.as_mut().filter(|it| !it.flushed.is_empty()) else {
            return Ok(());
        };
        let committed = self.consumer.commit_offsets(&commits.flushed).await;
        *commits = Commits::new();
        match committed {
            Err(error)
                if error.kind() == ErrorKind::Rebalanced
                    || error.is_retriable() && self.ends.is_none() && self.left > 0 =>
            {
                print_notice(format!("warning: some records may come twice: {error}"));
                Ok(())
            }
            outcome => outcome.map_err(|error| {
                Failure::from(error).note("the group will get the last records again")
            }),
        }
    }
}
