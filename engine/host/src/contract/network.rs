//! What [`Network`](crate::Network), [`Listener`] and [`Socket`] promise.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::future::{join, join_all};

use super::{A_WHILE, CaseRunner, TestSite, kind, pattern};
use crate::{DetachedSocket, Host, Listener, Socket};

async fn listen(host: &Host, site: &TestSite) -> (Box<dyn Listener>, String) {
    let any_port = SocketAddr::new(site.ip, 0).to_string();
    let listener = host.network.listen(&any_port).await.unwrap();
    let address = listener.local_address().to_string();
    (listener, address)
}

async fn accept(listener: &dyn Listener) -> Box<dyn Socket> {
    poll_fn(|cx| listener.poll_accept(cx)).await.unwrap()
}

/// The dialling and the accepted end of a new connection.
pub async fn pair(host: &Host, site: &TestSite) -> (Box<dyn Socket>, Box<dyn Socket>) {
    let (listener, address) = listen(host, site).await;
    let (client, server) = join(host.network.connect(&address), accept(&*listener)).await;
    (client.unwrap(), server)
}

/// Sends all of `data`.
pub async fn send(socket: &dyn Socket, data: impl Into<Bytes>) -> io::Result<()> {
    let mut queue = VecDeque::from([data.into()]);
    poll_fn(|cx| socket.poll_send(cx, &mut queue)).await
}

/// Receives `len` bytes, or all that came before the other side closed.
pub async fn receive(socket: &dyn Socket, len: usize) -> BytesMut {
    let mut data = BytesMut::with_capacity(len);
    while data.len() < len {
        let (before, limit) = (data.len(), len - data.len());
        let count = poll_fn(|cx| socket.poll_recv(cx, &mut data, limit)).await;
        assert_eq!(count.unwrap(), data.len() - before);
        if data.len() == before {
            break;
        }
    }
    data
}

pub async fn both_ends_agree_on_their_addresses(host: Host, site: TestSite) {
    let (listener, address) = listen(&host, &site).await;
    assert_eq!(listener.local_address().ip(), site.ip);
    assert_ne!(listener.local_address().port(), 0);
    let (client, server) = join(host.network.connect(&address), accept(&*listener)).await;
    let client = client.unwrap();
    assert_eq!(client.peer_address(), listener.local_address());
    assert_eq!(client.peer_address(), server.local_address());
    assert_eq!(client.local_address(), server.peer_address());
}

pub async fn a_port_has_one_listener_until_it_is_dropped(host: Host, site: TestSite) {
    let (listener, address) = listen(&host, &site).await;
    assert_eq!(kind(host.network.listen(&address).await), ErrorKind::AddrInUse);

    // A connection that outlives the listener must not keep a restarted node from its port.
    let _connection = join(host.network.connect(&address), accept(&*listener)).await;
    drop(listener);
    let listener = host.network.listen(&address).await.unwrap();
    assert_eq!(listener.local_address().to_string(), address);
}

pub async fn a_port_with_no_listener_refuses(host: Host, site: TestSite) {
    let (listener, address) = listen(&host, &site).await;
    drop(listener);
    assert_eq!(kind(host.network.connect(&address).await), ErrorKind::ConnectionRefused);
}

pub async fn an_address_without_a_port_is_an_error(host: Host, site: TestSite) {
    for address in [String::new(), site.ip.to_string()] {
        assert!(host.network.listen(&address).await.is_err());
        assert!(host.network.connect(&address).await.is_err());
    }
}

pub async fn every_connection_of_a_burst_is_accepted(host: Host, site: TestSite) {
    let (listener, address) = listen(&host, &site).await;
    let clients = join_all((0..50).map(|index| {
        let connecting = host.network.connect(&address);
        async move { send(&*connecting.await?, vec![index]).await }
    }));
    let server = async {
        let mut greetings = Vec::new();
        for _ in 0..50 {
            greetings.extend(receive(&*accept(&*listener).await, 1).await);
        }
        greetings
    };
    let (sent, mut greetings) = join(clients, server).await;
    assert!(sent.iter().all(Result::is_ok));
    greetings.sort_unstable();
    assert_eq!(greetings, Vec::from_iter(0..50));
}

pub async fn receiving_appends_no_more_than_the_limit(host: Host, site: TestSite) {
    let (client, server) = pair(&host, &site).await;
    send(&*client, "0123456789").await.unwrap();
    let mut data = BytesMut::with_capacity(100);
    data.extend_from_slice(b"kept ");
    while data.len() < 15 {
        poll_fn(|cx| server.poll_readable(cx)).await;
        let count = poll_fn(|cx| server.poll_recv(cx, &mut data, 3)).await;
        assert!((1..=3).contains(&count.unwrap()));
    }
    assert_eq!(data, "kept 0123456789");
}

pub async fn a_socket_is_readable_when_bytes_or_the_end_arrive(host: Host, site: TestSite) {
    let (client, server) = pair(&host, &site).await;
    let readable = || poll_fn(|cx| server.poll_readable(cx));
    assert_eq!(host.within(A_WHILE, readable()).await, None);
    join(readable(), send(&*client, "x")).await.1.unwrap();
    assert_eq!(receive(&*server, 1).await, "x");
    assert_eq!(host.within(A_WHILE, receive(&*server, 1)).await, None);

    drop(client);
    for _ in 0..2 {
        readable().await;
        assert_eq!(receive(&*server, 1).await, "");
    }
}

pub async fn the_end_is_seen_when_it_comes_with_the_last_bytes(host: Host, site: TestSite) {
    let (client, server) = pair(&host, &site).await;
    send(&*client, "goodbye").await.unwrap();
    drop(client);
    host.sleep(A_WHILE).await;
    assert_eq!(receive(&*server, 100).await, "goodbye");
}

pub async fn a_queue_of_any_shape_arrives_in_order_before_the_end(host: Host, site: TestSite) {
    let (client, server) = pair(&host, &site).await;
    let data = Bytes::from(pattern(1, 1 << 20));
    let mut rest = data.clone();
    let mut queue: VecDeque<_> = (0..3000).map(|index| rest.split_to(index % 50)).collect();
    queue.extend([rest, Bytes::new()]);
    let sender = async move {
        for _ in 0..2 {
            let sent = poll_fn(|cx| client.poll_send(cx, &mut queue)).await;
            assert!(sent.is_ok() && queue.is_empty());
        }
    };
    let ((), received) = join(sender, receive(&*server, data.len() + 1)).await;
    assert!(received == data);
}

pub async fn a_sender_waits_for_its_reader_while_another_task_receives(host: Host, site: TestSite) {
    let (client, server) = pair(&host, &site).await;
    let client: Rc<dyn Socket> = client.into();
    let piece = Bytes::from(pattern(1, 1 << 18));
    let mut queue = VecDeque::new();
    let mut pieces = 0;
    while queue.is_empty() {
        pieces += 1;
        assert!(pieces < 1000, "nothing holds the sender back");
        queue.push_back(piece.clone());
        let sending = poll_fn(|cx| client.poll_send(cx, &mut queue));
        host.within(A_WHILE, sending).await.transpose().unwrap();
    }
    let sender = Rc::clone(&client);
    host.spawn(async move { poll_fn(|cx| sender.poll_send(cx, &mut queue)).await.unwrap() });
    host.spawn(async move {
        for _ in 0..pieces {
            assert!(receive(&*server, piece.len()).await == piece);
        }
        send(&*server, "all here").await.unwrap();
    });
    assert_eq!(receive(&*client, 8).await, "all here");
}

pub async fn sending_to_a_closed_socket_fails(host: Host, site: TestSite) {
    let (client, server) = pair(&host, &site).await;
    drop(server);
    while send(&*client, "anyone?").await.is_ok() {
        host.sleep(Duration::from_millis(1)).await;
    }
    assert!(send(&*client, "still closed").await.is_err());
}

pub fn a_socket_moves_to_another_thread_with_its_unread_bytes(runner: &CaseRunner) {
    let [first, second] = runner.mailboxes::<DetachedSocket, 2>();
    runner.thread(async move |host, site| {
        let (client, server) = pair(&host, &site).await;
        send(&*client, "one two").await.unwrap();
        assert_eq!(receive(&*server, 4).await, "one ");
        first.open().send(1, server.detach());
        assert_eq!(receive(&*client, 3).await, "two");
        send(&*client, "three").await.unwrap();
        assert_eq!(receive(&*client, 6).await, "three");
    });
    runner.thread(async move |host, _| {
        let mut messages = Vec::new();
        second.open().receive(&mut messages).await;
        let server = host.network.attach(messages.remove(0)).unwrap();
        for len in [3, 5] {
            send(&*server, receive(&*server, len).await).await.unwrap();
        }
    });
}
