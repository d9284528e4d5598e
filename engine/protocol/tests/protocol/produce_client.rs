use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{ProduceRequest, ProduceResponse, produce_response as theirs};
use skidway_protocol::produce::client::*;
use skidway_protocol::*;

use crate::{frame_of, header, mutate};

#[test]
fn requests_are_written_as_the_reference_writes_them() {
    let batch: &'static [u8] = &[7; 200];
    for version in VERSIONS {
        let topic = |name: &'static str| {
            let partition = PartitionProduceData::default().with_records(Some(batch.into()));
            TopicProduceData::default()
                .with_name(StrBytes::from(name).into())
                .with_partition_data([0, 3].map(|it| partition.clone().with_index(it)).into())
        };
        let expected = ProduceRequest::default()
            .with_transactional_id(Some(StrBytes::from("payments").into()))
            .with_acks(-1)
            .with_timeout_ms(900)
            .with_topic_data(vec![topic("a"), topic("orders")]);
        let envelope = Envelope {
            version,
            correlation_id: 77,
            client_id: "test",
            transactional_id: Some("payments"),
            acks: -1,
            timeout_ms: 900,
        };
        let topics = ["a", "orders"].map(|name| (name, [(0, batch), (3, batch)].into_iter()));
        let mut stream = BytesMut::new();
        envelope.encode(&mut stream, topics.into_iter());
        let frame = split_request(&mut stream, usize::MAX).unwrap();
        assert_eq!(frame, Some(frame_of(version, &expected)), "v{version}");
    }
}

fn reply(version: i16) -> Bytes {
    let stored = theirs::PartitionProduceResponse::default().with_base_offset(40);
    let mut refused = stored.clone().with_index(1).with_error_code(87);
    if version >= 8 {
        refused.error_message = Some("no key".into());
        refused.record_errors = vec![Default::default(); 2];
    }
    if version >= 10 {
        refused.current_leader.leader_epoch = 4;
    }
    let topic = theirs::TopicProduceResponse::default()
        .with_name(StrBytes::from("orders").into())
        .with_partition_responses(vec![refused, stored]);
    let response = ProduceResponse::default().with_responses(vec![topic]);
    let mut stream = BytesMut::new();
    encode_response(&mut stream, header(ApiKey::Produce, version), &response).unwrap();
    split_response(&mut stream, usize::MAX).unwrap().unwrap()
}

#[test]
fn replies_are_read_at_every_version() {
    for version in VERSIONS {
        let mut seen = Vec::new();
        let read = read_reply(&reply(version), version, |topic, it| {
            assert_eq!(topic, b"orders");
            let message = it.detail.and_then(|detail| detail.message);
            seen.push((it.index, it.error_code, it.base_offset, message));
        });
        read.unwrap();
        let message = (version >= 8).then(|| "no key".to_owned());
        assert_eq!(seen, [(1, 87, 40, message), (0, 0, 40, None)]);
    }
}

#[test]
fn damaged_replies_cost_no_more_than_their_size() {
    for version in VERSIONS {
        let frame = reply(version);
        for end in 0..frame.len() {
            assert!(read_reply(&frame[..end], version, |_, _| {}).is_err());
        }
        for seed in 0..500 {
            let mut visits = 0;
            let _ = read_reply(&mutate(&frame, seed), version, |_, _| visits += 1);
            assert!(visits < frame.len() / 16, "v{version}, seed {seed}");
        }
    }
}
