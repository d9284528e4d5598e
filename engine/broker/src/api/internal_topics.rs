//! The coordinators' topics, which are created when a request first needs them.

use skidway_controller::api::{text, topic_name};
use skidway_coordinator::driver::{GroupRules, StateMachine, TransactionRules};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};

use super::admin::create_implicitly;
use crate::shard::Shard;

struct Layout {
    partitions: i32,
    replicas: Option<usize>,
    min_isr: Option<usize>,
    segment_bytes: u64,
}

/// Creates `__consumer_offsets` unless it exists. It may fail.
pub(super) async fn create_offsets_topic(shard: &Shard) {
    let layout = Layout {
        partitions: shard.env.settings.offsets_topic_partitions,
        replicas: shard.env.settings.offsets_topic_replicas,
        min_isr: None,
        segment_bytes: shard.env.settings.offsets_topic_segment_bytes,
    };
    create::<GroupRules>(shard, layout, &[("compression.type", "producer")]).await;
}

/// Creates `__transaction_state` unless it exists. It may fail.
pub(super) async fn create_transaction_topic(shard: &Shard) {
    let layout = Layout {
        partitions: shard.env.settings.transaction_topic_partitions,
        replicas: shard.env.settings.transaction_topic_replicas,
        min_isr: shard.env.settings.transaction_topic_min_isr,
        segment_bytes: shard.env.settings.transaction_topic_segment_bytes,
    };
    let configs = [
        ("compression.type", "uncompressed"),
        // A lost outcome would leave half a transaction, whatever the cluster's default allows.
        ("unclean.leader.election.enable", "false"),
    ];
    create::<TransactionRules>(shard, layout, &configs).await;
}

async fn create<R: StateMachine>(shard: &Shard, layout: Layout, configs: &[(&str, &str)]) {
    if shard.env.image().topic_named(R::TOPIC).is_some() {
        return;
    }
    let segment_bytes = layout.segment_bytes.to_string();
    let min_isr = layout.min_isr.map(|count| count.to_string());
    let mut configs = configs.to_vec();
    configs.extend([("cleanup.policy", "compact"), ("segment.bytes", &segment_bytes)]);
    configs.extend(min_isr.as_deref().map(|it| ("min.insync.replicas", it)));
    let config = |(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    let topic = CreatableTopic::default()
        .with_name(topic_name(R::TOPIC))
        .with_num_partitions(layout.partitions)
        .with_replication_factor(layout.replicas.map_or(-1, |n| n as i16))
        .with_configs(configs.into_iter().map(config).collect());

    let reply = create_implicitly(shard, vec![topic], None).await;
    let is_refusal = |code| ![0, ResponseError::TopicAlreadyExists.code()].contains(&code);
    if let Some(result) = reply.iter().flat_map(|it| &it.topics).find(|it| is_refusal(it.error_code))
        // Clients ask several times a second.
        && !R::active(&shard.coordinators).warned_of_refusal.replace(true)
    {
        let cause = result.error_message.as_deref().unwrap_or_default();
        tracing::warn!(
            ?cause,
            "cannot create {}: the clients that need it keep retrying",
            R::TOPIC
        );
    }
}
