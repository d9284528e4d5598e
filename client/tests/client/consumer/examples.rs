//! Each example fails halfway through a poll, is started again, and keeps its promise.

// Their `main` functions are not called here.
#[allow(dead_code)]
#[path = "../../../examples/at_least_once.rs"]
mod at_least_once;
#[allow(dead_code)]
#[path = "../../../examples/at_most_once.rs"]
mod at_most_once;
#[allow(dead_code)]
#[path = "../../../examples/exactly_once.rs"]
mod exactly_once;

use std::error::Error;

use skidway_client::consumer::{ConsumedRecord, Isolation};

use super::*;

/// Notes each offset, but fails at `fatal`.
fn process(
    seen: &mut Vec<i64>,
    fatal: i64,
) -> impl FnMut(ConsumedRecord<'_>) -> Result<(), Box<dyn Error>> {
    move |record| {
        if record.offset() == fatal {
            return Err("crash".into());
        }
        seen.push(record.offset());
        Ok(())
    }
}

/// A topic whose first ten records are in one batch, and so come in one poll.
async fn ten_in_a_batch() -> (String, String) {
    let cluster = cluster::shared();
    let (bootstrap, topic) = (cluster.bootstrap(), cluster.topic(1));
    let producer = Producer::builder(&bootstrap).linger(Duration::from_secs(100));
    let producer = producer.build().unwrap();
    for number in 0..10 {
        let value = number.to_string();
        drop(producer.send(Record::to(&topic).value(&value)).await.unwrap());
    }
    unless_hung(producer.close()).await.unwrap();
    (bootstrap, topic)
}

#[tokio::test]
async fn at_most_once_loses_records_but_repeats_none() {
    let ((bootstrap, topic), mut seen) = (ten_in_a_batch().await, Vec::new());
    for fatal in [4, 12] {
        let run = at_most_once::run(&bootstrap, &topic, process(&mut seen, fatal));
        assert_eq!(unless_hung(run).await.unwrap_err().to_string(), "crash");
        fill(cluster::shared(), &topic, 0..1, 10..13).await;
    }
    assert_eq!(seen, [0, 1, 2, 3, 10, 11]);
}

#[tokio::test]
async fn at_least_once_repeats_records_but_loses_none() {
    let ((bootstrap, topic), mut seen) = (ten_in_a_batch().await, Vec::new());
    for fatal in [4, 12] {
        let run = at_least_once::run(&bootstrap, &topic, process(&mut seen, fatal));
        assert_eq!(unless_hung(run).await.unwrap_err().to_string(), "crash");
        fill(cluster::shared(), &topic, 0..1, 10..13).await;
    }
    assert_eq!(seen, Vec::from_iter((0..4).chain(0..12)));
}

#[tokio::test]
async fn exactly_once_gives_each_result_once() {
    let ((bootstrap, input), cluster) = (ten_in_a_batch().await, cluster::shared());
    let output = cluster.topic(1);
    let committed = || read_to_end(builder(cluster).isolation(Isolation::ReadCommitted), &output);
    let copy = |fatal: &'static str| {
        exactly_once::run(&bootstrap, &input, &output, "only", move |value| {
            let transformed = (value != fatal.as_bytes()).then(|| [value, b"!"].concat());
            transformed.ok_or("crash".into())
        })
    };
    assert_eq!(unless_hung(copy("4")).await.unwrap_err().to_string(), "crash");
    assert_eq!(committed().await, [""; 0]);

    // The second run commits the ten before it meets another that it cannot take.
    let feed = async {
        while committed().await.len() < 10 {}
        fill(cluster, &input, 0..1, 10..11).await;
    };
    let (second, ()) = unless_hung(async { tokio::join!(copy("10"), feed) }).await;
    assert_eq!(second.unwrap_err().to_string(), "crash");

    let done = async { while committed().await.len() < 11 {} };
    tokio::select! {
        ended = copy("none") => panic!("{ended:?}"),
        () = unless_hung(done) => {}
    }
    let results = (0..11).map(|number| format!("{number}!"));
    assert_eq!(committed().await, Vec::from_iter(results));
}
