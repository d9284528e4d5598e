//! An input is requests without their lengths, which a new broker gets one after another.

use bytes::Bytes;
use skidway_protocol::messages::MetadataRequest;
use skidway_protocol::produce::Produce;
use skidway_protocol::{ApiKey, Request, ResponseError};

use super::apis::{APIS, Api};
use super::conversations::CONVERSATIONS;
use super::sample::Sampler;
use super::session::Session;
use crate::{parts, seal};

const MAX_REQUESTS: usize = 64;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let topic = Session::start().topic;
    // Starting the broker is most of the work, so each seed has samples of several APIs.
    let samples = APIS.chunks(3).map(|apis| {
        parts::join(apis.iter().flat_map(|api| {
            let (oldest, newest) = (*api.versions.start(), *api.versions.end());
            let kinds = [(1, oldest), (2, (oldest + newest) / 2), (2, newest)].into_iter();
            kinds.filter_map(|(choice, it)| (api.sample_request)(Sampler { topic, choice }, it))
        }))
    });
    let conversations = CONVERSATIONS.map(|converse| {
        let mut session = Session::start();
        converse(&mut session);
        parts::join(&session.sent)
    });
    samples.chain(conversations).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let (mut session, mut answered) = (Session::start(), false);
    for frame in parts::split(input).take(MAX_REQUESTS).map(sealed) {
        if let Some(reply) = session.send(frame.clone()) {
            check_reply(&Request::parse(frame).unwrap(), reply);
            answered = true;
        }
    }
    session.ask(12, &MetadataRequest::default(), |it| it.error_code);
    assert_eq!(session.machine.halted(), None);
    answered
}

fn sealed(frame: &[u8]) -> Bytes {
    let (mut sealed, frame) = (frame.to_vec(), Bytes::copy_from_slice(frame));
    if let Ok(request) = Request::parse(frame.clone())
        && request.header().api == ApiKey::Produce
        && let Ok(produce) = Produce::read(&request)
    {
        let batches = produce.partitions.into_iter().map(|it| it.records);
        for batch in batches.filter(|batch| !batch.is_empty()) {
            let start = batch.as_ptr().addr() - frame.as_ptr().addr();
            seal::batch(&mut sealed[start..][..batch.len()]);
        }
    }
    sealed.into()
}

fn check_reply(request: &Request, reply: Bytes) {
    let header = request.header();
    assert_eq!(reply[..4], header.correlation_id.to_be_bytes());
    let unsupported = ResponseError::UnsupportedVersion.code().to_be_bytes();
    let version = match header.api {
        ApiKey::ApiVersions if reply[4..6] == unsupported => 0,
        _ => header.version,
    };
    let api = Api::find(header.api as i16).filter(|api| api.versions.contains(&version));
    let is_sound = api.is_none_or(|api| (api.check_reply)(reply, version));
    assert!(is_sound, "the reply to {header:?} does not decode");
}
