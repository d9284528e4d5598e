//! An input is a request without its length. It is also tried as a stream of frames.

use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::ProduceRequest;
use skidway_protocol::produce::Produce;
use skidway_protocol::{ApiKey, LENGTH_SIZE, Request, TopicRef, Uuid, request_size, split_request};

use super::apis::{APIS, Api};
use super::sample::Sampler;

const MAX_SIZE: usize = 1 << 20;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let (topic, choice) = (Uuid::from_u128(1), 1);
    let samples = |api: &'static Api| {
        let sample = move |version| (api.sample_request)(Sampler { topic, choice }, version);
        api.versions.clone().filter_map(sample).map(Vec::from)
    };
    APIS.iter().flat_map(samples).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    check_framing(input);
    let Ok(request) = Request::parse(Bytes::copy_from_slice(input)) else {
        return false;
    };
    request.client_id();
    let key = request.header().api;
    if key == ApiKey::Produce {
        check_produce(&request);
    }
    Api::find(key as i16).is_some_and(|api| (api.check_request)(&request))
}

fn check_framing(mut stream: &[u8]) {
    let mut buffer = BytesMut::from(stream);
    while let Ok(Some(frame)) = split_request(&mut buffer, MAX_SIZE) {
        let size = request_size(&stream[..6], MAX_SIZE).unwrap().unwrap();
        assert_eq!(frame, stream.split_off(..size).unwrap()[LENGTH_SIZE..]);
    }
    assert_eq!(buffer, stream);
}

/// The reader that is written by hand agrees with the generated one.
fn check_produce(request: &Request) {
    let (ours, Ok(theirs)) = (Produce::read(request), request.decode::<ProduceRequest>()) else {
        return;
    };
    let ours = ours.unwrap();
    assert_eq!((ours.acks, ours.timeout_ms), (theirs.acks, theirs.timeout_ms));
    assert_eq!(ours.transactional_id, theirs.transactional_id.map(|it| it.0));
    assert_eq!(ours.topics.len(), theirs.topic_data.len());
    let mut partitions = ours.partitions.into_iter();
    for (ours, theirs) in ours.topics.into_iter().zip(theirs.topic_data) {
        match ours.topic {
            TopicRef::Name(name) => assert_eq!(name, theirs.name.0),
            TopicRef::Id(id) => assert_eq!(id, theirs.topic_id),
        }
        let ours = partitions.by_ref().take(ours.partitions);
        let theirs = theirs.partition_data.into_iter();
        let theirs = theirs.map(|it| (it.index, it.records.unwrap_or_default()));
        assert!(ours.map(|it| (it.index, it.records)).eq(theirs));
    }
}
