//! The differences from Kafka that are meant. `docs/reference/compatibility.md` gives the reason for each.

use wildmatch::WildMatch;

/// A row of the table in the docs, and patterns for the lines of the report that it explains.
const DIFFERENCES: &[(&str, &[&str])] = &[
    (
        "APIs and versions",
        &[
            "api-versions: all.api_keys[*]: Kafka *, Skidway absent",
            "api-versions: all.api_keys[2].max_version: Kafka 11, Skidway 10",
            "api-versions: all.api_keys[8].max_version: Kafka 10, Skidway 9",
            "api-versions: all.api_keys[9].max_version: Kafka 10, Skidway 9",
            "api-versions: all.api_keys[18].max_version: Kafka 5, Skidway 4",
            "api-versions: all.api_keys[27].max_version: Kafka 2, Skidway 1",
            "api-versions: all.api_keys[28].max_version: Kafka 6, Skidway 5",
            "api-versions: all.api_keys[35].max_version: Kafka 5, Skidway 4",
            "api-versions: all.api_keys[42].max_version: Kafka 3, Skidway 2",
            "api-versions: all.api_keys[80].max_version: Kafka 1, Skidway 0",
        ],
    ),
    (
        "Feature flags",
        &[
            "api-versions: all.*_features[*]: Kafka *, Skidway absent",
            "api-versions: all.supported_features[*].min_version: Kafka 0, *",
            "api-versions: all.*_features[skidway.version]: Kafka absent, *",
            // Version 3 cannot list a feature whose levels start at 0.
            "api-versions: all.supported_features[group.version]: Kafka absent, *",
            "api-versions: all.supported_features[transaction.version]: Kafka absent, *",
        ],
    ),
    (
        "Releases in DescribeQuorum",
        &["describe-quorum: *.unknown_tagged_fields.15107: Kafka absent, *"],
    ),
    (
        "A request that makes Kafka throw",
        &[
            "produce: false *.error_code: Kafka -1, Skidway 87",
            "produce: an unknown codec.*.error_code: Kafka -1, Skidway 76",
            "metadata: no name or id.topics[].error_code: Kafka -1, Skidway 42",
            "metadata: no name or id.error_code: Kafka -1, Skidway 0",
            "incremental-configs: an unknown operation.*.error_code: Kafka -1, Skidway 42",
        ],
    ),
    (
        "Wrong offset deltas in a batch",
        &[
            "produce: a wrong offset delta.*.error_code: Kafka 0, Skidway 87",
            "produce: a wrong offset delta.*.base_offset: Kafka 0, Skidway -1",
            "produce: a wrong offset delta.*.record_errors[0]: Kafka absent, *",
            "produce: a wrong offset delta, stored: *, Skidway b\"\"",
        ],
    ),
    (
        "Stray bytes after a batch",
        &[
            "produce: a byte after the batch.*.error_code: Kafka 0, Skidway 87",
            "produce: a byte after the batch.*.base_offset: Kafka 0, Skidway -1",
            "produce: a byte after the batch, stored: *, Skidway b\"\"",
        ],
    ),
    (
        "A partition twice in one Produce",
        &["produce: a partition twice.*[1]+: Kafka absent, Skidway {* error_code=0 *"],
    ),
    (
        "The shape of a reply",
        &[
            "produce: no partitions.responses[*]: Kafka absent, *",
            "list-offsets: a partition twice.*[0]+: Kafka absent, Skidway {error_code=42 *",
            "txn-describe: a name twice.transaction_states[empty]+: *, Skidway absent",
        ],
    ),
    (
        "Fields beside an error",
        &[
            "produce: *.log_start_offset: Kafka -1, Skidway 0",
            "txn-produce: *.log_start_offset: Kafka -1, Skidway 0",
            "produce: too large a record when inflated.*.record_errors[0]: Kafka absent, *",
            "fetch: an unknown topic.*.aborted_transactions: Kafka {}, Skidway None",
            "fetch: several partitions.*[-1].aborted_transactions: Kafka {}, Skidway None",
            "fetch: several partitions.*[9].aborted_transactions: Kafka {}, Skidway None",
            "fetch-sessions: *[7].aborted_transactions: Kafka {}, Skidway None",
            "secure-refusals: *, Fetch v*.aborted_transactions: Kafka {}, Skidway None",
        ],
    ),
    (
        "Metadata that creates a topic",
        &[
            "metadata: creating a topic.topics[*].error_code: Kafka 3, Skidway 0",
            "metadata: creating a topic.topics[*].partitions[0]: Kafka absent, *",
            "metadata: creating a topic.topics[*].topic_id: *",
        ],
    ),
    (
        "Metadata for a name whose creation was refused",
        &["create-topics: a refused name is auto-created: Kafka true, Skidway false"],
    ),
    ("Topic configs of Kafka 3 and older", &["create-topics: message.format.version=2.8.*"]),
    (
        "A Fetch past the end of a follower",
        &[
            "cluster-fetch: past the end from a follower.*.error_code: Kafka 1, Skidway 6",
            "cluster-fetch: past the end from a follower.*.current_leader.*",
            "cluster-fetch: past the end from a follower.node_endpoints[1]: Kafka absent, *",
        ],
    ),
    (
        "Fetch sessions",
        &[
            "fetch-sessions: a wrong epoch on another connection.error_code: Kafka 71, Skidway 70",
            "fetch-sessions: opening with no partitions.session_id: Kafka <a session>, Skidway 0",
        ],
    ),
    ("Aborted transactions in a Fetch", &["txn-fetch: one batch from *.aborted_transactions[]*"]),
    (
        "A static member that returns with other topics, in the classic protocol",
        &["join-group: another subscription rebalances: Kafka false, Skidway true"],
    ),
    (
        "InitProducerId with a wrong epoch, over an open transaction",
        &[
            "txn-init: a bump when Ongoing(*), as the * epoch.error_code: Kafka 51, Skidway 47",
            "txn-init: a bump when Ongoing(*), as the * epoch.error_code: Kafka 51, Skidway 90",
            "txn-init: a bump when Ongoing(*), as the * epoch, *, Skidway absent",
            "txn-init: a bump when InItsSecond, as the * epoch.error_code: Kafka 51, Skidway 90",
            "txn-init: a bump when InItsSecond, as the * epoch, *, Skidway absent",
        ],
    ),
    (
        "InitProducerId repeated for a forgotten id",
        &[
            "txn-init: a bump when Unknown, *, again.error_code: Kafka 90, Skidway 0",
            "txn-init: a bump when Unknown, *, again.producer_*: Kafka -1, *",
        ],
    ),
    (
        "EndTxn 5 from a fenced producer",
        &[
            "txn-end: * when *ed(Old), as the last epoch.error_code: *, Skidway 90",
            "txn-end: * when *ed(Old), as the last epoch.producer_*, Skidway -1",
        ],
    ),
    (
        "TxnOffsetCommit with an empty transactional id",
        &["txn-offset-commit: no name.*.error_code: Kafka 0, Skidway 42"],
    ),
    (
        "SCRAM's first message for a user who does not exist",
        &["secure-authenticate: an unknown user.*"],
    ),
    (
        "A user's two SCRAM mechanisms in one request",
        &[
            "secure-credentials: both mechanisms at once.*.error_code: Kafka 92, Skidway 0",
            "secure-credentials: both mechanisms at once.*.error_message: Kafka <text>, *",
        ],
    ),
    (
        "A denial whose principal is not `User:NAME`, or whose host is no IP address",
        &["secure-acls: a denial of nobody.*.error_code: Kafka 0, Skidway 42"],
    ),
    ("A quota for a host name", &["client-quotas: a host name.entries[].error_*"]),
    (
        "Settings and their defaults",
        &[
            "describe-configs: *[write.caching]: Kafka absent, *",
            "describe-configs: *[flush.ms].value: *, Skidway \"1000\"",
            "describe-configs: *[min.insync.replicas].config_source: Kafka 3, Skidway 5",
        ],
    ),
    (
        "Listeners, and settings for TLS and SASL",
        &["describe-configs: *[ssl.keystore.password].read_only: Kafka false, Skidway true"],
    ),
    (
        "Where a default is listed",
        &[
            "*.synonyms[*: Kafka absent, Skidway {name=* source=5 *",
            "describe-configs: this broker.*[log.retention.hours].synonyms*",
            "describe-configs: this broker.*[log.retention.ms].value: Kafka None, Skidway \"604800000\"",
        ],
    ),
];

/// The patterns for all lines of the report that are explained.
pub(crate) fn patterns() -> Vec<WildMatch> {
    DIFFERENCES.iter().flat_map(|(_, patterns)| *patterns).map(|it| WildMatch::new(it)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_docs_list_exactly_these_differences() {
        let docs = include_str!("../../../../../docs/reference/compatibility.md");
        let (_, section) = docs.split_once("## Deliberate differences").unwrap();
        let section = section.lines().take_while(|line| !line.starts_with('#'));
        let rows = section.filter_map(|line| Some(line.strip_prefix("| ")?.split_once(" |")?.0));
        let names: Vec<_> = super::DIFFERENCES.iter().map(|(name, _)| *name).collect();
        assert_eq!(rows.skip(1).collect::<Vec<_>>(), names);
    }
}
