//! Records pass whole and in order over every kind of connection.

use std::time::{Duration, Instant};

use skidway_client::consumer::{Event, OffsetReset};
use skidway_client::producer::Acks;
use skidway_client::{Consumer, Executor, Login, Mechanism, Producer, Record, Tls};
use tokio::time::sleep;

use super::{MECHANISMS, Port, SESSION, alice, secured};
use crate::cluster::fresh_name;
use crate::reading::{numbers, read_texts};
use crate::{AWAITED_TIMEOUT, HANG_TIMEOUT, unless_hung};

/// Produces values on either side of a TLS record's size, and reads them back in a group.
async fn round_trip(port: Port, tls: Option<Tls>, login: Option<Login>, executor: Executor) {
    let (address, topic) = (secured().at(port), secured().cluster.topic(2));
    let mut producer = Producer::builder(&address).executor(executor.clone());
    let mut consumer = Consumer::builder(&address).executor(executor);
    if let Some(tls) = tls {
        (producer, consumer) = (producer.tls(tls.clone()), consumer.tls(tls));
    }
    if let Some(login) = login {
        (producer, consumer) = (producer.login(login.clone()), consumer.login(login));
    }
    let value = |size: usize| Vec::from_iter((0..size).map(|at| (at % 251) as u8));
    let values = [1, 16_384, 900_000, 70_000].map(value);
    let producer = producer.connect_timeout(HANG_TIMEOUT).connect().await.unwrap();
    for partition in 0..2 {
        for value in &values {
            let record = Record::to(&topic).partition(partition).value(value);
            producer.send(record).await.unwrap();
        }
    }
    producer.close().await.unwrap();

    let consumer = consumer.group(fresh_name()).offset_reset(OffsetReset::Earliest);
    let consumer = consumer.connect_timeout(HANG_TIMEOUT).connect().await.unwrap();
    consumer.subscribe([&topic]).unwrap();
    let mut count = 0;
    while count < 2 * values.len() {
        if let Event::Records(records) = consumer.poll().await.unwrap() {
            for record in records.iter() {
                assert!(record.value() == Some(&values[record.offset() as usize]));
                count += 1;
            }
        }
    }
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn with_mutual_tls() {
    let tls = secured().mutual_tls(&secured().authority);
    unless_hung(round_trip(Port::MutualTls, Some(tls), None, Executor::tokio())).await;
}

#[tokio::test]
async fn with_each_mechanism_with_and_without_tls() {
    for mechanism in MECHANISMS {
        for (port, tls) in [(Port::Sasl, None), (Port::SaslTls, Some(secured().tls()))] {
            unless_hung(round_trip(port, tls, Some(alice(mechanism)), Executor::tokio())).await;
        }
    }
}

#[tokio::test]
#[cfg(feature = "glommio-ng")]
async fn on_glommio() {
    if !crate::executors::glommio_can_start() {
        return;
    }
    let (tls, login) = (secured().tls(), alice(Mechanism::ScramSha512));
    let (done, ended) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let trip = round_trip(Port::SaslTls, Some(tls), Some(login), Executor::glommio());
        glommio::LocalExecutor::default().run(trip);
        done.send(())
    });
    unless_hung(ended).await.unwrap();
}

fn renewing_producer(port: Port) -> skidway_client::ProducerBuilder {
    let builder = Producer::builder(&secured().at(port)).tls(secured().tls());
    builder.login(alice(Mechanism::ScramSha256)).connect_timeout(HANG_TIMEOUT)
}

#[tokio::test]
async fn a_connection_outlasts_its_session() {
    let topic = secured().cluster.topic(1);
    // With no retries, the producer fails if it lets the broker close its connection. The sessions
    // are long, because a request that a busy machine delays past the end of one fails too.
    let builder = renewing_producer(Port::RenewingSlowly).retries(0);
    let producer = builder.batch_size(100).build().unwrap();
    for (index, value) in numbers(50).iter().enumerate() {
        producer.try_send(Record::to(&topic).value(value)).unwrap();
        if index == 0 {
            unless_hung(producer.flush()).await.unwrap();
            sleep(AWAITED_TIMEOUT + Duration::from_millis(100)).await;
        }
    }
    unless_hung(producer.close()).await.unwrap();
    let stored = read_texts(&secured().cluster, &topic, 50).await;
    assert_eq!(stored, numbers(50));
}

#[tokio::test]
async fn a_stream_stays_in_order_through_several_sessions() {
    let topic = secured().cluster.topic(1);
    let producer = renewing_producer(Port::Renewing).connect().await.unwrap();
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed() < 2 * SESSION {
        producer.send(Record::to(&topic).value(&count.to_string())).await.unwrap();
        count += 1;
        sleep(Duration::from_millis(5)).await;
    }
    unless_hung(producer.close()).await.unwrap();
    assert_eq!(read_texts(&secured().cluster, &topic, count).await, numbers(count));
}

#[tokio::test]
async fn closing_flushes_the_tls_buffer_at_acks_none() {
    let topic = secured().cluster.topic(1);
    let producer = Producer::builder(&secured().at(Port::MutualTls)).acks(Acks::None);
    let producer = producer.tls(secured().mutual_tls(&secured().authority));
    let producer = producer.connect_timeout(HANG_TIMEOUT).connect().await.unwrap();
    let values = Vec::from_iter(numbers(10).iter().map(|it| it.repeat(800_000)));
    for value in &values {
        producer.send(Record::to(&topic).value(value)).await.unwrap();
    }
    unless_hung(producer.close()).await.unwrap();
    assert!(read_texts(&secured().cluster, &topic, values.len()).await == values);
}
