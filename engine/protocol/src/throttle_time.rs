//! The field in which a reply tells a client that is over a quota how long to wait.

use crate::messages;

/// A reply. Versions that lack the field are encoded without it, whatever it holds.
pub trait ThrottleTime {
    /// Its `throttle_time_ms`, if any version has that.
    fn throttle_time_ms(&mut self) -> Option<&mut i32> {
        None
    }
}

macro_rules! with_field {
    ($($response:ident)*) => {$(
        impl ThrottleTime for messages::$response {
            fn throttle_time_ms(&mut self) -> Option<&mut i32> {
                Some(&mut self.throttle_time_ms)
            }
        }
    )*};
}

with_field! {
    AddOffsetsToTxnResponse AddPartitionsToTxnResponse AddRaftVoterResponse
    AlterClientQuotasResponse AlterConfigsResponse AlterPartitionReassignmentsResponse
    AlterReplicaLogDirsResponse AlterUserScramCredentialsResponse ApiVersionsResponse
    ConsumerGroupDescribeResponse ConsumerGroupHeartbeatResponse CreateAclsResponse
    CreatePartitionsResponse CreateTopicsResponse DeleteAclsResponse DeleteGroupsResponse
    DeleteRecordsResponse DeleteTopicsResponse DescribeAclsResponse DescribeClientQuotasResponse
    DescribeClusterResponse DescribeConfigsResponse DescribeGroupsResponse DescribeLogDirsResponse
    DescribeProducersResponse DescribeTopicPartitionsResponse DescribeTransactionsResponse
    DescribeUserScramCredentialsResponse ElectLeadersResponse EndTxnResponse FindCoordinatorResponse
    HeartbeatResponse IncrementalAlterConfigsResponse InitProducerIdResponse JoinGroupResponse
    LeaveGroupResponse ListConfigResourcesResponse ListGroupsResponse ListOffsetsResponse
    ListPartitionReassignmentsResponse ListTransactionsResponse MetadataResponse
    OffsetCommitResponse OffsetDeleteResponse OffsetFetchResponse OffsetForLeaderEpochResponse
    RemoveRaftVoterResponse SyncGroupResponse TxnOffsetCommitResponse UnregisterBrokerResponse
    UpdateFeaturesResponse
}

impl ThrottleTime for messages::DescribeQuorumResponse {}
impl ThrottleTime for messages::SaslAuthenticateResponse {}
impl ThrottleTime for messages::SaslHandshakeResponse {}
impl ThrottleTime for messages::WriteTxnMarkersResponse {}
