//! The programs that use the cluster while it is operated.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use skidway_client::consumer::{Event, OffsetReset};
use skidway_client::{Admin, Consumer, Producer, Record};
use skidway_test_kit::wait_until;

use super::PARTITIONS;
use super::secured_cluster::SecuredCluster;

/// A record's partition, offset and value.
pub(super) type Order = (i64, i64, String);

/// A thread that repeats a step until it is stopped or dropped.
pub(super) struct Application<T> {
    is_stopped: Arc<AtomicBool>,
    steps: Arc<AtomicUsize>,
    thread: Option<JoinHandle<Vec<T>>>,
}

impl<T: Send + 'static> Application<T> {
    fn start(mut step: impl FnMut(&mut Vec<T>) + Send + 'static) -> Self {
        let (is_stopped, steps) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let shared = (Arc::clone(&is_stopped), Arc::clone(&steps));
        let thread = thread::spawn(move || {
            let mut results = Vec::new();
            while !shared.0.load(Relaxed) {
                step(&mut results);
                shared.1.fetch_add(1, Relaxed);
            }
            results
        });
        Self { is_stopped, steps, thread: Some(thread) }
    }

    /// Waits until it has taken some more steps.
    pub(super) fn advance(&self) {
        let goal = self.steps.load(Relaxed) + 5;
        wait_until("an application goes on", || {
            assert!(!self.thread.as_ref().unwrap().is_finished(), "an application failed");
            self.steps.load(Relaxed) >= goal
        });
    }

    pub(super) fn stop(mut self) -> Vec<T> {
        self.is_stopped.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap()
    }
}

impl<T> Drop for Application<T> {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
    }
}

/// Writes to every partition at a modest rate, and keeps what was acknowledged. No record may fail.
pub(super) fn shop(cluster: &SecuredCluster) -> Application<Order> {
    let (tls, login) = cluster.access("shop");
    let builder = Producer::builder(&cluster.bootstrap()).client_id("shop").tls(tls).login(login);
    let producer = builder.connect_blocking().unwrap();
    Application::start(move |orders: &mut Vec<Order>| {
        let value = format!("order {:01000}", orders.len());
        let send = |index| producer.send(Record::to("orders").partition(index).value(&value));
        for delivery in Vec::from_iter((0..PARTITIONS).map(send)) {
            let receipt = delivery.unwrap().wait().unwrap();
            orders.push((receipt.partition.into(), receipt.offset.unwrap(), value.clone()));
        }
        thread::sleep(Duration::from_millis(50));
    })
}

/// Asks for the metadata as fast as it can.
pub(super) fn hammer(cluster: &SecuredCluster) -> Application<()> {
    let (tls, login) = cluster.access("intern");
    let builder = Admin::builder(&cluster.bootstrap()).client_id("dashboard").tls(tls).login(login);
    let admin = builder.build_blocking().unwrap();
    Application::start(move |_| _ = admin.topics().unwrap())
}

/// A member of the group `billing`. One that is stuck stays in the group, but reads no further.
pub(super) fn member(cluster: &SecuredCluster, client_id: &str, is_stuck: bool) -> Application<()> {
    let (tls, login) = cluster.access("billing");
    let builder = Consumer::builder(&cluster.bootstrap()).client_id(client_id).group("billing");
    let builder = builder.offset_reset(OffsetReset::Earliest).tls(tls).login(login);
    let consumer =
        builder.auto_commit(Some(Duration::from_millis(100))).connect_blocking().unwrap();
    consumer.subscribe(["orders"]).unwrap();
    Application::start(move |_| {
        let event = consumer.poll_timeout(Duration::from_millis(100)).unwrap();
        if let Some(Event::Records(records)) = event
            && is_stuck
        {
            records.iter().for_each(|it| consumer.pause(it.topic_partition()).unwrap());
        }
    })
}
