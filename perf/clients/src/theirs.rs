//! The workloads with the rdkafka crate, each through the interface that suits it best.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, FutureProducer, FutureRecord, Producer,
    ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::meter::{Cost, Meter};
use crate::pace::{self, Ticks};
use crate::{LINGER_MS, Load, PARTITIONS};

const TIMEOUT: Duration = Duration::from_secs(60);

fn config(load: &Load) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &load.bootstrap).set("socket.nagle.disable", "true");
    config
}

fn producer_config(load: &Load, linger_ms: u64) -> ClientConfig {
    let mut config = config(load);
    config.set("enable.idempotence", "true").set("linger.ms", linger_ms.to_string());
    config
}

/// Waits until the producer has its id, which takes librdkafka up to a second.
async fn connected(load: &Load) -> FutureProducer {
    let producer: FutureProducer = producer_config(load, 0).create().unwrap();
    let record = FutureRecord::<(), _>::to(&load.topic).payload(&load.value);
    producer.send(record, TIMEOUT).await.unwrap();
    producer
}

/// As an async service would.
pub async fn latency_by_future(load: &Load) -> (Vec<Duration>, Cost) {
    let producer = connected(load).await;
    let figures = pace::paced(|| {
        let record = FutureRecord::<(), _>::to(&load.topic).payload(&load.value);
        let delivery = producer.send_result(record).map_err(|it| it.0).unwrap();
        async { delivery.await.unwrap().map(drop).unwrap() }
    });
    figures.await
}

struct Stopwatch {
    origin: Instant,
    times: Mutex<Vec<Duration>>,
}

impl ClientContext for Stopwatch {}

impl ProducerContext for Stopwatch {
    /// When the record was sent, in nanoseconds since `origin`.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: usize) {
        let time = self.origin.elapsed() - Duration::from_nanos(sent as u64);
        result.as_ref().unwrap();
        self.times.lock().unwrap().push(time);
    }
}

/// Until the callback on rdkafka's polling thread, which spares the hop back to the caller's.
pub fn latency_by_callback(load: &Load) -> (Vec<Duration>, Cost) {
    let origin = Instant::now();
    let times = Mutex::new(Vec::with_capacity(pace::MEASURED));
    let producer: ThreadedProducer<_> =
        producer_config(load, 0).create_with_context(Stopwatch { origin, times }).unwrap();
    let times = || producer.context().times.lock().unwrap();
    let phase = |count: usize| {
        times().clear();
        let (meter, ticks, mut sent) = (Meter::start(), Ticks::start(0), 0);
        while times().len() < count {
            for _ in 0..ticks.wait().min(count - sent) {
                let now = origin.elapsed().as_nanos() as usize;
                let record = BaseRecord::<(), _, _>::with_opaque_to(&load.topic, now);
                producer.send(record.payload(&load.value)).map_err(|it| it.0).unwrap();
                sent += 1;
            }
        }
        meter.stop(count)
    };
    phase(1);
    phase(pace::WARM_UP);
    let cost = phase(pace::MEASURED);
    (times().clone(), cost)
}

/// Reports only failures, which is librdkafka's cheapest way.
pub fn produce(load: &Load) -> Cost {
    let mut config = producer_config(load, LINGER_MS);
    let producer: BaseProducer = config.set("delivery.report.only.error", "true").create().unwrap();
    let send = |count| {
        for _ in 0..count {
            let mut record = BaseRecord::<(), _>::to(&load.topic).payload(&load.value);
            while let Err((error, back)) = producer.send(record) {
                assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
                std::thread::sleep(Duration::from_millis(1));
                record = back;
            }
        }
        // `flush` polls in steps of 100 ms, and `poll` spins for its last millisecond.
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::ZERO);
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    send(load.warm_up());
    let meter = Meter::start();
    send(load.records);
    meter.stop(load.records)
}

pub fn consume(load: &Load) -> Cost {
    let consumer: BaseConsumer = config(load)
        .set("group.id", "unused")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        // By default it stops fetching for a second whenever its queue is full.
        .set("fetch.queue.backoff.ms", "5")
        .create()
        .unwrap();
    consumer.fetch_metadata(Some(&load.topic), TIMEOUT).unwrap();
    let mut partitions = TopicPartitionList::new();
    for index in 0..PARTITIONS {
        partitions.add_partition_offset(&load.topic, index, Offset::Beginning).unwrap();
    }
    let (meter, total) = (Meter::start(), load.warm_up() + load.records);
    consumer.assign(&partitions).unwrap();
    for _ in 0..total {
        let record = consumer.poll(TIMEOUT).expect("a record was lost").unwrap();
        assert_eq!(black_box(record.payload().unwrap()).len(), load.value.len());
    }
    meter.stop(total)
}
