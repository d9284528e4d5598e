//! The ways in which a client can be driven.

use skidway_client::{Admin, Consumer, ErrorKind, Producer, Record};

use crate::cluster::shared;

#[test]
fn handles_can_be_shared_between_threads() {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    shareable::<(Producer, Consumer, Admin, skidway_client::Error)>();
    shareable::<skidway_client::producer::Delivery>();
}

#[test]
fn the_blocking_producer_needs_no_runtime_and_flushes_when_dropped() {
    let topic = shared().topic(1);
    let producer = Producer::builder(&shared().bootstrap()).connect_blocking().unwrap();
    let first = producer.send(Record::to(&topic)).unwrap().wait().unwrap();
    let second = producer.send(Record::to(&topic)).unwrap();
    drop(producer);
    let second = futures::FutureExt::now_or_never(second).unwrap().unwrap();
    assert_eq!((first.offset, second.offset), (Some(0), Some(1)));
}

#[test]
fn losing_the_runtime_fails_whoever_waits() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let producer = runtime.block_on(async { Producer::builder(&shared().bootstrap()).build() });
    let producer = producer.unwrap();
    let delivery = producer.try_send(Record::to("never-sent")).unwrap();
    drop(runtime);
    assert_eq!(delivery.wait().unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(producer.try_send(Record::to("a")).unwrap_err().kind(), ErrorKind::Closed);
}

/// If not, it prints that the test is skipped, bypassing the test harness's capture of output.
#[cfg(feature = "glommio-ng")]
pub(crate) fn glommio_can_start() -> bool {
    use std::io::Write;

    let tried = std::thread::spawn(|| glommio::LocalExecutorBuilder::default().make().is_ok());
    let can_start = tried.join().unwrap_or(false);
    if !can_start {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "skipped for io_uring: {test}");
    }
    can_start
}

#[test]
#[cfg(feature = "glommio-ng")]
fn glommio_produces_and_consumes() {
    use skidway_client::consumer::{Event, Seek};
    use skidway_client::{Executor, TopicPartition};

    if !glommio_can_start() {
        return;
    }
    let topic = shared().topic(1);
    let bootstrap = shared().bootstrap().replace("127.0.0.1", "localhost");
    let value = vec![7; 300_000];
    glommio::LocalExecutor::default().run(async {
        let linger = std::time::Duration::from_millis(5);
        let producer = Producer::builder(&bootstrap).linger(linger).executor(Executor::glommio());
        let producer = producer.connect().await.unwrap();
        for value in [&value[..], b"lingers"] {
            producer.try_send(Record::to(&topic).value(value)).unwrap().await.unwrap();
        }
        producer.close().await.unwrap();

        let consumer = Consumer::builder(&bootstrap).executor(Executor::glommio());
        let consumer = consumer.build().unwrap();
        consumer.assign([(TopicPartition::new(&*topic, 0), Seek::Beginning)]).unwrap();
        loop {
            if let Event::Records(records) = consumer.poll().await.unwrap() {
                assert!(records.iter().next().unwrap().value() == Some(&value));
                break;
            }
        }
        consumer.close().await.unwrap();
    });
}
