use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{
    BrokerId, ProduceRequest, ProduceResponse, produce_response as theirs,
};
use skidway_protocol::produce::*;
use skidway_protocol::*;

use crate::{endpoint, frame_of, header, mutate, topic};

fn sample(version: i16) -> (ProduceRequest, Produce) {
    let mut request = ProduceRequest::default()
        .with_transactional_id(Some(StrBytes::from("payments").into()))
        .with_acks(-1)
        .with_timeout_ms(30_000);
    let mut expected = Produce {
        transactional_id: Some("payments".into()),
        acks: -1,
        timeout_ms: 30_000,
        topics: Default::default(),
        partitions: Default::default(),
    };
    for (name, partitions) in [("orders", 3), ("none", 0), ("one", 1)] {
        let (topic, name, id) = topic(version, name);
        let mut data = TopicProduceData::default().with_name(name).with_topic_id(id);
        for index in 0..partitions {
            let records = (index > 0).then(|| Bytes::from(vec![7; 70 * index as usize]));
            let partition =
                PartitionProduceData::default().with_index(index).with_records(records.clone());
            data.partition_data.push(partition.with_unknown_tagged_field(200, "tag".into()));
            expected.partitions.push(Partition { index, records: records.unwrap_or_default() });
        }
        request.topic_data.push(data);
        expected.topics.push(Topic { topic, partitions: partitions as usize });
    }
    (request, expected)
}

fn read(frame: Bytes) -> Result<Produce, DecodeError> {
    Produce::read(&Request::parse(frame)?)
}

#[test]
fn every_version_is_read_without_copying_records() {
    assert_eq!(VERSIONS, ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max);
    for version in VERSIONS {
        let (request, expected) = sample(version);
        let frame = frame_of(version, &request);
        let produce = read(frame.clone()).unwrap();
        assert_eq!(produce, expected, "v{version}");
        assert!(frame.as_ptr_range().contains(&produce.partitions[1].records.as_ptr()));
    }
}

#[test]
fn a_damaged_request_is_refused_or_read_as_kafka_protocol_reads_it() {
    for version in VERSIONS {
        let frame = frame_of(version, &sample(version).0);
        assert!((0..frame.len()).all(|size| read(frame.slice(..size)).is_err()));
        for seed in 0..500 {
            let Ok(request) = Request::parse(mutate(&frame, seed)) else {
                continue;
            };
            let ours = Produce::read(&request);
            if let Ok(theirs) = request.decode::<ProduceRequest>() {
                let partitions = theirs.topic_data.into_iter().flat_map(|it| it.partition_data);
                let partitions = partitions.map(|it| Partition {
                    index: it.index,
                    records: it.records.unwrap_or_default(),
                });
                assert!(partitions.eq(ours.unwrap().partitions), "v{version}, seed {seed}");
            }
        }
    }
}

#[test]
fn a_request_may_not_list_endless_partitions() {
    let topic =
        TopicProduceData::default().with_partition_data(vec![Default::default(); MAX_ENTRIES / 2]);
    let request = ProduceRequest::default().with_topic_data(vec![topic; 2]);
    assert_eq!(read(frame_of(9, &request)).err(), Some(DecodeError::TooManyFields));
}

fn their_reply(version: i16) -> ProduceResponse {
    let stored = theirs::PartitionProduceResponse::default()
        .with_base_offset(10)
        .with_log_append_time_ms(11)
        .with_log_start_offset(12);
    let blamed = theirs::BatchIndexAndErrorMessage::default()
        .with_batch_index(4)
        .with_batch_index_error_message(Some("no key".into()));
    let leader =
        theirs::LeaderIdAndEpoch::default().with_leader_id(BrokerId(2)).with_leader_epoch(9);
    let refused = theirs::PartitionProduceResponse::default()
        .with_index(1)
        .with_error_code(87)
        .with_base_offset(-1)
        .with_error_message(Some("bad".into()))
        .with_record_errors(vec![blamed])
        .with_current_leader(leader);
    let topics = [("a", stored), ("bb", refused)].map(|(name, partition)| {
        let (_, name, id) = topic(version, name);
        theirs::TopicProduceResponse::default()
            .with_name(name)
            .with_topic_id(id)
            .with_partition_responses(vec![partition])
    });
    let endpoint = theirs::NodeEndpoint::default()
        .with_node_id(BrokerId(2))
        .with_host("two".into())
        .with_port(40_000)
        .with_rack(Some("east".into()));
    ProduceResponse::default()
        .with_responses(topics.into())
        .with_throttle_time_ms(5)
        .with_node_endpoints(vec![endpoint])
}

#[test]
fn every_version_of_a_reply_has_kafka_protocols_bytes() {
    let stored = PartitionReply {
        base_offset: 10,
        log_append_time: 11,
        log_start_offset: 12,
        ..PartitionReply::error(0, 0)
    };
    let detail = ErrorDetail {
        message: Some("bad".into()),
        records: vec![(4, "no key".into())],
        current_leader: Some(CurrentLeader { id: 2, epoch: 9 }),
    };
    let partitions =
        &[stored, PartitionReply { detail: Some(detail.into()), ..PartitionReply::error(1, 87) }];
    for version in VERSIONS {
        let topics =
            &["a", "bb"].map(|name| Topic { topic: topic(version, name).0, partitions: 1 });
        let reply = Reply { topics, partitions, endpoints: &[endpoint()], throttle_ms: 5 };
        let header = header(ApiKey::Produce, version);
        let (mut ours, mut expected) = (BytesMut::from("earlier"), BytesMut::from("earlier"));
        reply.encode(&mut ours, header);
        encode_response(&mut expected, header, &their_reply(version)).unwrap();
        assert_eq!(ours, expected, "v{version}");
    }
}
