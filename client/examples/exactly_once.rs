//! Exactly once, from one topic to another: the output and the input's offsets are committed in one
//! transaction. Whatever fails, a reader of committed records sees each result once.
//!
//! ```sh
//! cargo run -p skidway-client --example exactly_once -- 127.0.0.1:9092 orders loud-orders worker-1
//! ```
//!
//! Each running copy needs a name of its own. One that starts fences off any other of that name.

use std::error::Error;

use skidway_client::consumer::{Event, Isolation, OffsetReset, Records, Seek};
use skidway_client::producer::Record;
use skidway_client::{Consumer, ErrorKind, Producer};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Outcome {
    let [_, bootstrap, input, output, name] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: exactly_once BOOTSTRAP INPUT OUTPUT NAME".into());
    };
    let shout = |value: &[u8]| Ok(value.to_ascii_uppercase());
    run(bootstrap, input, output, name, shout).await
}

/// Runs until `transform` fails.
pub(crate) async fn run(
    bootstrap: &str,
    input: &str,
    output: &str,
    name: &str,
    transform: impl FnMut(&[u8]) -> Outcome<Vec<u8>>,
) -> Outcome {
    let group = format!("{input}-exactly-once");
    // Connecting ends any transaction that a crash left open, on which the consumer would wait.
    let producer =
        Producer::builder(bootstrap).transactional_id(format!("{group}-{name}")).connect().await?;
    let consumer = Consumer::builder(bootstrap)
        .group(group)
        .offset_reset(OffsetReset::Earliest)
        .isolation(Isolation::ReadCommitted)
        .auto_commit(None)
        .build()?;
    consumer.subscribe([input])?;
    let mut copier = Copier { consumer, producer, output, transform };
    let outcome = copier.run().await;
    copier.consumer.close().await?;
    outcome
}

struct Copier<'a, F> {
    consumer: Consumer,
    producer: Producer,
    output: &'a str,
    transform: F,
}

impl<F: FnMut(&[u8]) -> Outcome<Vec<u8>>> Copier<'_, F> {
    /// Each transaction ends before the next poll, so a rebalance needs no special handling.
    async fn run(&mut self) -> Outcome {
        loop {
            let Event::Records(records) = self.consumer.poll().await? else {
                continue;
            };
            self.producer.begin_transaction().await?;
            let Err(error) = self.copy(&records).await else {
                continue;
            };
            let kind = error.downcast_ref().map(skidway_client::Error::kind);
            if kind != Some(ErrorKind::MustAbort) {
                return Err(error);
            }
            self.producer.abort_transaction().await?;
            for partition in self.consumer.assignment() {
                self.consumer.seek(&partition, Seek::Committed)?;
            }
        }
    }

    async fn copy(&mut self, records: &Records) -> Outcome {
        for record in records {
            let value = (self.transform)(record.value().unwrap_or_default())?;
            // The commit waits for every record, and fails if one does.
            let result = Record::to(self.output).value(&value);
            self.producer.send(result).await?;
        }
        let member = self.consumer.group_metadata().ok_or("it has a group")?;
        self.producer.send_offsets(&member, records.offsets()).await?;
        Ok(self.producer.commit_transaction().await?)
    }
}
