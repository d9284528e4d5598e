//! Followers are sent the very memory that the leader writes to its own disk.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;

use bytes::Bytes;
use skidway_host::BLOCK;
use skidway_sim::Tapped;
use skidway_simulator::Acks;

use crate::{ORDERS, with_orders};

/// Holding the buffers keeps their addresses from being used again.
#[derive(Default)]
struct Buffers {
    written: Vec<Bytes>,
    sent: Vec<(IpAddr, Bytes)>,
}

fn shared_bytes(one: &Bytes, other: &Bytes) -> usize {
    let (one, other) = (one.as_ptr_range(), other.as_ptr_range());
    let (start, end) = (one.start.max(other.start), one.end.min(other.end));
    end.addr().saturating_sub(start.addr())
}

#[test]
fn followers_are_sent_the_leaders_own_chunks() {
    const SIZE: usize = 300_000;
    let cluster = with_orders(3);
    let leader = cluster.leader_of(ORDERS);
    let buffers = Rc::new(RefCell::new(Buffers::default()));
    let seen = Rc::clone(&buffers);
    cluster.machine(leader).tap(move |tapped| match tapped {
        Tapped::Written { bytes, .. } => seen.borrow_mut().written.push(bytes.clone()),
        Tapped::Sent { to, bytes } => seen.borrow_mut().sent.push((to.ip(), bytes.clone())),
    });

    cluster.produce(ORDERS, &"x".repeat(SIZE), Acks::All).unwrap();

    let Buffers { written, sent } = buffers.take();
    for follower in cluster.others(leader) {
        let sent = sent.iter().filter(|(to, _)| *to == cluster.machine(follower).ip());
        let shared =
            sent.flat_map(|(_, sent)| written.iter().map(move |it| shared_bytes(sent, it)));
        // Only the partial last block is copied, on its way to the disk.
        let shared: usize = shared.sum();
        assert!(shared > SIZE - BLOCK, "node {follower} shared {shared} bytes");
    }
}
