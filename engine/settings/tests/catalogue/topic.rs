use std::time::Duration;

use skidway_records::NodeId;
use skidway_settings::{Settings, Source, TopicConfig, check_topic_config};

use crate::{NONE, node};

#[test]
fn precedence_is_topic_then_broker_then_cluster_then_file() {
    let set = |name, millis| [(name, millis)];
    let retention = |config: TopicConfig| config.retention.unwrap().as_millis();
    let file = node("log.retention.hours=1 log.retention.minutes=2").unwrap();
    let cluster = file.with_dynamic(set("log.retention.ms", "3"), NONE);
    let broker = file.with_dynamic(set("log.retention.ms", "3"), set("log.retention.ms", "4"));
    assert_eq!(retention(file.topic(NONE)), 120_000);
    assert_eq!(retention(cluster.topic(NONE)), 3);
    assert_eq!(retention(broker.topic(NONE)), 4);
    assert_eq!(retention(broker.topic(set("retention.ms", "5"))), 5);

    let all = broker.describe_topic(set("retention.ms", "5"), 1);
    let described = all.iter().find(|it| it.name == "retention.ms").unwrap();
    let synonyms = described.synonyms.iter();
    assert_eq!(
        Vec::from_iter(synonyms.map(|it| (&*it.name, it.value.as_deref().unwrap(), it.source))),
        [
            ("retention.ms", "5", Source::Topic),
            ("log.retention.ms", "4", Source::DynamicBroker),
            ("log.retention.ms", "3", Source::DynamicCluster),
            ("log.retention.minutes", "2", Source::Static),
            ("log.retention.hours", "1", Source::Static),
            ("log.retention.ms", "604800000", Source::Default),
        ]
    );
}

#[test]
fn minus_one_is_no_limit_in_any_unit() {
    let config = node("log.retention.hours=-1").unwrap().topic(NONE);
    assert_eq!((config.retention, config.retention_bytes), (None, None));
}

#[test]
fn records_are_flushed_by_default() {
    let config = TopicConfig::default();
    assert!(!config.write_caching && !config.unclean_leader_election);
    assert_eq!(config.flush_interval, Duration::from_secs(1));
}

#[test]
fn the_minimum_of_in_sync_replicas_follows_the_replicas() {
    let minimums = |config: TopicConfig| [1, 2, 3, 5].map(|it| config.min_insync_replicas(it));
    let settings = Settings::default();
    assert_eq!(minimums(settings.topic(NONE)), [1, 1, 2, 2]);
    assert_eq!(minimums(settings.topic([("min.insync.replicas", "3")])), [1, 2, 3, 3]);
    let all = settings.describe_topic(NONE, 3);
    let described = all.iter().find(|it| it.name == "min.insync.replicas");
    assert_eq!(described.unwrap().value.as_deref(), Some("2"));
}

#[test]
fn a_bad_value_gets_kafkas_message() {
    for (name, value, reason) in [
        ("retention.ms", "soon", "Not a number of type LONG"),
        ("retention.ms", "-2", "Value must be at least -1"),
        ("segment.bytes", "2147483648", "Not a number of type INT"),
        ("compression.zstd.level", "23", "Value must be no more than 22"),
        ("write.caching", "yes", "Expected value to be either true or false"),
        ("message.timestamp.type", "", "String must be one of: CreateTime, LogAppendTime"),
    ] {
        assert_eq!(
            check_topic_config(name, value).unwrap_err().to_string(),
            format!("Invalid value {value} for configuration {name}: {reason}")
        );
    }
    let unknown = check_topic_config("log.retention.ms", "1").unwrap_err();
    assert_eq!(unknown.to_string(), "Unknown topic config name: log.retention.ms");
}

#[test]
fn a_feature_that_is_missing_can_only_be_left_off() {
    assert_eq!(check_topic_config("remote.storage.enable", " FALSE"), Ok(()));
    let refused = check_topic_config("remote.storage.enable", "true").unwrap_err();
    assert!(refused.to_string().ends_with("there is no tiered storage"));
}

#[test]
fn a_config_that_only_tunes_kafkas_internals_is_checked_and_changes_nothing() {
    for (name, good, bad) in [
        ("segment.jitter.ms", "60000", "-1"),
        ("segment.index.bytes", "1024", "3"),
        ("index.interval.bytes", "0", "-1"),
        ("file.delete.delay.ms", "1", "-1"),
        ("preallocate", "true", "yes"),
        ("compression.lz4.level", "17", "18"),
        ("local.retention.ms", "1000", "-3"),
        ("local.retention.bytes", "1000", "-3"),
        ("remote.log.copy.disable", "true", "1"),
        ("remote.log.delete.on.disable", "true", "1"),
        ("remote.copy.lag.ms", "1000", "-2"),
        ("remote.copy.lag.bytes", "1000", "-2"),
        ("errors.deadletterqueue.group.enable", "true", "1"),
        ("message.format.version", "2.8-IV1", "2"),
        ("message.format.version", "0.10.2.1", "latest.one"),
        ("message.downconversion.enable", "false", "no"),
    ] {
        assert_eq!(check_topic_config(name, good), Ok(()));
        assert!(check_topic_config(name, bad).is_err(), "{name}={bad}");
        let settings = Settings::default();
        assert_eq!(settings.topic([(name, good)]), TopicConfig::default());
        let all = settings.describe_topic([(name, good)], 1);
        let described = all.iter().find(|it| it.name == name).unwrap();
        assert_eq!(described.value.as_deref(), Some(good));
    }
}

#[test]
fn the_old_limit_on_timestamps_holds_both_ways_unless_a_newer_one_is_set() {
    let old = ("message.timestamp.difference.max.ms", "5");
    let limits = |it: TopicConfig| [it.timestamp_before_max, it.timestamp_after_max];
    let settings = Settings::default();
    assert_eq!(check_topic_config(old.0, old.1), Ok(()));
    assert_eq!(limits(settings.topic([old])), [5, 5].map(Duration::from_millis));
    let both = settings.topic([old, ("message.timestamp.after.max.ms", "7")]);
    assert_eq!(limits(both), [5, 7].map(Duration::from_millis));
}

#[test]
fn only_the_internal_name_makes_tiny_segments() {
    assert!(node("log.segment.bytes=100").is_err());
    let settings = node("internal.log.segment.bytes=100").unwrap();
    assert_eq!(settings.topic(NONE).segment_bytes, 100);
}

#[test]
fn throttles_name_replicas_or_all() {
    let name = "leader.replication.throttled.replicas";
    let throttled = |value| {
        let config = Settings::default().topic([(name, value)]);
        [0, 1].map(|index| config.leader_throttled_replicas.contains(index, NodeId(2)))
    };
    assert_eq!(throttled("0:1, 1:2"), [false, true]);
    assert_eq!(throttled("*"), [true, true]);
    assert_eq!(throttled(""), [false, false]);
    assert!(check_topic_config(name, "0:1,*").is_err());
}
