//! At most once: commit, then process. A failure may lose records, but never repeats one.
//!
//! ```sh
//! cargo run -p skidway-client --example at_most_once -- 127.0.0.1:9092 orders
//! ```

use std::error::Error;

use skidway_client::consumer::{ConsumedRecord, Event, OffsetReset};
use skidway_client::{Consumer, ErrorKind};

type Outcome = Result<(), Box<dyn Error>>;

#[tokio::main]
async fn main() -> Outcome {
    let [_, bootstrap, topic] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: at_most_once BOOTSTRAP TOPIC".into());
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
        .group(format!("{topic}-at-most-once"))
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
        match consumer.commit().await {
            Ok(()) => records.iter().try_for_each(&mut process)?,
            // The partitions' next owner may get these records, so they must not be touched here.
            Err(error) if error.kind() == ErrorKind::Rebalanced => {}
            Err(error) => return Err(error.into()),
        }
    }
}
