//! What loopback carries with no broker in the way: requests of a load's size, over as many
//! connections, to a thread that reads them and answers at once.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Result, ensure};
use bytes::Bytes;
use mio::{Events, Interest, Poll, Token};
use skidway_test_kit::client::Connection;
use skidway_test_kit::system::{Cpus, interrupt};

use super::pipe::Pipe;
use super::{REQUEST_TIMEOUT, Shape};

/// About what a produce request, and each batch in it, add to the batches.
const REQUEST_OVERHEAD: usize = 40;
const BATCH_OVERHEAD: usize = 7;
/// A frame of about the size of a produce response.
const REPLY: [u8; 64] = {
    let mut frame = [0; 64];
    frame[3] = 60;
    frame
};

/// Batches a second, with the answering thread on `cpus`.
pub fn loopback_rate(shape: &Shape, cpus: &Cpus, duration: Duration) -> Result<f64> {
    let batch = shape.encoded_batch_size() + BATCH_OVERHEAD;
    let request = Bytes::from(vec![1; REQUEST_OVERHEAD + shape.batches_per_request * batch]);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let poll = Poll::new()?;
    let (mut pipes, mut accepted) = (Vec::new(), Vec::new());
    for index in 0..shape.producers {
        let connection = Connection::open(listener.local_addr()?)?;
        pipes.push(Pipe::new(connection, poll.registry(), Token(index))?);
        accepted.push(listener.accept()?.0);
    }
    thread::scope(|scope| {
        let sink = scope.spawn(|| answer(accepted, request.len(), cpus));
        let rate = ask(poll, pipes, &request, shape.in_flight, duration);
        sink.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        Ok(rate? * shape.batches_per_request as f64)
    })
}

/// Returns requests a second, and closes the connections.
fn ask(
    mut poll: Poll,
    mut pipes: Vec<Pipe>,
    request: &Bytes,
    in_flight: usize,
    duration: Duration,
) -> Result<f64> {
    let (start, mut answered) = (Instant::now(), 0u64);
    let mut events = Events::with_capacity(256);
    for pipe in &mut pipes {
        (0..in_flight).for_each(|_| pipe.output.put_shared(request));
        pipe.flush()?;
    }
    while start.elapsed() < duration {
        interrupt::check()?;
        poll.poll(&mut events, Some(REQUEST_TIMEOUT))?;
        ensure!(!events.is_empty(), "loopback stalled");
        for event in &events {
            let pipe = &mut pipes[event.token().0];
            if event.is_readable() {
                pipe.fill()?;
            }
            while pipe.next_frame()?.is_some() {
                answered += 1;
                pipe.output.put_shared(request);
            }
            pipe.flush()?;
        }
    }
    Ok(answered as f64 / start.elapsed().as_secs_f64())
}

/// Answers until a connection ends.
fn answer(sockets: Vec<TcpStream>, request_size: usize, cpus: &Cpus) -> io::Result<()> {
    cpus.pin_this_thread()?;
    let mut poll = Poll::new()?;
    let mut peers = Vec::new();
    for (index, socket) in sockets.into_iter().enumerate() {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut socket = mio::net::TcpStream::from_std(socket);
        poll.registry().register(&mut socket, Token(index), Interest::READABLE)?;
        peers.push((socket, 0));
    }
    let (mut events, mut buffer) = (Events::with_capacity(256), vec![0; 256 << 10]);
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            if event.is_read_closed() || event.is_error() {
                return Ok(());
            }
            let (socket, unanswered) = &mut peers[event.token().0];
            while let Ok(count) = socket.read(&mut buffer) {
                *unanswered += count;
                if count < buffer.len() {
                    break;
                }
            }
            let replies = REPLY.repeat(*unanswered / request_size);
            *unanswered %= request_size;
            // The socket's buffer has room for all that can be in flight, so this fails only
            // once the other end has gone, which the next event says.
            let _ = socket.write_all(&replies);
        }
    }
}
