//! The protocol crate, against `kafka-protocol` and against hostile bytes.

mod fetch;
mod frames;
mod guard;
mod produce;
mod produce_client;
#[cfg(feature = "sasl")]
mod sasl;
mod shards;

use bytes::{Bytes, BytesMut};
use skidway_protocol::*;

/// A request's frame, as a server would cut it from the stream.
fn frame_of<R: ApiRequest>(version: i16, request: &R) -> Bytes {
    let mut stream = BytesMut::new();
    encode_request(&mut stream, version, 77, Some("test"), request).unwrap();
    split_request(&mut stream, usize::MAX).unwrap().unwrap()
}

fn header(api: ApiKey, version: i16) -> RequestHeader {
    RequestHeader { api, version, correlation_id: 77 }
}

/// The same topic as `version` names it, in our terms and in `kafka-protocol`'s.
fn topic(version: i16, name: &'static str) -> (TopicRef, messages::TopicName, Uuid) {
    let id = Uuid::from_u128(name.len() as u128);
    if version >= TopicRef::IDS_SINCE {
        (TopicRef::Id(id), Default::default(), id)
    } else {
        (TopicRef::Name(name.into()), StrBytes::from(name).into(), Uuid::nil())
    }
}

fn endpoint() -> Endpoint {
    Endpoint { id: 2, host: "two".into(), port: 40_000, rack: Some("east".into()) }
}

/// Overwrites a few bytes with values that make lengths large, negative or unending.
fn mutate(frame: &[u8], seed: u64) -> Bytes {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let mut bytes = frame.to_vec();
    for _ in 0..rng.u8(1..4) {
        let value = [rng.u8(..), 0, 1, 0x7f, 0x80, 0xff][rng.usize(..6)];
        // The API key and version stay.
        let start = rng.usize(4..bytes.len());
        bytes[start..].iter_mut().take(rng.usize(1..5)).for_each(|byte| *byte = value);
    }
    bytes.into()
}
