use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::*;
use skidway_protocol::*;

use crate::{frame_of, header};

fn start(length: i32, api: i16) -> Vec<u8> {
    [&length.to_be_bytes()[..], &api.to_be_bytes()].concat()
}

#[test]
fn frames_are_cut_however_the_bytes_arrive() {
    let mut sent = BytesMut::new();
    for id in 0..3 {
        encode_request(&mut sent, 12, id, None, &MetadataRequest::default()).unwrap();
    }
    let (mut buffer, mut ids) = (BytesMut::new(), Vec::new());
    for byte in sent {
        buffer.extend([byte]);
        if let Some(frame) = split_request(&mut buffer, 100).unwrap() {
            ids.push(Request::parse(frame).unwrap().header().correlation_id);
        }
    }
    assert_eq!((ids, buffer.len()), (vec![0, 1, 2], 0));
}

#[test]
fn six_bytes_are_enough_to_refuse_a_request() {
    let size = |length, api| request_size(&start(length, api), 100 << 20);
    let too_long = |size, limit| Err(FrameError::TooLong { size, limit });
    assert_eq!(size(10 << 20, 0), Ok(Some(4 + (10 << 20))));
    assert_eq!(size(10 << 20, 3), too_long(10 << 20, 8 << 20));
    assert_eq!(size(101 << 20, 0), too_long(101 << 20, 100 << 20));
    assert_eq!(size(-1, 0), Err(FrameError::TooShort(-1)));
    assert_eq!(size(3, 0), Err(FrameError::TooShort(3)));
    assert_eq!(size(50, 999), Err(FrameError::UnknownApi(999)));
}

/// `kafka-protocol`'s header decoder panics below 4 bytes.
#[test]
fn a_header_cut_anywhere_is_an_error() {
    let frame = frame_of(12, &MetadataRequest::default());
    for size in 0..15 {
        assert_eq!(Request::parse(frame.slice(..size)).err(), Some(DecodeError::Truncated));
    }
}

#[test]
fn a_header_of_any_api_and_version_is_read_as_kafka_protocol_writes_it() {
    for api in ApiKey::iter() {
        for version in (-1..=api.valid_versions().max + 1).chain([i16::MAX]) {
            let mut theirs = messages::RequestHeader::default()
                .with_request_api_key(api as i16)
                .with_request_api_version(version)
                .with_correlation_id(77)
                .with_client_id(Some("é".into()));
            let header_version = api.request_header_version(version);
            if header_version == 2 {
                theirs.unknown_tagged_fields.insert(300, Bytes::from("tag"));
            }
            let mut frame = BytesMut::new();
            theirs.encode(&mut frame, header_version).unwrap();
            let frame = frame.freeze();
            assert!(Request::parse(frame.slice(..frame.len() - 1)).is_err());
            let request = Request::parse(frame).unwrap();
            assert_eq!((request.header(), &*request.client_id()), (header(api, version), "é"));
        }
    }
}

#[test]
fn a_response_round_trips() {
    let response = MetadataResponse::default().with_brokers(vec![Default::default()]);
    for version in 0..=13 {
        let mut stream = BytesMut::new();
        encode_response(&mut stream, header(ApiKey::Metadata, version), &response).unwrap();
        let frame = split_response(&mut stream, 1000).unwrap().unwrap();
        assert_eq!(decode_response(frame, version), Ok((77, response.clone())));
    }
}

#[test]
fn an_api_versions_response_has_the_oldest_header() {
    let (mut ours, mut body) = (BytesMut::new(), BytesMut::new());
    let response = ApiVersionsResponse::default();
    encode_response(&mut ours, header(ApiKey::ApiVersions, 3), &response).unwrap();
    response.encode(&mut body, 3).unwrap();
    assert_eq!(ours[8..], body[..]);
}

#[test]
fn a_failed_encoding_appends_nothing() {
    let mut out = BytesMut::from("earlier");
    let too_new = MetadataRequest::default().with_allow_auto_topic_creation(false);
    assert!(encode_request(&mut out, 1, 0, None, &too_new).is_err());
    assert_eq!(out, "earlier");
}

/// `ApiKey::valid_versions` lists versions that the message types lack.
#[test]
fn a_version_that_the_type_lacks_is_an_error() {
    let mut frame = frame_of(3, &ProduceRequest::default()).to_vec();
    frame[3] = 2;
    let request = Request::parse(frame.into()).unwrap();
    assert_eq!(request.decode::<ProduceRequest>(), Err(DecodeError::Version(2)));
    assert_eq!(produce::Produce::read(&request), Err(DecodeError::Version(2)));
}
