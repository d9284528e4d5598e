//! `skidway produce`.

mod deliveries;
mod input;
mod lines;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use indicatif::ProgressBar;
use serde_json::json;
use skidway_client::admin::{Resource, Topic};
use skidway_client::producer::{self, Delivery, Keyless, Record};
use skidway_client::{Admin, ErrorKind, Producer};

use self::deliveries::Deliveries;
use self::input::{Input, Syntax, too_large};
use crate::failure::Result;
use crate::format::Format;
use crate::interrupt::Interrupt;
use crate::json_record::{InputRecord, TimeUnit};
use crate::output::{Output, print_notice, print_tip, progress, show_warnings};
use crate::phrases::count;
use crate::target::{Target, builder};
use crate::{topic, values};

pub(crate) const EXAMPLES: &str = r#"Examples:
  echo hello | skidway produce greetings
  skidway produce orders orders.txt -K :             Lines such as order-17:paid
  skidway produce orders orders.jsonl --json         Lines such as {"key":"order-17","value":"paid"}
  skidway produce photos cat.jpg --format raw        The file as one record
  skidway consume a --from-beginning --json | skidway produce b --json"#;

#[derive(Debug, Args)]
pub struct Arguments {
    /// Where the records go; it is created if the cluster allows that
    topic: String,
    /// What to read [default: standard input]
    file: Option<PathBuf>,
    /// The same, as a flag
    #[arg(short = 'f', long = "file", hide = true, conflicts_with = "file")]
    file_flag: Option<PathBuf>,
    /// How to read it [default: lines, or json with --json]
    #[arg(long)]
    format: Option<Format>,
    /// The key of every record that has none
    #[arg(short, long)]
    key: Option<String>,
    /// Each line is a key, this, and a value
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = values::separator)]
    key_separator: Option<String>,
    /// A header for every record; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = values::pair)]
    header: Vec<(String, String)>,
    /// Send every record to this partition [default: by its key]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Ignore the partitions that JSON input names
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,
    /// The unit of the timestamps in JSON input [default: ms, unless one looks like another unit]
    #[arg(long, value_name = "UNIT")]
    timestamp_unit: Option<TimeUnit>,
    /// Send records without a key to each partition in turn, instead of a batch at a time
    #[arg(long, conflicts_with = "partition")]
    round_robin: bool,
    /// Send each line unchanged: keep blank lines, carriage returns and byte-order marks, and decode no UTF-16
    #[arg(long)]
    verbatim: bool,
    /// How to compress batches
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    /// How many replicas must have a record before it counts as sent
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Acks {
    #[value(alias = "-1")]
    All,
    #[value(name = "1")]
    Leader,
    #[value(name = "0")]
    None,
}

impl Arguments {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let format = Format::chosen(self.format, out);
        format.require_lines("--key-separator", self.key_separator.is_some())?;
        format.require_lines("--verbatim", self.verbatim)?;
        let path = self.file.as_ref().or(self.file_flag.as_ref());
        let input = Input::open(path.map(PathBuf::as_path))?;
        let admin = target.admin().await?;
        let topic = self.find_or_create(&admin, target).await?;
        self.partition.map(|it| topic::partition(&topic, it)).transpose()?;
        let limit = largest_record(&admin, &topic).await;
        let producer = self.producer(target, limit)?;
        drop(admin);
        show_warnings();

        let interrupt = Interrupt::catch()?;
        let bar = if path.is_none() && io::stdin().is_terminal() {
            print_tip("Type a record on each line. Ctrl-D ends.");
            ProgressBar::hidden()
        } else {
            progress(input.size).with_message("Sending")
        };
        let syntax = Syntax {
            format,
            key_separator: self.key_separator.clone(),
            is_verbatim: self.verbatim,
            time_unit: self.timestamp_unit,
            limit,
        };
        let (mut items, mut deliveries) = (input.start(syntax, &bar)?, Deliveries::default());
        let sending = async {
            // Taking many at once wakes the reading thread once for them all.
            let mut some = Vec::new();
            loop {
                let taken =
                    deliveries.until_failure(|cx| items.poll_recv_many(cx, &mut some, usize::MAX));
                if taken.await.unwrap_or(0) == 0 {
                    return Ok(());
                }
                for item in some.drain(..) {
                    let (line, input_record) = item?;
                    let sent = self.send(&producer, &topic, &input_record).await;
                    deliveries.track(line, sent.map_err(|it| it.about(format!("line {line}")))?);
                }
            }
        };
        let outcome = interrupt.or(sending).await;
        // `deliveries` reports each record that failed.
        let _ = producer.close().await;
        let outcome = deliveries.finish(outcome).await;
        bar.finish_and_clear();

        let sent = deliveries.stored();
        if out.is_json {
            let shown = out.json(&json!({ "topic": topic.name, "sent": sent }));
            return outcome.and(shown);
        }
        outcome.inspect(|()| {
            print_notice(format!("Sent {} to {}.", count(sent, "record"), topic.name))
        })
    }

    /// A new topic is made as for any producer, so the cluster's settings decide.
    async fn find_or_create(&self, admin: &Admin, target: &Target) -> Result<Topic> {
        let name = &self.topic;
        match admin.topic(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => return Ok(found?),
        }
        let asker = builder!(target, Producer).idempotent(false);
        let asker = asker.unknown_topic_timeout(target.connect_timeout()).build()?;
        match asker.partition_count(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let hint =
                    format!("the cluster did not create it; `skidway topic create {name}` does");
                return Err(topic::missing(admin, name).await.hint(hint));
            }
            counted => counted?,
        };
        let topic = admin.await_topic(name).await?;
        print_notice(format!("Created topic {name} with {}.", topic::shape(&topic)));
        Ok(topic)
    }

    fn producer(&self, target: &Target, limit: usize) -> Result<Producer> {
        let builder = builder!(target, Producer)
            .auto_create_topics(false)
            .delivery_timeout(target.timeout)
            .max_block(2 * target.timeout)
            .max_request_size(limit)
            .buffer_memory((2 * limit).max(32 << 20))
            .keyless(if self.round_robin { Keyless::RoundRobin } else { Keyless::ByBatch })
            .compression(match self.compression {
                Codec::None => producer::Compression::None,
                Codec::Gzip => producer::Compression::Gzip,
                Codec::Snappy => producer::Compression::Snappy,
                Codec::Lz4 => producer::Compression::Lz4,
                Codec::Zstd => producer::Compression::Zstd,
            });
        // Without idempotence, a second request in flight could overtake a retry.
        let builder = match self.acks {
            Acks::All => builder,
            Acks::Leader => builder.acks(producer::Acks::Leader).max_in_flight(1),
            Acks::None => builder.acks(producer::Acks::None),
        };
        Ok(builder.build()?)
    }

    async fn send(
        &self,
        producer: &Producer,
        topic: &Topic,
        input_record: &InputRecord,
    ) -> Result<Delivery> {
        let mut record = Record::to(&topic.name);
        if let Some(key) = input_record.key.as_deref().or(self.key.as_deref().map(str::as_bytes)) {
            record = record.key(key);
        }
        if let Some(value) = &input_record.value {
            record = record.value(value);
        }
        let own = input_record.headers.iter().map(|(name, value)| (name, value.as_deref()));
        let common = self.header.iter().map(|(name, value)| (name, Some(value.as_bytes())));
        record = record.headers(own.chain(common));
        record = input_record.timestamp.into_iter().fold(record, Record::timestamp);
        if let Some(index) = self.partition.or(input_record.partition.filter(|_| !self.repartition))
        {
            let hint = "--repartition ignores the partitions in the input";
            topic::partition(topic, index).map_err(|failure| failure.hint(hint))?;
            record = record.partition(index);
        }
        producer.send(record).await.map_err(|error| match error.kind() {
            ErrorKind::TooLarge => too_large(error),
            _ => error.into(),
        })
    }
}

/// The topic's limit, or the usual one for somebody who may not read its configs.
async fn largest_record(admin: &Admin, topic: &Topic) -> usize {
    let configs = admin.configs(&Resource::Topic(topic.name.clone())).await;
    let config = configs.into_iter().flatten().find(|it| it.name == "max.message.bytes");
    let limit = config.and_then(|config| config.value?.parse().ok());
    limit.unwrap_or(1_usize << 20).clamp(1 << 10, 1 << 28)
}
