//! At least once: process, then commit. A failure may repeat records, but never loses one.
//!
//! Automatic commits, the default, give the same guarantee but repeat up to 5 seconds of records.
//!
//! ```sh
//! cargo run -p skidway-client --example at_least_once -- 127.0.0.1:9092 orders
//! ```

use std::error::Error;

use skidway_client::consumer::{ConsumedRecord, Event, OffsetReset};
use skidway_client::{Consumer, ErrorKind};

type Outcome = Result<(), Box<dyn Error>>;

#[tokio::main]
async fn main() -> Outcome {
    let [_, bootstrap, topic] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: at_least_once BOOTSTRAP TOPIC".into());
    };
    run(bootstrap, topic, |record| {
        let value = record.value().unwrap_or_default().escape_ascii();
        println!("{} {}: {value}", record.topic_partition(), record.offset());
        Ok(())
    })
    .await
}

/// Runs until `process` fails.
pub(crate) async fn run(
    bootstrap: &str,
    topic: &str,
    process: impl FnMut(ConsumedRecord<'_>) -> Outcome,
) -> Outcome {
    let consumer = Consumer::builder(bootstrap)
        .group(format!("{topic}-at-least-once"))
        .offset_reset(OffsetReset::Earliest)
        .auto_commit(None)
        .connect()
        .await?;
    consumer.subscribe([topic])?;
    let outcome = consume(&consumer, process).await;
    consumer.close().await?;
    outcome
}

async fn consume(
    consumer: &Consumer,
    mut process: impl FnMut(ConsumedRecord<'_>) -> Outcome,
) -> Outcome {
    loop {
        let Event::Records(records) = consumer.poll().await? else {
            continue;
        };
        records.iter().try_for_each(&mut process)?;
        match consumer.commit().await {
            // The partitions' next owner will process these records again.
            Err(error) if error.kind() == ErrorKind::Rebalanced => {}
            outcome => outcome?,
        }
    }
}
