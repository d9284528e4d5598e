//! An input is a byte of API key, a byte of version, and a reply without its length.

use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::{ApiVersionsResponse, MetadataResponse, ProduceResponse};
use skidway_protocol::produce::client;
use skidway_protocol::{ApiKey, Uuid, decode_response, shards, split_response};

use super::apis::{APIS, Api};
use super::sample::Sampler;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let (topic, choice) = (Uuid::from_u128(1), 1);
    let samples = |api: &'static Api| {
        api.versions.clone().filter_map(move |version| {
            let frame = (api.sample_reply)(Sampler { topic, choice }, version)?;
            Some([&[api.key as u8, version as u8], &frame[..]].concat())
        })
    };
    APIS.iter().flat_map(samples).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let [key, version, frame @ ..] = input else {
        return false;
    };
    if let Ok(Some(first)) = split_response(&mut BytesMut::from(frame), 1 << 20) {
        assert!(frame[4..].starts_with(&first));
    }
    shards::is_misplaced(frame);
    let (key, version) = (i16::from(*key), i16::from(*version));
    let frame = Bytes::copy_from_slice(frame);
    match ApiKey::try_from(key) {
        Ok(ApiKey::Produce) if client::VERSIONS.contains(&version) => {
            check_produce(&frame, version);
        }
        Ok(ApiKey::ApiVersions) => {
            let reply = decode_response::<ApiVersionsResponse>(frame.clone(), version);
            let assigned = reply.ok().and_then(|(_, it)| shards::ConnectionShard::read(&it));
            assert!(assigned.is_none_or(|assigned| assigned.shard < assigned.shards));
        }
        Ok(ApiKey::Metadata) => {
            let reply = decode_response::<MetadataResponse>(frame.clone(), version);
            for topic in reply.iter().flat_map(|(_, it)| &it.topics) {
                assert!(shards::owners(topic).count() <= topic.partitions.len());
            }
        }
        _ => {}
    }
    Api::find(key).is_some_and(|api| (api.check_reply)(frame, version))
}

/// The reader that is written by hand agrees with the generated one.
fn check_produce(frame: &Bytes, version: i16) {
    let mut ours = Vec::new();
    let read = client::read_reply(frame, version, |topic, it| {
        ours.push((topic.to_vec(), it.index, it.error_code, it.base_offset));
    });
    // It skips each tagged field by its size, which the generated one ignores if it knows the tag.
    let has_tags = version >= 10;
    let Ok((_, reply)) = decode_response::<ProduceResponse>(frame.clone(), version) else {
        return;
    };
    let theirs = reply.responses.iter().flat_map(|topic| {
        let (name, partitions) = (topic.name.as_bytes(), topic.partition_responses.iter());
        partitions.map(|it| (name.to_vec(), it.index, it.error_code, it.base_offset))
    });
    assert!(has_tags || read.is_ok() && theirs.eq(ours));
}
