//! What a peer sees of a crash, a loss of power and a partition.

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use skidway_host::contract::network::send;
use skidway_host::{Host, Socket};
use skidway_sim::{Sim, SimMachine};

const SECOND: Duration = Duration::from_secs(1);

struct End {
    machine: SimMachine,
    host: Host,
    socket: Box<dyn Socket>,
}

impl End {
    async fn send(&self, bytes: impl Into<Bytes>) -> io::Result<()> {
        send(&*self.socket, bytes).await
    }

    /// What arrives until a second passes in silence, and whether the connection ended.
    async fn drain(&self) -> (BytesMut, bool) {
        let mut received = BytesMut::new();
        loop {
            received.reserve(1000);
            let receive = poll_fn(|cx| self.socket.poll_recv(cx, &mut received, 1000));
            match self.host.within(SECOND, receive).await {
                Some(Ok(1..)) => {}
                ended => return (received, ended.is_some()),
            }
        }
    }
}

fn connect(sim: &Sim) -> (End, End) {
    let (client, server) = (sim.machine("client"), sim.machine("server"));
    let listener = sim.block_on(server.host().network.listen("0.0.0.0:80")).unwrap();
    let dialled = sim.block_on(client.host().network.connect("server:80"));
    let accepted = sim.block_on(poll_fn(|cx| listener.poll_accept(cx)));
    let end = |machine: SimMachine, socket: io::Result<_>| End {
        host: machine.host(),
        machine,
        socket: socket.unwrap(),
    };
    (end(client, dialled), end(server, accepted))
}

#[test]
fn a_crash_ends_connections_after_a_prefix_of_what_was_sent() {
    for seed in 0..50 {
        let sim = Sim::new(seed);
        let (client, server) = connect(&sim);
        sim.block_on(server.send("last words")).unwrap();
        server.machine.crash();
        let (received, ended) = sim.block_on(client.drain());
        assert!(ended && b"last words".starts_with(&received));
    }
}

#[test]
fn power_loss_is_silent_until_the_machine_is_back_and_spoken_to() {
    let sim = Sim::new(0);
    let (client, server) = connect(&sim);
    server.machine.lose_power();
    sim.block_on(client.send("anyone?")).unwrap();
    assert!(!sim.block_on(client.drain()).1);
    server.machine.host();
    assert!(sim.block_on(client.drain()).1);
}

#[test]
fn a_one_way_cut_stalls_one_direction_and_loses_nothing() {
    let sim = Sim::new(0);
    let (client, server) = connect(&sim);
    sim.network().cut_one_way(&client.machine, &server.machine);
    sim.block_on(client.send("up")).unwrap();
    sim.block_on(server.send("down")).unwrap();
    assert_eq!(sim.block_on(client.drain()).0, "down");
    assert_eq!(sim.block_on(server.drain()).0, "");
    sim.network().heal_all();
    assert_eq!(sim.block_on(server.drain()).0, "up");
}

#[test]
fn a_sender_waits_for_a_reader_that_does_not_read() {
    let sim = Sim::new(0);
    sim.network().set_socket_buffer(100);
    let (client, server) = connect(&sim);
    let send = client.host.within(SECOND, client.send(vec![7; 101]));
    assert!(sim.block_on(send).is_none());
    assert_eq!(sim.block_on(server.drain()).0, vec![7; 100]);
}

#[test]
fn a_reset_reaches_both_ends() {
    let sim = Sim::new(0);
    let (client, server) = connect(&sim);
    sim.network().reset_connections(&client.machine, &server.machine);
    assert!(sim.block_on(client.drain()).1 && sim.block_on(server.drain()).1);
    sim.block_on(client.send("more")).unwrap_err();
}
