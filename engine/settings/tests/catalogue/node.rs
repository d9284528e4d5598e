use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use skidway_settings::{
    ConfigError, Settings, Source, check_broker_config, check_topic_config, node_definitions,
    topic_definitions,
};

use crate::{NONE, error_message, node};

fn names_on_a_node() -> Vec<&'static str> {
    let all = node_definitions().iter().chain(topic_definitions());
    let own = node_definitions().iter().map(|entry| entry.name);
    own.chain(all.flat_map(|entry| entry.synonyms())).collect()
}

#[test]
fn every_default_is_valid() {
    let defaults = node_definitions().iter();
    let pairs = defaults.filter_map(|entry| Some((entry.name, entry.default?)));
    Settings::from_pairs(pairs).unwrap();
    for entry in topic_definitions() {
        let checked = entry.default.map(|it| check_topic_config(entry.name, it));
        assert_eq!(checked.unwrap_or(Ok(())), Ok(()));
    }
}

#[test]
fn no_name_has_two_meanings() {
    let ignored = include_str!("../../src/ignored.txt").lines();
    let mut seen = BTreeSet::new();
    for name in names_on_a_node().into_iter().chain(ignored) {
        assert!(seen.insert(name), "{name}");
    }
}

#[test]
fn a_kafka_setting_without_meaning_is_ignored_and_reported() {
    let settings = node("num.io.threads=8 num.partitions=3").unwrap();
    assert_eq!(settings.ignored(), ["num.io.threads"]);
    assert_eq!(settings.num_partitions, 3);
}

#[test]
fn an_unknown_setting_names_the_nearest() {
    assert!(error_message("log.retension.ms=1").ends_with(" log.retention.ms"));
    assert!(error_message("num.io.thread=1").ends_with(" num.io.threads"));
    assert!(error_message("max.message.bytes=1").ends_with(" message.max.bytes"));
}

#[test]
fn a_security_setting_is_refused_without_showing_its_value() {
    for name in [
        "ssl.cipher.suites",
        "listener.name.a.plain.sasl.jaas.config",
        "principal.builder.class",
        "listener.name.a.ssl.engine.factory.class",
    ] {
        let message = error_message(&format!("{name}=hunter2"));
        assert!(message.contains("security setting") && !message.contains("hunter2"));
    }
    node("security.inter.broker.protocol=PLAINTEXT authorizer.class.name=").unwrap();
}

#[test]
fn a_message_is_short_and_safe_for_a_terminal() {
    let message = error_message(&format!("\x1b[2J{}=1", "x".repeat(40_000)));
    assert!(message.len() < 1000 && !message.contains('\x1b'), "{message}");
}

#[test]
fn quotes_are_not_taken_for_part_of_a_path_or_a_rack() {
    for pair in ["log.dirs=\"/data\"", "log.dirs=/a,'/b'", "broker.rack=\"a\""] {
        assert!(error_message(pair).ends_with("without quotes"), "{pair}");
    }
    node("log.dirs=/john's").unwrap();
}

#[test]
fn sizes_take_units() {
    for size in ["1073741824", "1G", "1gb", "1024MiB"] {
        assert_eq!(node(&format!("memory={size}")).unwrap().memory, 1 << 30);
    }
    for size in ["", "G", "1.5G", "-1G", "1X", "512", "99999999999T"] {
        assert!(node(&format!("memory={size}")).is_err(), "{size}");
    }
}

#[test]
fn only_dynamic_settings_change_while_running() {
    let rate = "leader.replication.throttled.rate";
    assert_eq!(check_broker_config(rate, "5"), Ok(()));
    assert_eq!(check_broker_config("log.retention.ms", "5"), Ok(()));
    for name in ["node.id", "log.retention.hours", "queued.max.requests"] {
        let refused = ConfigError::ReadOnly(name.into());
        assert_eq!(check_broker_config(name, "5"), Err(refused));
    }
    let changed = Settings::default().with_dynamic([(rate, "5"), ("node.id", "5")], NONE);
    assert_eq!((changed.leader_throttled_rate, changed.node_id.0), (5, 1));
    assert_eq!(changed.with_dynamic(NONE, NONE), Settings::default());
}

#[test]
fn a_broker_describes_each_name_in_its_own_unit() {
    let settings = node("log.retention.hours=1").unwrap();
    let settings = settings.with_dynamic([("log.roll.ms", "5")], [("log.roll.ms", "6")]);
    let all = settings.describe_broker(3);
    let described = |name| {
        let found = all.iter().find(|it| it.name == name).unwrap();
        (found.value.as_deref(), found.source, found.read_only)
    };
    assert_eq!(described("log.retention.ms"), (Some("3600000"), Source::Static, false));
    assert_eq!(described("log.retention.hours"), (Some("1"), Source::Static, true));
    assert_eq!(described("log.retention.minutes"), (Some("60"), Source::Default, true));
    assert_eq!(described("log.roll.ms"), (Some("6"), Source::DynamicBroker, false));
    let [for_all] = &settings.describe_cluster()[..] else {
        panic!("one setting was changed for all brokers");
    };
    assert_eq!(for_all.value.as_deref(), Some("5"));
}

#[test]
fn a_number_that_follows_from_others_is_described_as_it_is_in_force() {
    let value = |line, replicas, name| {
        let all = node(line).unwrap().describe_broker(replicas);
        all.into_iter().find(|it| it.name == name).unwrap().value
    };
    for (line, replicas, name, expected) in [
        ("node.id=7", 1, "broker.id", "7"),
        ("", 1, "log.retention.hours", "168"),
        ("log.retention.ms=-1", 1, "log.retention.hours", "-1"),
        ("log.retention.ms=5", 1, "log.retention.hours", "1"),
        ("log.roll.ms=9223372036854775807", 1, "log.roll.hours", "2147483647"),
        ("", 2, "default.replication.factor", "2"),
        ("", 2, "min.insync.replicas", "1"),
        ("", 3, "min.insync.replicas", "2"),
        ("default.replication.factor=1", 3, "min.insync.replicas", "1"),
        ("", 3, "offsets.topic.replication.factor", "3"),
        ("", 3, "transaction.state.log.min.isr", "2"),
        ("advertise=a:1", 1, "advertised.listeners", "PLAINTEXT://a:1"),
        ("", 1, "listeners", "PLAINTEXT://127.0.0.1:9092"),
    ] {
        assert_eq!(value(line, replicas, name).unwrap(), expected, "{name}");
    }
    for described in Settings::default().describe_broker(1) {
        use skidway_settings::ConfigType::{List, Password, String};
        let is_text = matches!(described.kind, List | Password | String);
        assert!(is_text || described.value.is_some(), "{}", described.name);
    }
}

#[test]
fn a_tuning_key_is_checked_stored_and_described_at_any_time() {
    for name in ["log.cleaner.threads", "num.io.threads", "log.cleaner.backoff.ms"] {
        assert_eq!(check_broker_config(name, "5"), Ok(()));
        assert!(check_broker_config(name, "many").is_err());
        let changed = Settings::default().with_dynamic([(name, "5")], NONE);
        assert_eq!(changed.describe_cluster()[0].value.as_deref(), Some("5"));
    }
    let limit = "log.cleaner.io.max.bytes.per.second";
    assert_eq!(check_broker_config(limit, "1.0E7"), Ok(()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_value_is_refused_or_becomes_the_one_in_force(
        name in select(names_on_a_node()),
        value in "-?[0-9]{0,19}|[01a@:,*-]{0,8}|true|.{0,4}",
    ) {
        if let Ok(settings) = Settings::from_pairs([(name, &value)]) {
            settings.topic(NONE);
            let described = settings.describe_broker(3).into_iter().find(|it| it.name == name);
            prop_assert_eq!(described.unwrap().source, Source::Static);
        }
    }
}

#[test]
fn group_timeouts_that_no_member_could_meet_are_refused() {
    for name in ["group.consumer.session.timeout.ms", "group.max.session.timeout.ms"] {
        let error = Settings::from_pairs([(name, "5000")]).err().unwrap();
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn an_address_has_its_override_or_else_the_usual_limit_on_connections() {
    let limit = |line, ip: &str| node(line).unwrap().max_connections_from(ip.parse().unwrap());
    let line = "max.connections.per.ip=0 max.connections.per.ip.overrides=10.0.0.7:5,[::1]:6,::2:7";
    let ips = ["10.0.0.7", "::ffff:10.0.0.7", "::1", "::2", "10.0.0.8"];
    assert_eq!(ips.map(|ip| limit(line, ip)), [5, 5, 6, 7, 0]);
    assert_eq!(limit("max.connections.per.ip=0", "10.0.0.8"), 1);
    for bad in ["broker.example.com:5", "10.0.0.7", "10.0.0.7:-1"] {
        let message = error_message(&format!("max.connections.per.ip.overrides=::1:1,{bad}"));
        assert!(message.contains(&format!("found {bad:?}")), "{message}");
    }
}
