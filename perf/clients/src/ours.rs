//! The workloads with skidway-client, on one tokio thread.

use std::hint::black_box;
use std::time::Duration;

use skidway_client::consumer::{Event, Seek};
use skidway_client::{Consumer, Producer, Record, TopicPartition};

use crate::meter::{Cost, Meter};
use crate::{LINGER_MS, Load, PARTITIONS, pace};

pub async fn latency(load: &Load) -> (Vec<Duration>, Cost) {
    let producer = Producer::builder(&load.bootstrap).build().unwrap();
    let figures = pace::paced(|| {
        let delivery = producer.try_send(Record::to(&load.topic).value(&load.value)).unwrap();
        async { delivery.await.map(drop).unwrap() }
    });
    let figures = figures.await;
    producer.close().await.unwrap();
    figures
}

pub async fn produce(load: &Load) -> Cost {
    let builder = Producer::builder(&load.bootstrap).linger(Duration::from_millis(LINGER_MS));
    let producer = builder.build().unwrap();
    let send = async |count| {
        for _ in 0..count {
            producer.send(Record::to(&load.topic).value(&load.value)).await.unwrap();
        }
        producer.flush().await.unwrap();
    };
    send(load.warm_up()).await;
    let meter = Meter::start();
    send(load.records).await;
    let cost = meter.stop(load.records);
    producer.close().await.unwrap();
    cost
}

/// From the first fetch to the last, since a warm-up would leave records fetched but uncounted.
pub async fn consume(load: &Load) -> Cost {
    let consumer = Consumer::builder(&load.bootstrap).connect().await.unwrap();
    let start = |index| (TopicPartition::new(&*load.topic, index), Seek::Beginning);
    let (meter, total) = (Meter::start(), load.warm_up() + load.records);
    consumer.assign((0..PARTITIONS).map(start)).unwrap();
    let mut count = 0;
    while count < total {
        if let Event::Records(records) = consumer.poll().await.unwrap() {
            for record in &records {
                assert_eq!(black_box(record.value().unwrap()).len(), load.value.len());
                count += 1;
            }
        }
    }
    let cost = meter.stop(total);
    consumer.close().await.unwrap();
    cost
}
