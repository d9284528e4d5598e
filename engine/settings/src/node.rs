//! The catalogue of a node's settings.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skidway_records::NodeId;
use skidway_security::{Mechanism, PrincipalRules, Secret};

use crate::definition::{NO_LIMIT, boolean, int, list, long, password, short, string};
use crate::kafka_values::{
    COMPACTION_IS_ON, NO_TIERED_STORAGE, cleaner_threads, flush_scheduler_interval,
    rebalance_protocols,
};
use crate::layers::{LayerView, Layers, Properties, collect};
use crate::macros::catalogue;
use crate::security::{
    ClientAuth, HttpDetails, TlsVersions, host_names, is_standard_authorizer, principals,
    store_type,
};
use crate::value::{
    FromValue, Value, connection_overrides, is_rack_aware_selector, memory_size, one_of,
    optional_memory_size, which_listed,
};
use crate::{Address, CordonedDirs, Voter};

const COORDINATOR_MEMORY: &str = "a sixth of `memory`, but at most `256MiB`";

catalogue! {
    /// The settings of one node. Create it with [`Settings::from_pairs`]. Do not change its fields,
    /// because [`Settings::with_dynamic`] recomputes them all.
    pub struct Settings { layers: Arc<Layers>, ignored: Vec<String> }
    entries {
        /// The data directories, one for each disk. Flag: `--data-dir`, which may be repeated.
        pub data_dirs: Vec<PathBuf> = string("log.dirs").default("./skidway-data").or(&["log.dir"]);
        /// The address on which the node accepts clients. Flag: `--listen`.
        pub listen: Address = string("listen").default("127.0.0.1:9092");
        /// The address that clients are told to connect to. Flag: `--advertise`.
        pub(crate) advertise: Option<Address> = string("advertise").unset("`listen`");
        /// The address for metrics, health checks and the console. Flag: `--http`.
        pub http: Address = string("http").default("127.0.0.1:9644");
        /// Whether the `http` port uses HTTPS, with the `ssl.*` settings.
        pub(crate) http_has_tls: bool = boolean("http.tls").default("false");
        /// Extra host names by which the `http` port may be asked for topics and groups, as in
        /// `kafka.example.com,*.example.net`.
        pub http_allowed_hosts: Vec<String> as host_names = list("http.allowed.hosts").default("");
        /// Whom the console shows records, configs, group members, clients and events: `auto`
        /// (those whom a listener would let in), `anywhere` (any login, from any machine) or `off`.
        pub http_details: HttpDetails = string("http.details").default("auto");
        /// The format of the node's log messages: `text` or `json`. Flag: `--log-format`.
        pub log_format: LogFormat = string("logging.format").default("text");
        /// The CPUs to run on, as in `0-3,8`. Flag: `--cpus`.
        pub cpus: Option<String> = string("cpus").unset("all available CPUs");
        /// The number of shards: the threads that serve partitions and clients. Flag: `--shards`.
        pub shards: usize = int("shards", 1)
            .at_most(1024)
            .default("1")
            .unset("the number of CPUs, minus one if there are 4 or more");
        /// The memory for the whole node: buffers, groups, transactions and cache. Flag: `--memory`.
        pub memory: usize as memory_size = string("memory")
            .default("256MiB")
            .unset("a quarter of the memory that the process may use");
        /// The I/O back end: `uring`, `portable`, or `auto`, which uses io_uring if it is
        /// available. Flag: `--io`.
        pub io: IoChoice = string("io").default("auto");
        /// The node's id, which must be unique in its cluster. Flag: `--node-id`.
        pub node_id: NodeId = int("node.id", 0).default("1").or(&["broker.id"]);
        /// The node's roles: `broker`, `controller` or both. Flag: `--roles`.
        pub roles: Roles = list("process.roles").default("broker,controller");
        /// The voters of the controller quorum, as `ID@HOST:PORT,...`. Flag: `--voters`.
        pub voters: Vec<Voter> = list("controller.quorum.voters")
            .default("")
            .unset("only this node");
        /// The address on which the node accepts other nodes: its peer port. Flag: `--peer-listen`.
        pub peer_listen: Option<Address> = string("peer.listen")
            .unset("the node's address in `controller.quorum.voters`, if any");
        /// The address that other nodes are told to connect to. Flag: `--peer-advertise`.
        pub(crate) peer_advertise: Option<Address> = string("peer.advertise").unset("`peer.listen`");
        /// The node's rack. A partition's replicas are spread over racks.
        pub rack: Option<String> = string("broker.rack");

        /// A PEM, PKCS #12 or JKS file with the node's certificate chain. It also holds the private
        /// key, unless `ssl.key.location` is set.
        pub(crate) keystore: Option<String> = string("ssl.keystore.location");
        /// The password of a PKCS #12 or JKS key store.
        pub(crate) keystore_password: Option<Secret> = password("ssl.keystore.password");
        /// A PEM file with the private key.
        pub(crate) key: Option<String> = string("ssl.key.location").unset("the key store");
        /// The password of the private key.
        pub(crate) key_password: Option<Secret> =
            password("ssl.key.password").unset("the key store's password");
        /// The certificate chain as PEM text, instead of a file.
        pub(crate) inline_chain: Option<Secret> = password("ssl.keystore.certificate.chain");
        /// The private key as PEM text, instead of a file.
        pub(crate) inline_key: Option<Secret> = password("ssl.keystore.key");
        /// A PEM, PKCS #12 or JKS file with the certificate authorities that sign clients'
        /// certificates.
        pub(crate) truststore: Option<String> = string("ssl.truststore.location");
        /// The password of a PKCS #12 or JKS trust store.
        pub(crate) truststore_password: Option<Secret> = password("ssl.truststore.password");
        /// The certificate authorities as PEM text, instead of a file.
        pub(crate) inline_trusted: Option<Secret> = password("ssl.truststore.certificates");
        /// Whether clients must present a certificate: `required`, `requested` (optional) or
        /// `none`.
        pub(crate) client_auth: ClientAuth = string("ssl.client.auth").default("none");
        /// The TLS versions: `TLSv1.2`, `TLSv1.3` or both. Older versions may be listed, but are
        /// never used.
        pub(crate) tls_versions: TlsVersions =
            list("ssl.enabled.protocols").default("TLSv1.2,TLSv1.3");
        /// The rules that turn the subject of a client's certificate into a user name.
        pub(crate) principal_rules: PrincipalRules =
            string("ssl.principal.mapping.rules").default("DEFAULT");
        /// The login mechanisms: any of `PLAIN`, `SCRAM-SHA-256` and `SCRAM-SHA-512`.
        pub(crate) mechanisms: Vec<Mechanism> =
            list("sasl.enabled.mechanisms").default("SCRAM-SHA-256,SCRAM-SHA-512");
        /// A file of `NAME=PASSWORD` lines. These users are created if the cluster has no users.
        pub first_users_file: Option<String> = string("sasl.first.users.file");
        /// The largest request, in bytes, that a client may send before it has logged in.
        pub login_max_bytes: usize = int("sasl.server.max.receive.size", 1024).default("16384");
        /// A client must log in again on its connection after this time. 0 means never.
        pub(crate) login_lifetime: Duration = long("connections.max.reauth.ms", 0).default("0");
        /// The delay before a client is told that its login failed.
        pub failed_login_delay: Duration =
            int("connection.failed.authentication.delay.ms", 0).default("100");
        /// Set it to `org.apache.kafka.metadata.authorizer.StandardAuthorizer` to enforce ACLs.
        pub authorizes: bool as is_standard_authorizer = string("authorizer.class.name").default("");
        /// The users who may do everything, whatever the ACLs say, as in `User:admin;User:CN=ops`.
        pub super_users: Vec<String> as principals = string("super.users").default("");
        /// Whether everyone may use a resource that has no ACL. If `false`, only super users may.
        pub allow_without_acls: bool = boolean("allow.everyone.if.no.acl.found").default("false");
        /// A file with the shared secret that the cluster's nodes use to authenticate each other.
        /// During a rotation, the secret in the file of that name plus `.next` is accepted too.
        pub peer_secret_file: Option<String> = string("peer.secret.file");
        /// Allows a peer port that other machines can reach to have neither TLS nor a secret.
        pub(crate) allow_unauthenticated_peers: bool = boolean("peer.allow.unauthenticated").default("false");

        /// Whether a missing topic is created when a client asks for its metadata. The client must
        /// allow this too.
        pub auto_create_topics: bool = boolean("auto.create.topics.enable").default("true");
        /// Whether topics can be deleted.
        pub delete_topics: bool = boolean("delete.topic.enable").default("true");
        /// The default number of partitions for a new topic.
        pub num_partitions: i32 = int("num.partitions", 1).default("1");
        /// The default number of replicas for a new topic. If it is unset, such topics gain
        /// replicas as brokers join.
        pub default_replication_factor: Option<usize> = int("default.replication.factor", 1)
            .at_most(i16::MAX as i64)
            .unset("3, or the number of brokers if that is smaller");

        /// The largest request. The node closes a connection that sends a larger one.
        pub socket_request_max_bytes: usize = int("socket.request.max.bytes", 1).default("104857600");
        /// Sends of at least this size to another machine use zero-copy. 0 turns zero-copy off.
        pub zero_copy_send_bytes: usize = int("socket.send.zero.copy.bytes", 0).default("65536");
        /// A client connection is closed after this long without a request. -1 means never.
        pub connections_max_idle: Option<Duration> =
            long("connections.max.idle.ms", -1).default("600000");
        /// The most client connections at one time. The limit on open files, or `memory`, may allow
        /// fewer.
        pub max_connections: usize = int("max.connections", 1).default("2147483647").dynamic();
        /// The most connections from one IP address. With 0, only addresses that have an override
        /// may connect; if there are no overrides, 0 is treated as 1.
        pub(crate) max_connections_per_ip: usize =
            int("max.connections.per.ip", 0).default("2147483647").dynamic();
        /// Connection limits for specific IP addresses, as in `10.0.0.7:500,[::1]:0`.
        pub(crate) connection_overrides: BTreeMap<IpAddr, usize> as connection_overrides =
            string("max.connections.per.ip.overrides").default("").dynamic();
        /// The most new client connections that a broker accepts in a second. Others wait. With the
        /// prefix `listener.name.NAME.`, a further limit for one listener.
        pub max_connection_rate: u64 =
            int("max.connection.creation.rate", 0).default("2147483647").dynamic();
        /// The number of quota windows. After a quiet time, a client may use the quota of this many
        /// windows, minus one, in a single burst.
        pub quota_windows: u64 = int("quota.window.num", 1).default("11");
        /// The length of a quota window. One fetch returns at most one window's quota, and
        /// `request_percentage` delays a client by at most one window for each request.
        pub quota_window_seconds: u64 = int("quota.window.size.seconds", 1).default("1");
        /// After a quiet time, a client may use its `controller_mutation_rate` of this many windows
        /// in a single burst.
        pub controller_quota_windows: u64 = int("controller.quota.window.num", 1).default("11");
        /// The length of a window of `controller_mutation_rate`.
        pub controller_quota_window_seconds: u64 =
            int("controller.quota.window.size.seconds", 1).default("1");
        /// The most bytes of records in a Fetch reply. The first batch is returned even if it is
        /// larger.
        pub fetch_max_bytes: usize = int("fetch.max.bytes", 1024).default("57671680");
        /// The most fetch sessions that the node keeps.
        pub fetch_session_slots: usize =
            int("max.incremental.fetch.session.cache.slots", 0).default("1000");
        /// The most partitions in one DescribeTopicPartitions reply.
        pub describe_partitions_limit: usize =
            int("max.request.partition.size.limit", 1).default("2000");
        /// A partition forgets an idempotent producer that has not written to it for this long.
        pub producer_id_expiration: Duration =
            int("producer.id.expiration.ms", 1).default("86400000").dynamic();

        /// The maximum size of each shard's journal. Together, a directory's journals take at most about
        /// an eighth of its volume.
        pub journal_bytes: u64 = long("journal.bytes", 16 << 10).default("268435456");
        /// How often a shard writes a checkpoint of its flushed offsets. This limits how much a
        /// restart has to recover.
        pub checkpoint_interval: Duration =
            int("log.flush.offset.checkpoint.interval.ms", 1).default("60000");
        /// How often logs are checked for segments to delete.
        pub retention_check_interval: Duration =
            long("log.retention.check.interval.ms", 1).default("300000");
        /// How often logs are checked for segments to compact.
        pub compaction_interval: Duration =
            long("log.cleaner.backoff.ms", 0).default("15000").dynamic();

        /// How often a broker sends a heartbeat to the voters.
        pub heartbeat_interval: Duration = int("broker.heartbeat.interval.ms", 1).default("250");
        /// A broker that sends no heartbeat for this long is fenced, and stops leading its
        /// partitions.
        pub session_timeout: Duration = int("broker.session.timeout.ms", 1).default("1500");
        /// A voter starts an election if it does not hear from the active controller. It first
        /// waits between one and two times this long.
        pub election_timeout: Duration =
            int("controller.quorum.election.timeout.ms", 10).default("750");
        /// A snapshot of the metadata is taken once its log has grown by this many bytes.
        pub snapshot_bytes: u64 =
            long("metadata.log.max.record.bytes.between.snapshots", 1).default("20971520");
        /// Whether the cluster's version is raised as soon as every node runs a new release. If it
        /// is `false` on any node, you raise the version with `skidway cluster upgrade`.
        pub upgrade_automatically: bool = boolean("cluster.upgrade.automatic").default("true");
        /// Whether leadership returns to a partition's preferred leader once that replica is in
        /// sync.
        pub auto_leader_rebalance: bool = boolean("auto.leader.rebalance.enable").default("true");
        /// When a broker has been down for this long, its replicas are rebuilt on other brokers. -1
        /// means never.
        pub heal_after: Option<Duration> = long("replica.heal.after.ms", -1).default("900000");
        /// The entries of `log.dirs` that get no new replicas, or `*` for all of them. Set it for one
        /// broker at a time.
        pub cordoned_dirs: CordonedDirs = list("cordoned.log.dirs").default("").dynamic();
        /// Whether the controller moves replicas and preferred leaders to even out the brokers, and
        /// whether a node moves replicas from a disk that is filling to its other disks.
        pub balancer_enabled: bool = boolean("balancer.enable").default("true").dynamic();
        /// How long the cluster must be healthy, with the same brokers and no other reassignment,
        /// before the balancer moves anything.
        pub balancer_delay: Duration = long("balancer.delay.ms", 0).default("60000").dynamic();
        /// How often each broker reports its usage to the balancer. Traffic is averaged over 30 of
        /// these intervals.
        pub balancer_interval: Duration = int("balancer.interval.ms", 50).default("10000").dynamic();
        /// The most replicas that the balancer moves at one time, in the whole cluster.
        pub balancer_max_moves: usize =
            int("balancer.max.moves", 1).at_most(32).default("4").dynamic();
        /// The most bytes per second that all of the balancer's moves together copy, beyond what
        /// producers write to those partitions meanwhile.
        pub balancer_rate: u64 = long("balancer.rate", 1).default("104857600").dynamic();
        /// How much two brokers may differ, as a percentage of the average broker's load, without a
        /// move between them.
        pub balancer_threshold_percent: u64 =
            int("balancer.threshold.percent", 1).at_most(100).default("10").dynamic();
        /// A broker whose disks are fuller than this sheds replicas, to brokers that stay 10 points
        /// below it.
        pub balancer_disk_limit_percent: u64 =
            int("balancer.disk.limit.percent", 20).at_most(100).default("85").dynamic();
        /// For this long after it moved a partition, the balancer does not move it back.
        pub balancer_cooldown: Duration =
            long("balancer.cooldown.ms", 0).default("86400000").dynamic();
        /// Whether the balancer also moves partitions that may have been assigned by hand, such as
        /// those from cluster version 1.
        pub balancer_moves_unknown: bool =
            boolean("balancer.unknown.assignments.enable").default("false").dynamic();

        /// A follower that has not caught up for this long is removed from the in-sync replicas.
        pub replica_lag_time_max: Duration = long("replica.lag.time.max.ms", 1).default("30000");
        /// Set it to `org.apache.kafka.common.replica.RackAwareReplicaSelector` to let consumers
        /// read from a replica in their own rack.
        pub fetch_from_followers: bool as is_rack_aware_selector = string("replica.selector.class");
        /// The most bytes per second that a node sends to followers that are out of sync.
        pub catch_up_rate: u64 = long("replica.catch.up.rate", 1).default("268435456").dynamic();
        /// The most bytes per second that a node copies to move replicas between its data directories.
        pub directory_move_rate: u64 =
            long("replica.alter.log.dirs.io.max.bytes.per.second", 0).default(NO_LIMIT).dynamic();
        /// The most bytes per second that a node's throttled leaders send to followers that are out
        /// of sync.
        pub leader_throttled_rate: u64 =
            long("leader.replication.throttled.rate", 0).default(NO_LIMIT).dynamic();
        /// The most bytes per second that a node's throttled followers receive while they are out
        /// of sync.
        pub follower_throttled_rate: u64 =
            long("follower.replication.throttled.rate", 0).default(NO_LIMIT).dynamic();

        /// The most of `memory` that a node's groups and their offsets may use.
        pub group_memory: Option<usize> as optional_memory_size =
            string("group.memory").unset(COORDINATOR_MEMORY);
        /// The shortest session timeout that a member of a classic group may ask for.
        pub group_min_session_timeout: Duration =
            int("group.min.session.timeout.ms", 0).default("6000");
        /// The longest session timeout that a member of a classic group may ask for.
        pub group_max_session_timeout: Duration =
            int("group.max.session.timeout.ms", 1).default("1800000");
        /// How long an empty classic group waits for more members before its first rebalance.
        pub group_initial_rebalance_delay: Duration =
            int("group.initial.rebalance.delay.ms", 0).default("3000");
        /// The most members of a classic group.
        pub group_max_size: usize = int("group.max.size", 1).default("2147483647");
        /// A member that uses the consumer protocol is removed if it sends no heartbeat for this
        /// long.
        pub consumer_session_timeout: Duration =
            int("group.consumer.session.timeout.ms", 1).default("45000");
        /// How often members that use the consumer protocol send heartbeats.
        pub consumer_heartbeat_interval: Duration =
            int("group.consumer.heartbeat.interval.ms", 1).default("5000");
        /// The most members of a group that uses the consumer protocol.
        pub consumer_max_size: usize = int("group.consumer.max.size", 1).default("2147483647");
        /// The assignors that groups may use with the consumer protocol: `uniform`, `range` or
        /// both. The first is the default.
        pub consumer_assignors: AssignorNames =
            list("group.consumer.assignors").default("uniform,range");
        /// The maximum size of the metadata that is committed with an offset.
        pub offset_metadata_max_bytes: usize =
            int("offset.metadata.max.bytes", 0).at_most(i16::MAX as i64).default("4096");
        /// How long a request to a coordinator waits for its records to be replicated.
        pub offsets_commit_timeout: Duration = int("offsets.commit.timeout.ms", 1).default("5000");
        /// How long offsets are kept after their last commit, once no member of the group
        /// subscribes to their topic.
        pub offsets_retention_minutes: u64 = int("offsets.retention.minutes", 1).default("10080");
        /// How often offsets are checked for expiry.
        pub offsets_retention_check_interval: Duration =
            long("offsets.retention.check.interval.ms", 1).default("600000");
        /// The number of partitions that `__consumer_offsets` is created with.
        pub offsets_topic_partitions: i32 = int("offsets.topic.num.partitions", 1).default("50");
        /// The number of replicas that `__consumer_offsets` is created with. If it is unset, the
        /// topic gains replicas as brokers join.
        pub offsets_topic_replicas: Option<usize> = short("offsets.topic.replication.factor", 1)
            .unset("3, or the number of brokers if that is smaller");
        /// The segment size that `__consumer_offsets` is created with.
        pub offsets_topic_segment_bytes: u64 =
            int("offsets.topic.segment.bytes", 1 << 20).default("104857600");

        /// The most of `memory` that a node's transactional ids and their open transactions may use.
        pub transaction_memory: Option<usize> as optional_memory_size =
            string("transaction.memory").unset(COORDINATOR_MEMORY);
        /// The longest transaction timeout that a producer may ask for.
        pub transaction_max_timeout: Duration =
            int("transaction.max.timeout.ms", 1).default("900000");
        /// Whether a partition checks with the coordinator before it accepts a transaction's first
        /// batch. It applies to clients that use the protocol from before KIP-890.
        pub transaction_verification: bool =
            boolean("transaction.partition.verification.enable").default("true").dynamic();
        /// A transactional id is forgotten this long after its last transaction.
        pub transactional_id_expiration: Duration =
            int("transactional.id.expiration.ms", 1).default("604800000");
        /// How often transactional ids are checked for expiry.
        pub transactional_id_check_interval: Duration =
            int("transaction.remove.expired.transaction.cleanup.interval.ms", 1).default("3600000");
        /// The number of partitions that `__transaction_state` is created with.
        pub transaction_topic_partitions: i32 =
            int("transaction.state.log.num.partitions", 1).default("50");
        /// The number of replicas that `__transaction_state` is created with. If it is unset, the
        /// topic gains replicas as brokers join.
        pub transaction_topic_replicas: Option<usize> =
            short("transaction.state.log.replication.factor", 1)
                .unset("3, or the number of brokers if that is smaller");
        /// The `min.insync.replicas` that `__transaction_state` is created with.
        pub transaction_topic_min_isr: Option<usize> =
            int("transaction.state.log.min.isr", 1).unset("as for any topic");
        /// The segment size that `__transaction_state` is created with.
        pub transaction_topic_segment_bytes: u64 =
            int("transaction.state.log.segment.bytes", 1 << 20).default("104857600");
    }
    without_field {
        /// The node's ports, as `NAME://HOST:PORT,...`. The first client listener sets `listen`.
        /// The one named in `controller.listener.names` sets `peer.listen`.
        _ = list("listeners");
        /// The addresses that others are told to use for the `listeners`, in the same form.
        _ = list("advertised.listeners");
        /// Which of the `listeners` is the peer port.
        _ = list("controller.listener.names");
        /// Each listener's protocol, as `NAME:PROTOCOL,...`. The protocols are `PLAINTEXT`, `SSL`,
        /// `SASL_PLAINTEXT` and `SASL_SSL`.
        _ = list("listener.security.protocol.map").unset("each listener's name is its protocol");
        /// `PEM`, `PKCS12` or `JKS`. Has no effect: the format is detected from the file's
        /// contents.
        _ = string("ssl.keystore.type").checked(store_type).default("JKS");
        /// `PEM`, `PKCS12` or `JKS`. Has no effect: the format is detected from the file's
        /// contents.
        _ = string("ssl.truststore.type").checked(store_type).default("JKS");
        /// Does not replace `controller.quorum.voters`, because it has no node ids. If the voters
        /// are not set, this may hold only one loopback address, as in Kafka's sample file.
        _ = list("controller.quorum.bootstrap.servers").default("");
        /// Must be the first of `log.dirs`, where a new node puts its metadata.
        _ = string("metadata.log.dir").unset("the first of `log.dirs`");
        /// Must be `true`: a topic is always compacted if its `cleanup.policy` includes `compact`.
        _ = boolean("log.cleaner.enable").only("true", COMPACTION_IS_ON);
        /// Must not be 0. Otherwise it has no effect: each shard compacts its own partitions.
        _ = int("log.cleaner.threads", 0).checked(cleaner_threads).default("1").dynamic();
        /// Must be 1000 or more, and has no effect. Use `log.flush.interval.ms` to set how often
        /// logs are flushed.
        _ = long("log.flush.scheduler.interval.ms", 0).checked(flush_scheduler_interval).default(NO_LIMIT);
        /// Must be `false`: there is no tiered storage.
        _ = boolean("remote.log.storage.system.enable").only("false", NO_TIERED_STORAGE);
        /// Must be -2: there is no tiered storage.
        _ = long("log.local.retention.ms", -2).only("-2", NO_TIERED_STORAGE).dynamic();
        /// Must be -2: there is no tiered storage.
        _ = long("log.local.retention.bytes", -2).only("-2", NO_TIERED_STORAGE).dynamic();
        /// Must be empty: quotas are set with `skidway quota`.
        _ = string("client.quota.callback.class")
            .only("", "Skidway runs no plug-ins, so set the quotas with `skidway quota`");
        /// Must be `false`: an operator adds each voter.
        _ = boolean("controller.quorum.auto.join.enable")
            .only("false", "a voter is added with kafka-metadata-quorum.sh add-controller");
        /// Must list `classic` and `consumer`. Both are always enabled, and no other protocol is
        /// supported.
        _ = list("group.coordinator.rebalance.protocols")
            .checked(rebalance_protocols)
            .default("classic,consumer");
        /// Must be `disabled`: a group can change protocol only while it is empty.
        _ = string("group.consumer.migration.policy")
            .only("disabled", "a group changes protocol only while it is empty");
        /// Must be `false`: there is no two-phase commit.
        _ = boolean("transaction.two.phase.commit.enable")
            .only("false", "there is no two-phase commit");
    }
}

impl Settings {
    /// Applies the dynamic configs of the whole `cluster` and of this `broker`. They replace any
    /// that were applied before.
    pub fn with_dynamic<K: AsRef<str>, V: AsRef<str>>(
        &self,
        cluster: impl IntoIterator<Item = (K, V)>,
        broker: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let mut layers = (*self.layers).clone();
        (layers.cluster, layers.broker) = (collect(cluster), collect(broker));
        Self::from_layers(layers, self.ignored.clone())
    }

    /// The Kafka settings that were given, but that Skidway ignores.
    pub fn ignored(&self) -> &[String] {
        &self.ignored
    }

    /// Whether the setting called `name` was given when the node started.
    pub fn is_set(&self, name: &str) -> bool {
        self.layers.startup.contains_key(name)
    }

    /// The most connections that clients at `ip` may have.
    pub fn max_connections_from(&self, ip: IpAddr) -> usize {
        let overrides = &self.connection_overrides;
        // If no client could connect, nobody could undo the setting.
        let default = self.max_connections_per_ip.max(overrides.is_empty().into());
        overrides.get(&ip.to_canonical()).map_or(default, |&own| own)
    }

    pub(crate) fn view<'a>(&'a self, topic: Option<&'a Properties>) -> LayerView<'a> {
        LayerView { layers: &self.layers, topic }
    }

    pub(crate) fn from_layers(layers: Layers, ignored: Vec<String>) -> Self {
        let mut settings = Self::from_explicit_values(layers, ignored);
        settings.resolve_peer_port();
        settings
    }

    /// Reads each setting alone, without the values that are derived from several of them.
    pub(crate) fn from_explicit_values(layers: Layers, ignored: Vec<String>) -> Self {
        let layers = Arc::new(layers);
        let view = LayerView { layers: &layers, topic: None };
        Self::read(view, Arc::clone(&layers), ignored)
    }
}

/// Every setting at its default.
impl Default for Settings {
    fn default() -> Self {
        Self::from_layers(Layers::default(), Vec::new())
    }
}

/// A node's roles. At least one is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    /// It holds partitions and serves clients.
    pub broker: bool,
    /// It may vote in the controller quorum.
    pub controller: bool,
}

impl FromValue for Roles {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let items = value.text()?.split(',').map(str::trim);
        let [broker, controller] = which_listed(items, ["broker", "controller"])?;
        Ok(Self { broker, controller })
    }
}

/// The names of the assignors that a coordinator offers. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignorNames(pub Vec<&'static str>);

impl FromValue for AssignorNames {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let known = [("uniform", "uniform"), ("range", "range")];
        let names = value.text()?.split(',').map(|name| one_of(name.trim(), &known));
        names.collect::<Result<_, _>>().map(Self)
    }
}

/// Which back end a node's threads do their I/O with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoChoice {
    /// io_uring where the kernel allows it, and else the portable one.
    Auto,
    /// io_uring, or the node does not start.
    Uring,
    /// epoll and helper threads.
    Portable,
}

impl FromValue for IoChoice {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let choices = [("auto", Self::Auto), ("uring", Self::Uring), ("portable", Self::Portable)];
        one_of(&value.text()?.to_ascii_lowercase(), &choices)
    }
}

/// How a node's own log is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One object a line.
    Json,
}

impl FromValue for LogFormat {
    fn read(value: Value<'_>) -> Result<Self, String> {
        one_of(value.text()?, &[("text", Self::Text), ("json", Self::Json)])
    }
}
