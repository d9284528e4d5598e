//! Without the guard, a false length here aborts the whole test binary.

use std::fmt::Debug;

use bytes::Bytes;
use skidway_protocol::messages::*;
use skidway_protocol::*;

use crate::{frame_of, mutate};

fn decode<R: ApiRequest>(frame: impl Into<Bytes>) -> Result<R, DecodeError> {
    Request::parse(frame.into())?.decode()
}

/// A Metadata request with `body` after its header.
fn metadata(version: u8, body: &[u8]) -> Result<MetadataRequest, DecodeError> {
    let tags: &[u8] = if version >= 9 { &[0] } else { &[] };
    decode([&[0, 3, 0, version, 0, 0, 0, 0, 0, 0], tags, body].concat())
}

#[test]
fn a_false_array_length_is_an_error() {
    assert_eq!(metadata(1, &[0x7f, 0xff, 0xff, 0xff, 0, 0]), Err(DecodeError::Truncated));
    assert_eq!(
        metadata(9, &[0xff, 0xff, 0xff, 0xff, 0x0f, 1, 0, 0, 0]),
        Err(DecodeError::Truncated)
    );
    assert!(metadata(9, &[0x80, 0x80, 0x80, 0x80, 0x8f, 0xff, 0x7f, 0, 0, 0]).is_err());
}

#[test]
fn a_false_length_in_a_response_is_an_error() {
    let frame = Bytes::from_static(&[0, 0, 0, 1, 0x7f, 0xff, 0xff, 0xff]);
    assert_eq!(decode_response::<MetadataResponse>(frame, 0), Err(DecodeError::Truncated));
}

#[test]
fn a_valid_request_with_millions_of_elements_is_refused() {
    let classic = [&2_000_000_i32.to_be_bytes()[..], &vec![0; 4_000_000]].concat();
    assert_eq!(metadata(1, &classic), Err(DecodeError::TooManyFields));
    let flexible = [&[0x81, 0x80, 0x40][..], &[1, 0].repeat(1 << 20), &[0; 4]].concat();
    assert_eq!(metadata(9, &flexible), Err(DecodeError::TooManyFields));
}

#[test]
fn a_fetch_of_fifty_thousand_partitions_is_accepted() {
    let topic =
        fetch_request::FetchTopic::default().with_partitions(vec![Default::default(); 50_000]);
    let request = FetchRequest::default().with_topics(vec![topic]);
    assert!(decode(frame_of(17, &request)) == Ok(request));
}

#[test]
fn large_bytes_and_tags_pass_the_guard() {
    let large = Bytes::from(vec![0xff; 2 * MAX_REQUEST_FIELDS]);
    let assignment =
        sync_group_request::SyncGroupRequestAssignment::default().with_assignment(large.clone());
    let mut request = SyncGroupRequest::default()
        .with_generation_id(i32::MAX)
        .with_assignments(vec![assignment; 2]);
    assert!(decode(frame_of(3, &request)).as_ref() == Ok(&request));
    request.unknown_tagged_fields.insert(16_383, large);
    assert!(decode(frame_of(5, &request)) == Ok(request));
}

/// Whatever the guard accepts must be what the bare decoder makes of the same bytes.
fn check_mutations<R: ApiRequest + PartialEq + Debug>(request: &R) {
    for version in R::VERSIONS.min..=R::VERSIONS.max {
        let frame = frame_of(version, request);
        assert_eq!(frame_of(version, &decode::<R>(frame.clone()).unwrap()), frame);
        for size in 0..frame.len() {
            assert!(decode::<R>(frame.slice(..size)).is_err(), "v{version} cut to {size}");
        }
        for seed in 0..500 {
            let mut mutated = mutate(&frame, seed);
            if let Ok(guarded) = decode::<R>(mutated.clone())
                && messages::RequestHeader::decode(&mut mutated, R::header_version(version)).is_ok()
            {
                assert_eq!(
                    guarded,
                    R::decode(&mut mutated, version).unwrap(),
                    "v{version}, seed {seed}"
                );
            }
        }
    }
}

#[test]
fn mutated_requests_are_refused_or_decoded_faithfully() {
    let partition = fetch_request::FetchPartition::default().with_partition_max_bytes(1 << 20);
    let topic = fetch_request::FetchTopic::default().with_partitions(vec![partition; 2]);
    check_mutations(&FetchRequest::default().with_topics(vec![topic; 2]));

    let assignment = create_topics_request::CreatableReplicaAssignment::default()
        .with_broker_ids(vec![BrokerId(1000); 2]);
    let topic = create_topics_request::CreatableTopic::default()
        .with_assignments(vec![assignment])
        .with_configs(vec![Default::default()]);
    check_mutations(
        &CreateTopicsRequest::default().with_topics(vec![topic]).with_validate_only(true),
    );

    // A boolean stands right before a tag count here, and the guard cannot tell them apart.
    check_mutations(&MetadataRequest::default().with_topics(Some(vec![Default::default(); 3])));
}

#[test]
fn a_long_name_may_not_stand_before_many_partitions() {
    let list = |name: usize, partitions: usize| {
        let topic = list_offsets_request::ListOffsetsTopic::default()
            .with_name(StrBytes::from_string("x".repeat(name)).into())
            .with_partitions(vec![Default::default(); partitions]);
        let request = ListOffsetsRequest::default().with_topics(vec![topic]);
        let mut frame = bytes::BytesMut::new();
        encode_request(&mut frame, 6, 0, None, &request).unwrap();
        decode::<ListOffsetsRequest>(frame.split_off(LENGTH_SIZE)).map(drop)
    };
    assert_eq!(list(1 << 20, 1), Ok(()));
    assert_eq!(list(249, 10_000), Ok(()));
    assert_eq!(list(1 << 20, 10_000), Err(DecodeError::TooManyFields));
}
