use bytes::{Bytes, BytesMut};
use skidway_protocol::fetch::*;
use skidway_protocol::messages::{BrokerId, FetchResponse, fetch_response as theirs};
use skidway_protocol::*;

use crate::{endpoint, header, topic};

fn our_reply(version: i16, records: &[Bytes]) -> Reply {
    let full = Partition {
        high_watermark: 30,
        last_stable_offset: 20,
        log_start_offset: 10,
        aborted: Some(vec![AbortedTransaction { producer_id: 7, first_offset: 15 }]),
        records: records.into(),
        ..Partition::empty(0, 0)
    };
    let redirected = Partition {
        preferred_read_replica: Some(3),
        current_leader: Some(CurrentLeader { id: 2, epoch: 9 }),
        diverging_epoch: Some(EpochEnd { epoch: 8, end_offset: 25 }),
        ..Partition::empty(1, 6)
    };
    let topic = Topic {
        topic: topic(version, "orders").0,
        partitions: vec![full.clone(), redirected, full],
    };
    Reply {
        throttle_ms: 5,
        error_code: 70,
        session_id: 99,
        topics: vec![topic],
        endpoints: vec![endpoint()],
    }
}

fn their_reply(version: i16, records: &[Bytes]) -> FetchResponse {
    let aborted =
        theirs::AbortedTransaction::default().with_producer_id(7.into()).with_first_offset(15);
    let full = theirs::PartitionData::default()
        .with_high_watermark(30)
        .with_last_stable_offset(20)
        .with_log_start_offset(10)
        .with_aborted_transactions(Some(vec![aborted]))
        .with_records(Some(records.concat().into()));
    let redirected = theirs::PartitionData::default()
        .with_partition_index(1)
        .with_error_code(6)
        .with_high_watermark(-1)
        .with_aborted_transactions(None)
        .with_preferred_read_replica(BrokerId(if version >= 11 { 3 } else { -1 }))
        .with_current_leader(
            theirs::LeaderIdAndEpoch::default().with_leader_id(BrokerId(2)).with_leader_epoch(9),
        )
        .with_diverging_epoch(theirs::EpochEndOffset::default().with_epoch(8).with_end_offset(25));
    let (_, name, id) = topic(version, "orders");
    let topic = theirs::FetchableTopicResponse::default()
        .with_topic(name)
        .with_topic_id(id)
        .with_partitions(vec![full.clone(), redirected, full]);
    let endpoint = theirs::NodeEndpoint::default()
        .with_node_id(BrokerId(2))
        .with_host("two".into())
        .with_port(40_000)
        .with_rack(Some("east".into()));
    FetchResponse::default()
        .with_throttle_time_ms(5)
        .with_error_code(70)
        .with_session_id(if version >= 7 { 99 } else { 0 })
        .with_responses(vec![topic])
        .with_node_endpoints(vec![endpoint])
}

fn pieces(sizes: &[usize]) -> Vec<Bytes> {
    (1..).zip(sizes).map(|(fill, &size)| vec![fill; size].into()).collect()
}

#[test]
fn every_version_has_kafka_protocols_bytes() {
    assert_eq!(VERSIONS, FetchResponse::VERSIONS.min..=FetchResponse::VERSIONS.max);
    for version in VERSIONS {
        for sizes in [&[][..], &[0, 100], &[20_000], &[5, 2000, 3000, 7, 4000]] {
            let (records, header) = (pieces(sizes), header(ApiKey::Fetch, version));
            let mut expected = BytesMut::new();
            encode_response(&mut expected, header, &their_reply(version, &records)).unwrap();
            let slices = our_reply(version, &records).encode(header);
            assert!(slices.concat() == expected, "v{version}, {sizes:?}");
            assert!(slices.iter().all(|slice| !slice.is_empty()));
        }
    }
}

/// `kafka-protocol`'s encoder copies them all.
#[test]
fn large_records_are_shared_and_small_ones_joined() {
    let encode = |records: &[Bytes]| our_reply(17, records).encode(header(ApiKey::Fetch, 17));
    assert_eq!(encode(&pieces(&[100, 200, MIN_SHARED_SIZE - 1])).len(), 1);
    let large = pieces(&[MIN_SHARED_SIZE]);
    let slices = encode(&large);
    assert_eq!((slices.len(), slices[1].as_ptr()), (5, large[0].as_ptr()));
}
