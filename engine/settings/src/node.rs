//! The catalogue of a node's settings.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use skidway_records::NodeId;
use skidway_security::{Mechanism, PrincipalRules, Secret};

use crate::connections::ConnectionOverrides;
use crate::definition::{NO_LIMIT, boolean, int, list, long, password, short, string};
use crate::kafka_values::{
    NO_TIERED_STORAGE, cleaner_threads, flush_scheduler_interval, rebalance_protocols,
};
use crate::layers::{LayerView, Layers, Properties, collect};
use crate::macros::catalogue;
use crate::security::{Authorizer, ClientAuth, HostNames, Principals, TlsVersions, store_type};
use crate::value::{FromValue, MemorySize, ReplicaSelector, Value, one_of};
use crate::{Address, Voter};

catalogue! {
    /// The settings of one node. Make it with [`Settings::from_pairs`], not by changing fields:
    /// [`Settings::with_dynamic`] reads them all again.
    pub struct Settings { layers: Arc<Layers>, ignored: Vec<String> }
    entries {
        /// The data directories, one for each disk. `--data-dir` sets it, and may be repeated.
        pub data_dirs: Vec<PathBuf> = string("log.dirs")
            .default("./skidway-data")
            .or(&[("log.dir", 1)]);
        /// Where clients connect. `--listen` sets it.
        pub listen: Address = string("listen").default("127.0.0.1:9092");
        /// The address that clients are told to use. `--advertise` sets it.
        pub(crate) advertise: Option<Address> = string("advertise").unset("`listen`");
        /// Where metrics and health are served. `--http` sets it.
        pub http: Address = string("http").default("127.0.0.1:9644");
        /// Whether the `http` port speaks HTTPS, with the `ssl.*` settings.
        pub(crate) http_has_tls: bool = boolean("http.tls").default("false");
        /// Further host names under which the `http` port shows topics and groups, as in
        /// `kafka.example.com,*.example.net`.
        pub http_allowed_hosts: Vec<String> as HostNames = list("http.allowed.hosts").default("");
        /// How the node's own log is written: `text` or `json`. `--log-format` sets it.
        pub log_format: LogFormat = string("logging.format").default("text");
        /// The CPUs to run on, as in `0-3,8`. `--cpus` sets it.
        pub cpus: Option<String> = string("cpus").unset("all that the process may use");
        /// The threads that serve partitions and clients. `--shards` sets it.
        pub shards: usize = int("shards", 1)
            .at_most(1024)
            .default("1")
            .unset("one a CPU, less one from 4 CPUs up");
        /// The budget for buffers and cache, for the whole node. `--memory` sets it.
        pub memory: usize as MemorySize = string("memory")
            .default("256MiB")
            .unset("a quarter of what the process may use");
        /// `uring`, `portable`, or `auto` for io_uring where it can be had. `--io` sets it.
        pub io: IoChoice = string("io").default("auto");
        /// Tells this node from the others of its cluster. `--node-id` sets it.
        pub node_id: NodeId = int("node.id", 0).default("1").or(&[("broker.id", 1)]);
        /// `broker`, `controller` or both. `--roles` sets it.
        pub roles: Roles = list("process.roles").default("broker,controller");
        /// The controller quorum, as `ID@HOST:PORT,...`. `--voters` sets it.
        pub voters: Vec<Voter> = list("controller.quorum.voters")
            .default("")
            .unset("this node alone");
        /// Where other nodes connect. `--peer-listen` sets it.
        pub peer_listen: Option<Address> = string("peer.listen")
            .unset("its entry among the voters; no peer port when alone");
        /// The address that other nodes are told to use. `--peer-advertise` sets it.
        pub(crate) peer_advertise: Option<Address> = string("peer.advertise").unset("`peer.listen`");
        /// The node's rack. A partition's replicas are spread over racks.
        pub rack: Option<String> = string("broker.rack");

        /// A PEM, PKCS #12 or JKS file with the node's certificate chain and, unless
        /// `ssl.key.location` is set, its private key.
        pub(crate) keystore: Option<String> = string("ssl.keystore.location");
        /// The password of a PKCS #12 or JKS key store.
        pub(crate) keystore_password: Option<Secret> = password("ssl.keystore.password");
        /// A PEM file with the private key.
        pub(crate) key: Option<String> = string("ssl.key.location").unset("the key store");
        /// The password of the private key.
        pub(crate) key_password: Option<Secret> =
            password("ssl.key.password").unset("the key store's");
        /// The certificate chain in PEM, in place of a file.
        pub(crate) inline_chain: Option<Secret> = password("ssl.keystore.certificate.chain");
        /// The private key in PEM, in place of a file.
        pub(crate) inline_key: Option<Secret> = password("ssl.keystore.key");
        /// A PEM, PKCS #12 or JKS file with the authorities that vouch for clients.
        pub(crate) truststore: Option<String> = string("ssl.truststore.location");
        /// The password of a PKCS #12 or JKS trust store.
        pub(crate) truststore_password: Option<Secret> = password("ssl.truststore.password");
        /// The authorities in PEM, in place of a file.
        pub(crate) inline_trusted: Option<Secret> = password("ssl.truststore.certificates");
        /// Whether a client's certificate is `required`, `requested` or `none`.
        pub(crate) client_auth: ClientAuth = string("ssl.client.auth").default("none");
        /// `TLSv1.2`, `TLSv1.3` or both. Older versions may be listed, but are never spoken.
        pub(crate) tls_versions: TlsVersions =
            list("ssl.enabled.protocols").default("TLSv1.2,TLSv1.3");
        /// How the subject of a client's certificate becomes its user name.
        pub(crate) principal_rules: PrincipalRules =
            string("ssl.principal.mapping.rules").default("DEFAULT");
        /// Any of `PLAIN`, `SCRAM-SHA-256` and `SCRAM-SHA-512`.
        pub(crate) mechanisms: Vec<Mechanism> =
            list("sasl.enabled.mechanisms").default("SCRAM-SHA-256,SCRAM-SHA-512");
        /// A file of `NAME=PASSWORD` lines: the users to create if the cluster has none.
        pub first_users_file: Option<String> = string("sasl.first.users.file");
        /// The largest request of a client that has yet to log in.
        pub login_max_bytes: usize = int("sasl.server.max.receive.size", 1024).default("16384");
        /// How soon a client must log in again on its connection; 0 is never.
        pub(crate) login_lifetime: Duration = long("connections.max.reauth.ms", 0).default("0");
        /// How long a client waits to hear that its login failed.
        pub failed_login_delay: Duration =
            int("connection.failed.authentication.delay.ms", 0).default("100");
        /// `org.apache.kafka.metadata.authorizer.StandardAuthorizer` puts ACLs in force.
        pub authorizes: bool as Authorizer = string("authorizer.class.name").default("");
        /// Those whom no ACL binds, as in `User:admin;User:CN=ops`.
        pub super_users: Vec<String> as Principals = string("super.users").default("");
        /// Whether a resource that no ACL covers is open to all, rather than to super users alone.
        pub allow_without_acls: bool = boolean("allow.everyone.if.no.acl.found").default("false");
        /// A file with the secret by which the cluster's nodes know each other.
        pub peer_secret_file: Option<String> = string("peer.secret.file");
        /// Whether a peer port off loopback may go without both TLS and a secret.
        pub(crate) allow_unauthenticated_peers: bool = boolean("peer.allow.unauthenticated").default("false");

        /// Whether a topic is created when a client that allows it asks for its metadata.
        pub auto_create_topics: bool = boolean("auto.create.topics.enable").default("true");
        /// Whether topics can be deleted.
        pub delete_topics: bool = boolean("delete.topic.enable").default("true");
        /// The partitions of a topic that states no number.
        pub num_partitions: i32 = int("num.partitions", 1).default("1");
        /// The replicas of a topic that states no number.
        pub default_replication_factor: Option<usize> = int("default.replication.factor", 1)
            .at_most(i16::MAX as i64)
            .unset("one a broker up to 3, growing as brokers join");

        /// The largest request. A larger one closes its connection.
        pub socket_request_max_bytes: usize = int("socket.request.max.bytes", 1).default("104857600");
        /// A send of this many bytes or more to another machine is not copied. 0 copies all.
        pub zero_copy_send_bytes: usize = int("socket.send.zero.copy.bytes", 0).default("65536");
        /// A client connection is closed after this long without a request; -1 leaves it open.
        pub connections_max_idle: Option<Duration> =
            long("connections.max.idle.ms", -1).default("600000");
        /// The most clients that are connected at once, if open files and `memory` allow as many.
        pub max_connections: usize = int("max.connections", 1).default("2147483647").dynamic();
        /// The most connections from one address. 0 admits only the addresses that have an
        /// override, and counts as 1 while none has.
        pub(crate) max_connections_per_ip: usize =
            int("max.connections.per.ip", 0).default("2147483647").dynamic();
        /// Other limits for some addresses, as in `10.0.0.7:500,[::1]:0`.
        pub(crate) connection_overrides: ConnectionOverrides =
            string("max.connections.per.ip.overrides").default("").dynamic();
        /// A client that has been quiet may use up its quota for all but one of this many windows
        /// at once.
        pub quota_windows: u64 = int("quota.window.num", 1).default("11");
        /// The length of those windows. A fetch gets at most one window's quota.
        pub quota_window_seconds: u64 = int("quota.window.size.seconds", 1).default("1");
        /// The most bytes of records in a fetch reply, apart from a first batch that is larger.
        pub fetch_max_bytes: usize = int("fetch.max.bytes", 1024).default("57671680");
        /// The most fetch sessions that the node keeps.
        pub fetch_session_slots: usize =
            int("max.incremental.fetch.session.cache.slots", 0).default("1000");
        /// The most partitions in one DescribeTopicPartitions reply.
        pub describe_partitions_limit: usize =
            int("max.request.partition.size.limit", 1).default("2000");
        /// A partition forgets an idempotent producer that has been silent this long.
        pub producer_id_expiration: Duration =
            int("producer.id.expiration.ms", 1).default("86400000").dynamic();

        /// The most that each shard's journal grows to.
        pub journal_bytes: u64 = long("journal.bytes", 16 << 10).default("268435456");
        /// How often a shard records how far its logs are flushed, which bounds recovery.
        pub checkpoint_interval: Duration =
            int("log.flush.offset.checkpoint.interval.ms", 1).default("60000");
        /// How often logs are checked for segments to delete.
        pub retention_check_interval: Duration =
            long("log.retention.check.interval.ms", 1).default("300000");
        /// How often logs are checked for something to compact.
        pub compaction_interval: Duration =
            long("log.cleaner.backoff.ms", 0).default("15000").dynamic();

        /// How often a broker tells the voters that it is alive.
        pub heartbeat_interval: Duration = int("broker.heartbeat.interval.ms", 1).default("250");
        /// A broker that is silent this long is fenced, and loses its leaderships.
        pub session_timeout: Duration = int("broker.session.timeout.ms", 1).default("1500");
        /// A voter that hears from no active controller for between this and twice this stands
        /// for election.
        pub election_timeout: Duration =
            int("controller.quorum.election.timeout.ms", 10).default("750");
        /// A snapshot of the metadata is taken after this many bytes of its log.
        pub snapshot_bytes: u64 =
            long("metadata.log.max.record.bytes.between.snapshots", 1).default("20971520");
        /// Whether the cluster's version rises once every node runs a new release. If any node
        /// says `false`, it waits for `skidway cluster upgrade`.
        pub upgrade_automatically: bool = boolean("cluster.upgrade.automatic").default("true");
        /// Whether a partition's preferred leader gets it back once it is in sync.
        pub auto_leader_rebalance: bool = boolean("auto.leader.rebalance.enable").default("true");
        /// The replicas of a broker that has been gone this long are rebuilt on the others; -1
        /// leaves them.
        pub heal_after: Option<Duration> = long("replica.heal.after.ms", -1).default("900000");

        /// A follower that has not caught up for this long leaves the in-sync replicas.
        pub replica_lag_time_max: Duration = long("replica.lag.time.max.ms", 1).default("30000");
        /// With `org.apache.kafka.common.replica.RackAwareReplicaSelector`, a consumer is sent to
        /// a replica in its own rack.
        pub fetch_from_followers: bool as ReplicaSelector = string("replica.selector.class");
        /// The most bytes a second that a node sends to followers that are out of sync.
        pub catch_up_rate: u64 = long("replica.catch.up.rate", 1).default("268435456").dynamic();
        /// The most bytes a second that a node's throttled leaders send to followers that are out
        /// of sync.
        pub leader_throttled_rate: u64 =
            long("leader.replication.throttled.rate", 0).default(NO_LIMIT).dynamic();
        /// The most bytes a second that a node's throttled followers take in while out of sync.
        pub follower_throttled_rate: u64 =
            long("follower.replication.throttled.rate", 0).default(NO_LIMIT).dynamic();

        /// The most memory that groups and their offsets take, on top of `memory`. It is shared
        /// evenly among the shards.
        pub group_memory: usize as MemorySize = string("group.memory").default("256MiB");
        /// The shortest session timeout that a classic member may ask for.
        pub group_min_session_timeout: Duration =
            int("group.min.session.timeout.ms", 0).default("6000");
        /// The longest session timeout that a classic member may ask for.
        pub group_max_session_timeout: Duration =
            int("group.max.session.timeout.ms", 1).default("1800000");
        /// How long an empty classic group waits for more members before its first rebalance.
        pub group_initial_rebalance_delay: Duration =
            int("group.initial.rebalance.delay.ms", 0).default("3000");
        /// The most members of a classic group.
        pub group_max_size: usize = int("group.max.size", 1).default("2147483647");
        /// A member in the consumer protocol that is silent this long is removed.
        pub consumer_session_timeout: Duration =
            int("group.consumer.session.timeout.ms", 1).default("45000");
        /// How often members in the consumer protocol send heartbeats.
        pub consumer_heartbeat_interval: Duration =
            int("group.consumer.heartbeat.interval.ms", 1).default("5000");
        /// The most members of a group in the consumer protocol.
        pub consumer_max_size: usize = int("group.consumer.max.size", 1).default("2147483647");
        /// The assignors that members in the consumer protocol may ask for: `uniform`, `range` or
        /// both. The first is the default.
        pub consumer_assignors: AssignorNames =
            list("group.consumer.assignors").default("uniform,range");
        /// The longest metadata that is committed with an offset.
        pub offset_metadata_max_bytes: usize =
            int("offset.metadata.max.bytes", 0).at_most(i16::MAX as i64).default("4096");
        /// How long a request to a coordinator waits for its records to be replicated.
        pub offsets_commit_timeout: Duration = int("offsets.commit.timeout.ms", 1).default("5000");
        /// How long offsets are kept after their last commit, once no member subscribes to them.
        pub offsets_retention_minutes: u64 = int("offsets.retention.minutes", 1).default("10080");
        /// How often offsets are checked for expiry.
        pub offsets_retention_check_interval: Duration =
            long("offsets.retention.check.interval.ms", 1).default("600000");
        /// The partitions that `__consumer_offsets` is created with.
        pub offsets_topic_partitions: i32 = int("offsets.topic.num.partitions", 1).default("50");
        /// The replicas that `__consumer_offsets` is created with.
        pub offsets_topic_replicas: Option<usize> = short("offsets.topic.replication.factor", 1)
            .unset("one a broker up to 3, growing as brokers join");
        /// The segment size that `__consumer_offsets` is created with.
        pub offsets_topic_segment_bytes: u64 =
            int("offsets.topic.segment.bytes", 1 << 20).default("104857600");

        /// The most memory that transactional ids and their open transactions take, on top of
        /// `memory`. It is shared evenly among the shards.
        pub transaction_memory: usize as MemorySize = string("transaction.memory").default("256MiB");
        /// The longest transaction timeout that a producer may ask for.
        pub transaction_max_timeout: Duration =
            int("transaction.max.timeout.ms", 1).default("900000");
        /// Whether a partition asks the coordinator before it takes the first batch of a
        /// transaction in the old protocol.
        pub transaction_verification: bool =
            boolean("transaction.partition.verification.enable").default("true").dynamic();
        /// A transactional id is forgotten this long after its last transaction.
        pub transactional_id_expiration: Duration =
            int("transactional.id.expiration.ms", 1).default("604800000");
        /// How often transactional ids are checked for expiry.
        pub transactional_id_check_interval: Duration =
            int("transaction.remove.expired.transaction.cleanup.interval.ms", 1).default("3600000");
        /// The partitions that `__transaction_state` is created with.
        pub transaction_topic_partitions: i32 =
            int("transaction.state.log.num.partitions", 1).default("50");
        /// The replicas that `__transaction_state` is created with.
        pub transaction_topic_replicas: Option<usize> =
            short("transaction.state.log.replication.factor", 1)
                .unset("one a broker up to 3, growing as brokers join");
        /// The `min.insync.replicas` that `__transaction_state` is created with.
        pub transaction_topic_min_isr: Option<usize> =
            int("transaction.state.log.min.isr", 1).unset("as for any topic");
        /// The segment size that `__transaction_state` is created with.
        pub transaction_topic_segment_bytes: u64 =
            int("transaction.state.log.segment.bytes", 1 << 20).default("104857600");
    }
    without_field {
        /// The node's ports, as `NAME://HOST:PORT,...`. The first for clients is `listen`, and the
        /// one in `controller.listener.names` is `peer.listen`.
        _ = list("listeners");
        /// The addresses by which others reach the `listeners`, in the same form.
        _ = list("advertised.listeners");
        /// Which of the `listeners` is the peer port.
        _ = list("controller.listener.names");
        /// For each listener, `NAME:` and one of `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` and `SASL_SSL`.
        _ = list("listener.security.protocol.map").unset("the protocol that it is named after");
        /// `PEM`, `PKCS12` or `JKS`. Has no effect: a file's contents show its format.
        _ = string("ssl.keystore.type").checked(store_type).default("JKS");
        /// The same for the trust store.
        _ = string("ssl.truststore.type").checked(store_type).default("JKS");
        /// Cannot take the place of `controller.quorum.voters`, which has the ids. Without that, it
        /// may name only one loopback address, as in Kafka's sample file.
        _ = list("controller.quorum.bootstrap.servers").default("");
        /// Has no effect: a replica never moves between directories.
        _ = long("replica.alter.log.dirs.io.max.bytes.per.second", 0).default(NO_LIMIT).dynamic();
        /// Must be the first of `log.dirs`, where a new node puts its metadata.
        _ = string("metadata.log.dir").unset("the first of `log.dirs`");
        /// Must be empty: any data directory may get new replicas.
        _ = list("cordoned.log.dirs").only("", "any data directory may get new replicas").dynamic();
        /// Must be `true`: a topic whose `cleanup.policy` has `compact` is compacted.
        _ = boolean("log.cleaner.enable")
            .only("true", "compaction cannot be turned off, except by a topic's cleanup.policy");
        /// Must not be 0. The number has no effect: each shard compacts its own partitions.
        _ = int("log.cleaner.threads", 0).checked(cleaner_threads).default("1").dynamic();
        /// Must be 1000 or more, and has no effect: `log.flush.interval.ms` times the flushes.
        _ = long("log.flush.scheduler.interval.ms", 0).checked(flush_scheduler_interval).default(NO_LIMIT);
        /// Must be `false`: there is no tiered storage.
        _ = boolean("remote.log.storage.system.enable").only("false", NO_TIERED_STORAGE);
        /// Must be -2: there is no tiered storage.
        _ = long("log.local.retention.ms", -2).only("-2", NO_TIERED_STORAGE).dynamic();
        /// Must be -2: there is no tiered storage.
        _ = long("log.local.retention.bytes", -2).only("-2", NO_TIERED_STORAGE).dynamic();
        /// Must be the default: connections are limited by number, not by rate.
        _ = int("max.connection.creation.rate", 0).only(
            "2147483647",
            "connections are limited by number, with max.connections and max.connections.per.ip",
        ).dynamic();
        /// Must be empty: quotas are set with `kafka-configs.sh`.
        _ = string("client.quota.callback.class")
            .only("", "Skidway runs no plug-ins, so set the quotas with kafka-configs.sh");
        /// Must be `false`: an operator adds each voter.
        _ = boolean("controller.quorum.auto.join.enable")
            .only("false", "a voter is added with kafka-metadata-quorum.sh add-controller");
        /// Must list `classic` and `consumer`, which are always served. No other protocol is.
        _ = list("group.coordinator.rebalance.protocols")
            .checked(rebalance_protocols)
            .default("classic,consumer");
        /// Must be `disabled`: a group changes protocol only while it is empty.
        _ = string("group.consumer.migration.policy")
            .only("disabled", "a group changes protocol only while it is empty");
        /// Must be `false`: there is no two-phase commit.
        _ = boolean("transaction.two.phase.commit.enable")
            .only("false", "there is no two-phase commit");
    }
}

impl Settings {
    /// These settings under the dynamic configs of the whole `cluster` and of this `broker`, which
    /// replace any earlier ones.
    pub fn with_dynamic<K: AsRef<str>, V: AsRef<str>>(
        &self,
        cluster: impl IntoIterator<Item = (K, V)>,
        broker: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let layers = Layers {
            broker: collect(broker),
            cluster: collect(cluster),
            startup: self.layers.startup.clone(),
            secrets: self.layers.secrets.clone(),
        };
        Self::from_layers(layers, self.ignored.clone())
    }

    /// The Kafka settings that were given but have no meaning here.
    pub fn ignored(&self) -> &[String] {
        &self.ignored
    }

    /// Whether the setting called `name` was given when the node started.
    pub fn is_set(&self, name: &str) -> bool {
        self.layers.startup.contains_key(name)
    }

    /// The most connections that clients at `ip` may have.
    pub fn max_connections_from(&self, ip: IpAddr) -> usize {
        let overrides = &self.connection_overrides.0;
        // With nobody let in, nobody could undo the setting.
        let default = (self.max_connections_per_ip).max(overrides.is_empty().into());
        overrides
            .get(&ip.to_canonical())
            .map_or(default, |&own| own)
    }

    pub(crate) fn view<'a>(&'a self, topic: Option<&'a Properties>) -> LayerView<'a> {
        let layers = &self.layers;
        LayerView { layers, topic }
    }

    pub(crate) fn from_layers(layers: Layers, ignored: Vec<String>) -> Self {
        let mut settings = Self::from_explicit_values(layers, ignored);
        settings.resolve_peer_port();
        settings
    }

    /// Without what follows from several settings together.
    pub(crate) fn from_explicit_values(layers: Layers, ignored: Vec<String>) -> Self {
        let layers = Arc::new(layers);
        let view = LayerView {
            layers: &layers,
            topic: None,
        };
        Self::read(view, Arc::clone(&layers), ignored)
    }
}

/// Every setting at its default.
impl Default for Settings {
    fn default() -> Self {
        Self::from_layers(Layers::default(), Vec::new())
    }
}

/// What a node does. At least one is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    /// It holds partitions and serves clients.
    pub broker: bool,
    /// It may vote in the controller quorum.
    pub controller: bool,
}

impl FromValue for Roles {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let (mut broker, mut controller) = (false, false);
        for item in value.text()?.split(',') {
            let is_broker = one_of(item.trim(), &[("broker", true), ("controller", false)])?;
            broker |= is_broker;
            controller |= !is_broker;
        }
        Ok(Self { broker, controller })
    }
}

/// The names of the assignors that a coordinator offers. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignorNames(pub Vec<&'static str>);

impl FromValue for AssignorNames {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let known = [("uniform", "uniform"), ("range", "range")];
        let names = value
            .text()?
            .split(',')
            .map(|name| one_of(name.trim(), &known));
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
        let choices = [
            ("auto", Self::Auto),
            ("uring", Self::Uring),
            ("portable", Self::Portable),
        ];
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
