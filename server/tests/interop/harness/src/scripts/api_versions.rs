//! ApiVersions, and frames that no API can answer.

use anyhow::Result;
use skidway_protocol::ApiKey;
use skidway_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, MetadataRequest};
use skidway_test_kit::client::encode_request;

use super::setup::text;
use crate::session::Session;

fn request(name: &str) -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text(name))
        .with_client_software_version(text("1.0"))
}

fn mask_epoch(s: &mut Session, reply: &mut ApiVersionsResponse) {
    if reply.finalized_features_epoch >= 0 {
        s.alias("finalized_features_epoch", reply.finalized_features_epoch, "an epoch");
    }
}

/// The first step compares the whole list, and no other need repeat that.
fn own_entry(_: &mut Session, reply: &mut ApiVersionsResponse) {
    let own = reply.api_keys.iter().filter(|it| it.api_key == ApiKey::ApiVersions as i16);
    let own = own.map(|it| it.clone().with_max_version(it.max_version.min(4)));
    *reply = ApiVersionsResponse::default()
        .with_error_code(reply.error_code)
        .with_api_keys(own.collect());
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    s.ask_and("all", &request("differential"), mask_epoch)?;
    s.ask_and("a bad software name", &request("no spaces!"), own_entry)?;
    s.ask_and("no software name", &request(""), own_entry)?;

    let mut future = encode_request(3, 0, &request("differential"))?;
    future[7] = 99;
    s.ask_raw::<ApiVersionsRequest>("a future version", &future, 0, own_entry)?;
    s.ask_and("after a future version", &request("differential"), own_entry)
}

pub(super) fn bad_frames(s: &mut Session) -> Result<()> {
    let good = encode_request(1, 0, &MetadataRequest::default().with_topics(Some(Vec::new())))?;
    type Edit = fn(&mut Vec<u8>);
    let edits: [(&str, Edit); 8] = [
        ("a negative length", |frame| frame[..4].fill(0xff)),
        ("a length of 2 GiB", |frame| frame[0] = 0x7f),
        ("an empty frame", |frame| *frame = vec![0; 4]),
        ("a frame of two bytes", |frame| *frame = vec![0, 0, 0, 2, 0, 3]),
        ("an unknown API", |frame| frame[4] = 0x10),
        ("an unknown version", |frame| frame[7] = 99),
        ("a false array length", |frame| *frame.iter_mut().nth_back(3).unwrap() = 0x7f),
        ("bytes after the request", |frame| {
            frame.push(0);
            frame[3] += 1;
        }),
    ];
    for (step, edit) in edits {
        let mut frame = good.to_vec();
        edit(&mut frame);
        s.ask_raw::<MetadataRequest>(step, &frame, 1, |_, _| ())?;
    }
    Ok(())
}
