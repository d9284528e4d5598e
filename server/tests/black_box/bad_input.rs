//! Clients that send nonsense, beside clients that don't.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use skidway_protocol::messages::{
    ApiVersionsRequest, CreateTopicsRequest, DescribeConfigsRequest, MetadataRequest,
};
use skidway_protocol::{ApiKey, ResponseError};
use skidway_records::{Codecs, Compression};
use skidway_test_kit::client::{
    Connection, PRODUCE_VERSION, batch_of, encode_request, fetch_request, produce_request,
};
use skidway_test_kit::{HANG_TIMEOUT, Node};

use crate::load::Load;

/// The node's `--memory`, and as much again as an idle node may take.
const MEMORY_LIMIT: usize = 128 + 64;
/// Good clients write to the partitions before it.
const BAD_PARTITION: i32 = 2;

/// Runs `misbehave` against a node under load, which must not notice.
fn beside_good_clients(misbehave: impl FnOnce(&Node, &Load)) {
    let node = Node::isolated().started();
    let mut client = node.create_topic(BAD_PARTITION + 1, &[]);
    let mut bystander = Connection::open(node.address()).unwrap();
    let load = Load::start(&client, BAD_PARTITION);
    misbehave(&node, &load);
    load.advance(5);
    load.stop().assert_kept(&mut client);
    bystander.call(3, &ApiVersionsRequest::default()).unwrap();
    let peak = node.peak_memory();
    assert!(peak < MEMORY_LIMIT, "it took {peak} MiB");
}

/// A request with the oldest kind of header, and a length that fits its `body`.
fn frame(api: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(10 + body.len() as u32);
    frame.put_i16(api);
    frame.put_i16(version);
    frame.put_i32(1);
    frame.put_i16(-1);
    frame.put_slice(body);
    frame
}

#[track_caller]
fn assert_closes(node: &Node, bytes: &[u8]) {
    let mut connection = Connection::open(node.address()).unwrap();
    // It may close before all is sent.
    let _ = connection.send_bytes(bytes);
    let start = &bytes[..bytes.len().min(32)];
    assert_eq!(connection.receive_frame().unwrap(), None, "{start:?}");
}

#[test]
fn a_frame_that_cannot_be_a_request_closes_its_connection() {
    beside_good_clients(|node, _| {
        for length in [i32::MIN, -1, 0, 3, 100 << 20 | 1, i32::MAX] {
            assert_closes(node, &[&length.to_be_bytes()[..], &[0; 16]].concat());
        }
        assert_closes(node, b"GET / HTTP/1.1\r\n\r\n");
        assert_closes(node, &frame(999, 0, &[]));
        assert_closes(node, &frame(ApiKey::Metadata as i16, 999, &[]));
        assert_closes(node, &frame(ApiKey::Produce as i16, 7, &[0xff]));
    });
}

#[test]
fn a_false_array_length_closes_its_connection() {
    let huge = i32::MAX.to_be_bytes();
    let huge_varint = [0, 0xff, 0xff, 0xff, 0xff, 0x07];
    beside_good_clients(|node, _| {
        for (api, version, fixed, length) in [
            (ApiKey::Metadata, 1, 0, &huge[..]),
            (ApiKey::Metadata, 12, 0, &huge_varint),
            (ApiKey::Produce, 7, 8, &huge),
            (ApiKey::Fetch, 4, 17, &huge),
            (ApiKey::ListOffsets, 1, 4, &huge),
            (ApiKey::CreateTopics, 4, 0, &huge),
            (ApiKey::CreateTopics, 7, 0, &huge_varint),
            (ApiKey::DescribeConfigs, 2, 0, &huge),
        ] {
            let body = [&vec![0; fixed], length, &[0; 20]].concat();
            assert_closes(node, &frame(api as i16, version, &body));
        }
    });
}

#[test]
fn a_request_that_would_decode_to_far_more_than_its_size_is_refused() {
    const NAMES: usize = 4_000_000;
    beside_good_clients(|node, _| {
        let body = [&(NAMES as u32).to_be_bytes()[..], &vec![0; 2 * NAMES]].concat();
        assert_closes(node, &frame(ApiKey::Metadata as i16, 1, &body));
    });
}

#[test]
fn frames_that_stop_half_way_hold_up_nobody() {
    beside_good_clients(|node, load| {
        let stall = |(claimed, sent): (u32, usize)| {
            let mut stream = TcpStream::connect(node.address()).unwrap();
            let mut start = frame(ApiKey::Produce as i16, 7, &vec![0; sent]);
            start[..4].copy_from_slice(&claimed.to_be_bytes());
            // A node that is short of memory rightly stops reading.
            let wait = Duration::from_millis(20);
            stream.set_write_timeout(Some(wait)).unwrap();
            let _ = stream.write_all(&start);
            stream
        };
        let kinds = [(100, 0), (100 << 20, 0), (1 << 20, 900 << 10), (20 << 20, 12 << 20)];
        let stalled = Vec::from_iter(kinds.into_iter().cycle().take(120).map(stall));
        load.advance(50);
        drop(stalled);
    });
}

#[test]
fn a_client_that_never_reads_takes_bounded_memory() {
    beside_good_clients(|node, load| {
        node.client().write(BAD_PARTITION, &[7; 900 << 10]);
        let requests = encode_request(12, 1, &fetch_request(BAD_PARTITION, 0)).unwrap().repeat(300);
        let non_readers = [(); 20].map(|()| {
            let mut stream = TcpStream::connect(node.address()).unwrap();
            stream.write_all(&requests).unwrap();
            stream
        });
        load.advance(50);
        drop(non_readers);
    });
}

#[test]
fn a_batch_that_inflates_past_the_limit_is_refused() {
    let bomb = batch_of(&vec![0; 300 << 20]);
    let bombs = [Compression::Zstd(1), Compression::Gzip(6)]
        .map(|codec| bomb.clone().compress(codec, &mut Codecs::default()));
    drop(bomb);
    beside_good_clients(|node, _| {
        let mut client = node.client();
        for bomb in &bombs {
            assert!(bomb.bytes().len() < 1 << 20, "it must pass the size check");
            let code = client.try_produce(BAD_PARTITION, bomb).unwrap().error_code;
            let error = ResponseError::try_from_code(code);
            assert!(error.is_some_and(|it| !it.is_retriable()), "{error:?}");
        }
        assert_eq!(client.write(BAD_PARTITION, b"first"), 0);
    });
}

#[test]
fn a_request_with_bytes_changed_or_missing_leaves_nothing_hanging() {
    let batch: Bytes = batch_of(b"value").finish().into_bytes();
    let mut elsewhere = produce_request([(BAD_PARTITION, batch)]);
    elsewhere.topic_data[0].name.0 = "no such topic".into();
    let requests = [
        encode_request(PRODUCE_VERSION, 1, &elsewhere),
        encode_request(12, 1, &fetch_request(BAD_PARTITION, 0)),
        encode_request(12, 1, &MetadataRequest::default()),
        encode_request(7, 1, &CreateTopicsRequest::default()),
        encode_request(4, 1, &DescribeConfigsRequest::default()),
    ]
    .map(Result::unwrap);
    beside_good_clients(|node, _| {
        let mut random = fastrand::Rng::with_seed(1);
        for request in requests.iter().cycle().take(1000) {
            let mut body = request[4..].to_vec();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(2..body.len());
                body[place] = random.choice([0, 1, 2, 0x7f, 0x80, 0xff]).unwrap();
            }
            body.truncate(random.usize(..body.len() * 3));
            let mut stream = TcpStream::connect(node.address()).unwrap();
            stream.set_read_timeout(Some(HANG_TIMEOUT)).unwrap();
            let length = (body.len() as u32).to_be_bytes();
            stream.write_all(&[&length[..], &body].concat()).unwrap();
            // It may have become a long poll, which must end with its client.
            let _ = stream.shutdown(Shutdown::Write);
            let end = stream.read_to_end(&mut Vec::new());
            assert!(!end.is_err_and(|it| it.kind() == ErrorKind::WouldBlock), "{body:?}");
        }
    });
}
