//! A node among thousands of clients, most of them idle, stalled or greedy, and two that behave.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest};
use skidway_records::HEADER_SIZE;
use skidway_test_kit::client::{Connection, Topic, batch_of, check, encode_request};
use skidway_test_kit::system::interrupt;
use socket2::{Domain, Socket, Type};

use super::cluster_setup::MANY_CLIENTS_MEMORY_MIB;
use super::throughput::BULK;
use super::trial::Trial;
use crate::load::{Limit, Shape};
use crate::report::Target::AtMost;
use crate::report::{Metric, median};
use crate::system::usage;

const CASE: &str = "5,000 connections";

const IDLE: usize = 3500;
const STALLED_READERS: i64 = 1000;
const STALLED_WRITERS: usize = 250;
const WRITERS: usize = 250;

/// What the crowd writes, and so what it reads, in one batch of 1 KiB records.
const BATCH_KIB: usize = 512;
/// The backlog has a batch for each stalled reader, spread over these.
const BACKLOG_PARTITIONS: i64 = 4;

/// New clients stall this often, which is longer than a node takes to disconnect the old ones.
const WAVE: Duration = Duration::from_secs(7);

/// The size of a well-behaved client's records, and its median and longest round trip.
const ROUND_TRIPS: [(usize, Metric, Metric); 2] = [
    (
        1 << 10,
        Metric::new("ms to write and read 1 KiB, median", &[]),
        Metric::new("ms to write and read 1 KiB, longest", &[]),
    ),
    (
        BATCH_KIB << 10,
        Metric::new("ms to write and read 512 KiB, median", &[]),
        Metric::new("ms to write and read 512 KiB, longest", &[]),
    ),
];

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    const RATE: Metric = Metric::new("MB/s from 250 writers", &[]);
    const FILES: Metric = Metric::new("peak open files", &[]);
    const MEMORY: Metric =
        Metric::new("peak MiB resident", &[AtMost(1.25 * MANY_CLIENTS_MEMORY_MIB as f64)]);
    // A node leaves half of its files to logs.
    let limit = usage::raise_open_files_limit()?;
    ensure!(limit >= 12_000, "`ulimit -Hn` is {limit}; this needs 12000");
    let (node, address) = (trial.process_ids()[0], trial.cluster.addresses[0]);
    let backlog = write_backlog(trial)?;
    let flooded = trial
        .topic(BULK.partitions)
        .set("segment.bytes", "33554432")
        .set("retention.bytes", "33554432");
    let mut writers = trial.generator(flooded, shape(WRITERS))?;
    let mut round_trippers = Vec::new();
    for (size, ..) in ROUND_TRIPS {
        let topic = trial.topic(1);
        trial.admin.create(&topic)?;
        round_trippers.push(RoundTripClient::new(address, topic, size)?);
    }
    let mut idle = Vec::new();
    for _ in 0..IDLE {
        idle.push_mut(Connection::open(address)?).call(0, &ApiVersionsRequest::default())?;
    }

    for _ in 0..trial.options.repeats {
        let (outcome, (files, times)) = writers.run_during(|| {
            thread::scope(|scope| {
                let until = Instant::now() + WAVE;
                let runs = round_trippers.iter_mut();
                let runs = Vec::from_iter(runs.map(|one| scope.spawn(move || one.run(until))));
                let _stalled = stall(address, &backlog)?;
                let mut files = 0;
                while runs.iter().any(|run| !run.is_finished()) {
                    files = files.max(usage::open_files(node)?);
                    interrupt::sleep(Duration::from_millis(250))?;
                }
                let times = runs.into_iter().map(|run| run.join().expect("no panic"));
                Ok((files, times.collect::<Result<Vec<_>>>()?))
            })
        })?;
        trial.record(CASE, RATE, outcome.megabytes_a_second());
        trial.record(CASE, FILES, files as f64);
        for ((_, usual, longest), times) in ROUND_TRIPS.into_iter().zip(times) {
            trial.record(CASE, usual, median(&times));
            trial.record(CASE, longest, times.into_iter().fold(0.0, f64::max));
        }
    }
    for connection in &mut idle {
        connection.call(0, &ApiVersionsRequest::default()).context("an idle client")?;
    }
    writers.verify()?;
    trial.record(CASE, MEMORY, usage::peak_mebibytes(node)?);
    Ok(())
}

fn shape(producers: usize) -> Shape {
    Shape { producers, records_per_batch: BATCH_KIB, ..BULK.shape }
}

fn write_backlog(trial: &mut Trial<'_>) -> Result<Topic> {
    let topic = trial.topic(BACKLOG_PARTITIONS as i32);
    let shape = Shape { partitions_per_producer: BACKLOG_PARTITIONS as usize, ..shape(1) };
    // A little more, since some partitions get ahead of others.
    let bytes = shape.batch_bytes() * (STALLED_READERS as u64 + 40);
    let limit = Limit::writing(bytes);
    trial.generator(topic.clone(), shape)?.run(limit)?;
    Ok(topic)
}

/// Clients that ask for records and never read them, and others that send half a request.
fn stall(address: SocketAddr, backlog: &Topic) -> Result<Vec<TcpStream>> {
    let mut stalled = Vec::new();
    for reader in 0..STALLED_READERS {
        let offset = reader / BACKLOG_PARTITIONS * BATCH_KIB as i64;
        let request = fetch(backlog, (reader % BACKLOG_PARTITIONS) as i32, offset);
        let stream = stalled.push_mut(connect_narrowly(address)?);
        stream.write_all(&encode_request(12, 0, &request)?)?;
    }
    let request = backlog.produce_request([(0, vec![0; BATCH_KIB << 10].into())]);
    let whole = encode_request(9, 0, &request)?;
    for _ in 0..STALLED_WRITERS {
        let stream = stalled.push_mut(TcpStream::connect(address)?);
        stream.set_nonblocking(true)?;
        let sent = stream.write(&whole[..whole.len() / 2])?;
        ensure!(sent > 0, "a new connection took nothing");
    }
    Ok(stalled)
}

/// Uses Ethernet's packet size. Loopback's is so large that the kernel would buffer a whole reply.
pub(super) fn connect_narrowly(address: SocketAddr) -> Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_mss(1460)?;
    socket.set_recv_buffer_size(16 << 10)?;
    socket.connect(&address.into())?;
    Ok(socket.into())
}

fn fetch(topic: &Topic, partition: i32, offset: i64) -> FetchRequest {
    let request = topic.fetch_request([(partition, offset)]);
    request.with_min_bytes(1).with_max_wait_ms(500)
}

/// Writes a record and reads it back, over and over, on one connection that must never fail.
struct RoundTripClient {
    connection: Connection,
    topic: Topic,
    batch: Bytes,
}

impl RoundTripClient {
    fn new(address: SocketAddr, topic: Topic, size: usize) -> Result<Self> {
        let batch = batch_of(&vec![b'x'; size]).finish().into_bytes();
        Ok(Self { connection: Connection::open(address)?, topic, batch })
    }

    /// The milliseconds that each round took.
    fn run(&mut self, until: Instant) -> Result<Vec<f64>> {
        let mut times = Vec::new();
        while times.is_empty() || Instant::now() < until {
            let start = Instant::now();
            self.write_and_read().context("a well-behaved client")?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            interrupt::sleep(Duration::from_millis(20))?;
        }
        Ok(times)
    }

    fn write_and_read(&mut self) -> Result<()> {
        let request = self.topic.produce_request([(0, self.batch.clone())]);
        let written = &self.connection.call(9, &request)?.responses[0].partition_responses[0];
        check(written.error_code)?;
        let (request, start) = (fetch(&self.topic, 0, written.base_offset), Instant::now());
        while start.elapsed() < Duration::from_secs(30) {
            let read = &self.connection.call(12, &request)?.responses[0].partitions[0];
            check(read.error_code)?;
            if let Some(body) = read.records.as_ref().and_then(|it| it.get(HEADER_SIZE..)) {
                ensure!(body == &self.batch[HEADER_SIZE..], "it read other records");
                return Ok(());
            }
        }
        anyhow::bail!("its fetches stayed empty")
    }
}
