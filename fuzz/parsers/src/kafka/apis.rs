//! The APIs, and what must hold when a message of any of them is decoded.
//!
//! What the guard accepts must be what the bare decoder makes of the same bytes, and must be
//! accepted again once encoded. Messages are compared as bytes, since one may hold a NaN.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::*;
use skidway_protocol::{
    ApiRequest, Decodable, HeaderVersion, LENGTH_SIZE, Request, decode_response, encode_request,
    encode_response,
};

use super::sample::Sampler;

/// Frames are without their lengths.
pub(super) struct Api {
    pub(super) key: i16,
    pub(super) versions: RangeInclusive<i16>,
    pub(super) sample_request: fn(Sampler, i16) -> Option<Bytes>,
    pub(super) sample_reply: fn(Sampler, i16) -> Option<Bytes>,
    pub(super) check_request: fn(&Request) -> bool,
    pub(super) check_reply: fn(Bytes, i16) -> bool,
}

macro_rules! apis {
    ($($request:ty)*) => { &[$(Api::of::<$request>()),*] };
}

pub(super) const APIS: &[Api] = apis! {
    AddOffsetsToTxnRequest AddPartitionsToTxnRequest AddRaftVoterRequest AlterClientQuotasRequest
    AlterConfigsRequest AlterPartitionReassignmentsRequest
    AlterReplicaLogDirsRequest AlterUserScramCredentialsRequest
    ApiVersionsRequest ConsumerGroupDescribeRequest ConsumerGroupHeartbeatRequest CreateAclsRequest
    CreatePartitionsRequest CreateTopicsRequest DeleteAclsRequest DeleteGroupsRequest
    DeleteRecordsRequest DeleteTopicsRequest DescribeAclsRequest DescribeClientQuotasRequest
    DescribeClusterRequest DescribeConfigsRequest DescribeGroupsRequest DescribeLogDirsRequest
    DescribeProducersRequest DescribeQuorumRequest DescribeTopicPartitionsRequest
    DescribeTransactionsRequest DescribeUserScramCredentialsRequest ElectLeadersRequest
    EndTxnRequest FetchRequest FindCoordinatorRequest HeartbeatRequest
    IncrementalAlterConfigsRequest InitProducerIdRequest JoinGroupRequest LeaveGroupRequest
    ListGroupsRequest ListOffsetsRequest ListPartitionReassignmentsRequest ListTransactionsRequest
    MetadataRequest OffsetCommitRequest OffsetDeleteRequest OffsetFetchRequest
    OffsetForLeaderEpochRequest ProduceRequest RemoveRaftVoterRequest SaslAuthenticateRequest
    SaslHandshakeRequest SyncGroupRequest TxnOffsetCommitRequest UnregisterBrokerRequest
    UpdateFeaturesRequest WriteTxnMarkersRequest
};

impl Api {
    const fn of<R: ApiRequest>() -> Self {
        Self {
            key: R::KEY,
            versions: R::VERSIONS.min..=R::VERSIONS.max,
            sample_request: |mut sampler, version| {
                request_frame(version, &R::decode(&mut sampler, version).ok()?)
            },
            sample_reply: |mut sampler, version| {
                reply_frame::<R>(version, &Decodable::decode(&mut sampler, version).ok()?)
            },
            check_request: check_request::<R>,
            check_reply: check_reply::<R>,
        }
    }

    pub(super) fn find(key: i16) -> Option<&'static Self> {
        APIS.iter().find(|api| api.key == key)
    }
}

pub(super) fn request_frame<R: ApiRequest>(version: i16, request: &R) -> Option<Bytes> {
    let mut out = BytesMut::new();
    encode_request(&mut out, version, 1, Some("c"), request).ok()?;
    Some(out.freeze().slice(LENGTH_SIZE..))
}

fn reply_frame<R: ApiRequest>(version: i16, reply: &R::Response) -> Option<Bytes> {
    let request = skidway_protocol::RequestHeader {
        api: R::KEY.try_into().unwrap(),
        version,
        correlation_id: 1,
    };
    let mut out = BytesMut::new();
    encode_response(&mut out, request, reply).ok()?;
    Some(out.freeze().slice(LENGTH_SIZE..))
}

fn check_request<R: ApiRequest>(request: &Request) -> bool {
    let version = request.header().version;
    let Ok(guarded) = request.decode::<R>() else {
        return false;
    };
    let (encoded, mut frame) = (request_frame(version, &guarded), request.frame().clone());
    // Our decoder accepts more client ids than the generated one.
    if RequestHeader::decode(&mut frame, R::header_version(version)).is_ok() {
        let bare = R::decode(&mut frame, version).unwrap();
        assert_eq!(request_frame(version, &bare), encoded);
    }
    if let Some(frame) = encoded.clone() {
        let again: R = Request::parse(frame).unwrap().decode().unwrap();
        assert_eq!(request_frame(version, &again), encoded);
    }
    true
}

fn check_reply<R: ApiRequest>(mut frame: Bytes, version: i16) -> bool {
    let Ok((_, guarded)) = decode_response(frame.clone(), version) else {
        return false;
    };
    let encoded = reply_frame::<R>(version, &guarded);
    ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
    let bare = Decodable::decode(&mut frame, version).unwrap();
    assert_eq!(reply_frame::<R>(version, &bare), encoded);
    if let Some(frame) = encoded.clone() {
        let (_, again) = decode_response(frame, version).unwrap();
        assert_eq!(reply_frame::<R>(version, &again), encoded);
    }
    true
}
