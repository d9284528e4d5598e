//! The tagged fields of shard-aware routing.

use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use skidway_protocol::messages::*;
use skidway_protocol::shards::{self, ConnectionShard};
use skidway_protocol::{Request, decode_response, encode_response, split_response};

use crate::{frame_of, header, mutate};

#[test]
fn a_request_for_a_shard_survives_the_guarded_decoder() {
    let mut request = ApiVersionsRequest::default();
    assert_eq!(shards::asked_for(&request), None);
    for shard in [None, Some(0), Some(300)] {
        shards::ask_for(&mut request, shard);
        let decoded = Request::parse(frame_of(3, &request)).unwrap().decode();
        assert_eq!(shards::asked_for(&decoded.unwrap()), Some(shard));
    }
}

#[test]
fn a_connection_shard_that_makes_no_sense_reads_as_none() {
    let read = |field: &'static [u8]| {
        let response = ApiVersionsResponse::default();
        ConnectionShard::read(&response.with_unknown_tagged_field(shards::TAG, Bytes::from(field)))
    };
    let (shard, shards) = (1, 2);
    assert_eq!(read(&[0, 1, 0, 2, 9]), Some(ConnectionShard { shard, shards }));
    for field in [&[][..], &[0, 1, 0], &[0, 2, 0, 2], &[0, 0, 0, 0]] {
        assert_eq!(read(field), None);
    }
}

#[test]
fn owners_follow_the_order_of_the_reply() {
    let partition = |index| MetadataResponsePartition::default().with_partition_index(index);
    let mut topic = MetadataResponseTopic::default();
    topic.partitions = [2, 0, 1].map(partition).into();
    assert_eq!(shards::owners(&topic).count(), 0);
    shards::write_owners(&mut topic, |index| [None, Some(7), Some(0)][index as usize]);
    assert_eq!(Vec::from_iter(shards::owners(&topic)), [(2, 0), (1, 7)]);
}

#[test]
fn a_marked_reply_says_the_same_to_any_decoder() {
    let response = ProduceResponse::default().with_throttle_time_ms(5);
    for version in [8, 9] {
        let (mut out, request) = (BytesMut::new(), header(ApiKey::Produce, version));
        encode_response(&mut out, request, &response).unwrap();
        let start = out.len();
        encode_response(&mut out, request, &response).unwrap();
        shards::mark_misplaced(&mut out, start, request);
        let [plain, marked] = [(); 2].map(|()| split_response(&mut out, 100).unwrap().unwrap());
        assert!(out.is_empty());
        assert_eq!(plain == marked, version == 8);
        if version == 9 {
            assert!(!shards::is_misplaced(&plain) && shards::is_misplaced(&marked));
            let spoiled = (0..1000).filter(|&seed| !shards::is_misplaced(&mutate(&marked, seed)));
            assert!(spoiled.count() > 0);
        }
        let decoded = decode_response::<ProduceResponse>(marked, version).unwrap();
        assert_eq!(decoded, (77, response.clone()));
    }
}
