//! What the client asks of the allocator once it is warm.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use skidway_client::consumer::{Event, Seek};
use skidway_client::{Consumer, Producer, Record, TopicPartition};

use crate::cluster::shared;
use crate::unless_hung;

thread_local! {
    /// A test's runtime has one thread, so this counts all of its clients and none of another's.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on as it is. Growing goes through `alloc` by default.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The fewest allocations in any of some rounds, since a round may meet a refresh or a new peak.
async fn fewest(mut round: impl AsyncFnMut()) -> usize {
    let mut fewest = usize::MAX;
    for _ in 0..6 {
        let before = ALLOCATIONS.get();
        round().await;
        fewest = fewest.min(ALLOCATIONS.get() - before);
    }
    fewest
}

#[tokio::test]
async fn nothing_is_allocated_for_a_record() {
    const BURST: usize = 10_000;
    let (topic, bootstrap) = (shared().topic(1), shared().bootstrap());
    let producer = Producer::builder(&bootstrap).build().unwrap();
    let record = || Record::to(&topic).key("key").value(&[0; 20]).header("name", "value");
    let one_by_one = fewest(async || {
        for _ in 0..20 {
            producer.send(record()).await.unwrap().await.unwrap();
        }
    });
    assert_eq!(unless_hung(one_by_one).await, 0);
    let in_bursts = fewest(async || {
        for _ in 0..BURST {
            producer.send(record()).await.unwrap();
        }
        producer.flush().await.unwrap();
    });
    assert_eq!(unless_hung(in_bursts).await, 0);

    let consumer = Consumer::builder(&bootstrap).build().unwrap();
    consumer.assign([(TopicPartition::new(&*topic, 0), Seek::Beginning)]).unwrap();
    let (before, mut count) = (ALLOCATIONS.get(), 0);
    while count < 6 * BURST {
        if let Event::Records(records) = unless_hung(consumer.poll()).await.unwrap() {
            count += records.iter().filter(|it| it.header("name").is_some()).count();
        }
    }
    // Connecting, each fetch and each poll take some.
    let allocations = ALLOCATIONS.get() - before;
    assert!(allocations < count / 20, "{allocations} for {count} records");
}
