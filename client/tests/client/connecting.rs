//! Servers that are down, are wrongly advertised, or are not brokers.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use skidway_client::{Error, ErrorKind, Producer, Record};
use skidway_protocol::messages::api_versions_response::ApiVersion;
use skidway_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use skidway_protocol::messages::produce_response::{
    PartitionProduceResponse, TopicProduceResponse,
};
use skidway_protocol::messages::{
    ApiVersionsResponse, InitProducerIdResponse, MetadataResponse, ProduceResponse,
};
use skidway_protocol::{ApiKey, Request, StrBytes, encode_response};
use tokio::net::TcpSocket;

use crate::cluster::shared;
use crate::{AWAITED_TIMEOUT, HANG_TIMEOUT, unless_hung};

const TOPIC: StrBytes = StrBytes::from_static_str("orders");

/// A server that sends what `answer` gives for each request and its own address.
pub(crate) fn serve(
    answer: impl Fn(&Request, SocketAddr) -> Vec<u8> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer) = (listener.local_addr().unwrap(), Arc::new(answer));
    let converse = move |mut stream: TcpStream| -> std::io::Result<()> {
        loop {
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            stream.read_exact(&mut frame)?;
            stream.write_all(&answer(&Request::parse(frame.into()).unwrap(), address))?;
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let converse = converse.clone();
            thread::spawn(move || converse(stream));
        }
    });
    address.to_string()
}

/// The answer of a broker at `advertised` that leads the one partition of [`TOPIC`].
pub(crate) fn correct_reply(request: &Request, advertised: SocketAddr) -> Vec<u8> {
    let (mut frame, header) = (BytesMut::new(), request.header());
    let out = &mut frame;
    match header.api {
        ApiKey::ApiVersions => {
            let api = |(key, max)| ApiVersion::default().with_api_key(key).with_max_version(max);
            let apis = [(0, 11), (3, 12), (22, 4)].map(api).into();
            encode_response(out, header, &ApiVersionsResponse::default().with_api_keys(apis))
        }
        ApiKey::Metadata => {
            let broker = MetadataResponseBroker::default()
                .with_host(advertised.ip().to_string().into())
                .with_port(advertised.port().into());
            let topic = MetadataResponseTopic::default()
                .with_name(Some(TOPIC.into()))
                .with_partitions(vec![MetadataResponsePartition::default()]);
            let response = MetadataResponse::default().with_brokers(vec![broker]);
            encode_response(out, header, &response.with_topics(vec![topic]))
        }
        ApiKey::InitProducerId => {
            let response = InitProducerIdResponse::default().with_producer_id(1.into());
            encode_response(out, header, &response)
        }
        _ => {
            let topic = TopicProduceResponse::default()
                .with_name(TOPIC.into())
                .with_partition_responses(vec![PartitionProduceResponse::default()]);
            encode_response(out, header, &ProduceResponse::default().with_responses(vec![topic]))
        }
    }
    .unwrap();
    frame.into()
}

/// An address that refuses connections for as long as the socket is held.
pub(crate) fn refusing_address() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

async fn refusal(bootstrap: &str) -> Error {
    let builder = Producer::builder(bootstrap).connect_timeout(HANG_TIMEOUT);
    unless_hung(builder.connect()).await.unwrap_err()
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, kind: ErrorKind, words: &[&str]) {
    let message = error.to_string();
    assert!(error.kind() == kind && words.iter().all(|it| message.contains(it)), "{error:?}");
}

#[tokio::test]
async fn an_absent_broker_is_named_and_a_live_one_beside_it_is_found() {
    let (_held, address) = refusing_address();
    let error = refusal(&address.to_string()).await;
    assert_says(&error, ErrorKind::Unreachable, &[&address.to_string(), "refused"]);
    assert!(error.is_retriable());

    let both = format!("{address},{}", shared().bootstrap());
    Producer::builder(&both).connect_timeout(HANG_TIMEOUT).connect().await.unwrap();
}

#[tokio::test]
async fn a_wrongly_advertised_broker_is_explained() {
    let (_held, wrong) = refusing_address();
    let bootstrap = serve(move |request, _| correct_reply(request, wrong));
    let explanation = format!("broker 0 at its advertised address {wrong}");
    let error = refusal(&bootstrap).await;
    assert_says(&error, ErrorKind::Unreachable, &[&explanation, "advertised.listeners"]);

    let builder = Producer::builder(&bootstrap).delivery_timeout(AWAITED_TIMEOUT);
    let producer = builder.build().unwrap();
    let delivery = producer.try_send(Record::to(&TOPIC)).unwrap();
    let error = unless_hung(delivery).await.unwrap_err();
    assert_says(&error, ErrorKind::TimedOut, &[&explanation]);
}

#[tokio::test]
async fn a_server_that_is_no_broker_is_recognised() {
    let silent = Producer::builder(&serve(|_, _| Vec::new()));
    let silent = silent.connect_timeout(Duration::from_millis(200)).connect();
    assert_says(&unless_hung(silent).await.unwrap_err(), ErrorKind::Unreachable, &["no answer"]);
    for (greeting, words) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "HTTP server"),
        (b"\x15\x03\x03\x00\x02\x02\x50", "expects TLS"),
        (b"SSH-2.0-OpenSSH\r\n", "Kafka's protocol"),
        (b"\0\0\0\x04\0\0\0\x63", "answers no request"),
    ] {
        let error = refusal(&serve(move |_, _| greeting.to_vec())).await;
        assert_says(&error, ErrorKind::Protocol, &[words]);
        assert!(!error.is_retriable());
    }
}

#[tokio::test]
async fn an_oversized_reply_is_an_error() {
    let bootstrap = serve(|request, address| match request.header().api {
        ApiKey::Produce => i32::MAX.to_be_bytes().into(),
        _ => correct_reply(request, address),
    });
    let producer = Producer::builder(&bootstrap).build().unwrap();
    let error = unless_hung(producer.try_send(Record::to(&TOPIC)).unwrap()).await.unwrap_err();
    assert_says(&error, ErrorKind::Protocol, &["over the limit"]);
}

/// A panic in the client's task would show as `Closed`.
#[tokio::test]
async fn a_damaged_reply_is_never_a_panic() {
    use ApiKey::{ApiVersions, InitProducerId, Metadata, Produce};
    let attempt = async |seed: u64| {
        let victim = [ApiVersions, Metadata, InitProducerId, Produce][seed as usize % 4];
        let bootstrap = serve(move |request, address| {
            let (mut frame, mut random) =
                (correct_reply(request, address), fastrand::Rng::with_seed(seed));
            if request.header().api == victim {
                // The advertised address is spared, so that the client dials only this server.
                let host = frame.windows(9).position(|bytes| bytes == b"127.0.0.1");
                let at = random.usize(host.map_or(8, |host| host + 13)..frame.len());
                match random.u8(..4) {
                    0 => frame.truncate(at),
                    1 => frame[at] = random.u8(..),
                    _ => drop(frame.splice(at..=at, [0xff, 0xff, 0xff, 0xff, 0x07])),
                }
                let length = (frame.len() as u32 - 4).to_be_bytes();
                frame[..4].copy_from_slice(&length);
            }
            frame
        });
        let builder = Producer::builder(&bootstrap).delivery_timeout(Duration::from_secs(1));
        let producer = builder.build().unwrap();
        let outcome = producer.try_send(Record::to(&TOPIC)).unwrap().await;
        let kind = outcome.err().map(|error| error.kind());
        assert_ne!(kind, Some(ErrorKind::Closed), "seed {seed}");
    };
    for round in 0..3 {
        unless_hung(futures::future::join_all((round * 32..(round + 1) * 32).map(attempt))).await;
    }
}
