//! Where each response keeps its error codes, so that they can be counted.

use skidway_protocol::messages;

/// Only a response that has this can be sent. For a new API, add a line below.
pub(crate) trait ErrorCodes {
    /// Gives `visit` every error code in it, 0 included.
    fn visit_error_codes(&self, visit: &mut impl FnMut(i16));
}

/// A field is an error code, or a list followed by the fields of its items in brackets.
macro_rules! error_codes {
    ($($response:ident $fields:tt)*) => {$(
        impl ErrorCodes for messages::$response {
            fn visit_error_codes(&self, visit: &mut impl FnMut(i16)) {
                error_codes!(@visit visit, self, $fields);
            }
        }
    )*};
    (@visit $visit:ident, $parent:expr, [$($field:ident $([$($inner:tt)*])?),*]) => {
        $(error_codes!(@field $visit, $parent.$field $(, [$($inner)*])?);)*
    };
    (@field $visit:ident, $code:expr) => {
        $visit($code)
    };
    (@field $visit:ident, $list:expr, $fields:tt) => {
        for item in &$list {
            error_codes!(@visit $visit, item, $fields);
        }
    };
}

error_codes! {
    AddOffsetsToTxnResponse [error_code]
    AddPartitionsToTxnResponse [
        error_code,
        results_by_transaction[topic_results[results_by_partition[partition_error_code]]],
        results_by_topic_v3_and_below[results_by_partition[partition_error_code]]
    ]
    AddRaftVoterResponse [error_code]
    AlterClientQuotasResponse [entries[error_code]]
    AlterConfigsResponse [responses[error_code]]
    AlterPartitionReassignmentsResponse [error_code, responses[partitions[error_code]]]
    AlterReplicaLogDirsResponse [results[partitions[error_code]]]
    AlterUserScramCredentialsResponse [results[error_code]]
    ApiVersionsResponse [error_code]
    ConsumerGroupDescribeResponse [groups[error_code]]
    ConsumerGroupHeartbeatResponse [error_code]
    CreateAclsResponse [results[error_code]]
    CreatePartitionsResponse [results[error_code]]
    CreateTopicsResponse [topics[error_code]]
    DeleteAclsResponse [filter_results[error_code, matching_acls[error_code]]]
    DeleteGroupsResponse [results[error_code]]
    DeleteRecordsResponse [topics[partitions[error_code]]]
    DeleteTopicsResponse [responses[error_code]]
    DescribeAclsResponse [error_code]
    DescribeClientQuotasResponse [error_code]
    DescribeClusterResponse [error_code]
    DescribeConfigsResponse [results[error_code]]
    DescribeGroupsResponse [groups[error_code]]
    DescribeLogDirsResponse [error_code, results[error_code]]
    DescribeProducersResponse [topics[partitions[error_code]]]
    DescribeQuorumResponse [error_code, topics[partitions[error_code]]]
    DescribeTopicPartitionsResponse [topics[error_code, partitions[error_code]]]
    DescribeTransactionsResponse [transaction_states[error_code]]
    DescribeUserScramCredentialsResponse [error_code, results[error_code]]
    ElectLeadersResponse [error_code, replica_election_results[partition_result[error_code]]]
    EndTxnResponse [error_code]
    FindCoordinatorResponse [error_code, coordinators[error_code]]
    HeartbeatResponse [error_code]
    IncrementalAlterConfigsResponse [responses[error_code]]
    InitProducerIdResponse [error_code]
    JoinGroupResponse [error_code]
    LeaveGroupResponse [error_code, members[error_code]]
    ListGroupsResponse [error_code]
    ListOffsetsResponse [topics[partitions[error_code]]]
    ListPartitionReassignmentsResponse [error_code]
    ListTransactionsResponse [error_code]
    MetadataResponse [error_code, topics[error_code, partitions[error_code]]]
    OffsetCommitResponse [topics[partitions[error_code]]]
    OffsetDeleteResponse [error_code, topics[partitions[error_code]]]
    OffsetFetchResponse [
        error_code,
        topics[partitions[error_code]],
        groups[error_code, topics[partitions[error_code]]]
    ]
    OffsetForLeaderEpochResponse [topics[partitions[error_code]]]
    RemoveRaftVoterResponse [error_code]
    SaslAuthenticateResponse [error_code]
    SaslHandshakeResponse [error_code]
    SyncGroupResponse [error_code]
    TxnOffsetCommitResponse [topics[partitions[error_code]]]
    UnregisterBrokerResponse [error_code]
    UpdateFeaturesResponse [error_code, results[error_code]]
    WriteTxnMarkersResponse [markers[topics[partitions[error_code]]]]
}
