use skidway_settings::Settings;

use crate::{error_message, node, pairs};

fn problems(line: &str) -> Vec<String> {
    let problems = Settings::review(pairs(line)).unwrap_err();
    problems.iter().map(|error| error.name().unwrap_or("-").to_owned()).collect()
}

#[test]
fn every_problem_is_listed() {
    let line = "log.dirs=/a,/a/ num.partitions=many plug.in=1 num.io.threads=8 listeners=nonsense \
                controller.quorum.bootstrap.servers=a:1,b:1 broker.session.timeout.ms=1";
    let expected = [
        "log.dirs",
        "num.partitions",
        "plug.in",
        "listeners",
        "controller.quorum.bootstrap.servers",
        "-",
    ];
    assert_eq!(problems(line), expected);
}

#[test]
fn a_refused_setting_causes_no_errors_about_others() {
    let line = "process.roles=broker controller.quorum.voters=nonsense";
    assert_eq!(problems(line), ["controller.quorum.voters"]);
}

#[test]
fn an_unknown_store_type_is_refused_with_advice_to_convert_it() {
    for name in ["ssl.keystore.type", "listener.name.a.ssl.truststore.type"] {
        assert!(error_message(&format!("{name}=BCFKS")).contains("keytool"));
    }
}

#[test]
fn a_config_providers_placeholder_is_never_taken_as_the_value() {
    let providers = "config.providers=file,env config.providers.env.class=Env";
    let message = error_message(&format!("{providers} broker.rack=${{env:RACK}}"));
    assert!(message.starts_with("broker.rack takes its value"), "{message}");
    node(providers).unwrap();
    node("broker.rack=${env:RACK}").unwrap();
}

#[test]
fn errors_escape_the_controller_listener_name() {
    for protocol in ["SSL", "SASL_SSL"] {
        let problems = Settings::review([
            ("controller.listener.names", "A\x1b[2J"),
            ("listener.security.protocol.map", &format!("A\x1b[2J:{protocol}")),
        ]);
        let problems = problems.unwrap_err();
        assert_eq!(problems[0].name(), Some("controller.listener.names"));
        assert!(problems.iter().all(|it| !it.to_string().contains('\x1b')));
    }
}

#[test]
fn only_data_directories_can_be_cordoned() {
    let cordon = |dirs| Settings::from_pairs([("log.dirs", "/a,/b"), ("cordoned.log.dirs", dirs)]);
    let covers = |dirs| cordon(dirs).unwrap().cordoned_dirs.covers(&["/a", "/b"]);
    assert_eq!(["", "/a", "/b/, /a", "*"].map(covers), [false, false, true, true]);
    assert!(cordon("/c").unwrap_err().to_string().contains("names /c, which is not one of"));
    assert!(cordon("*,/a").unwrap_err().to_string().contains("list nothing beside it"));
}

#[test]
fn a_kafka_setting_that_matters_passes_only_if_it_says_what_skidway_does() {
    for (name, same, different, cause) in [
        ("log.cleaner.enable", "TRUE", "false", "compaction"),
        ("log.cleaner.threads", "4", "0", "compaction"),
        ("log.flush.scheduler.interval.ms", "3000", "50", "log.flush.interval.ms"),
        ("remote.log.storage.system.enable", "false", "true", "tiered"),
        ("log.local.retention.ms", "-2", "3600000", "tiered"),
        ("log.local.retention.bytes", "-2", "1000000", "tiered"),
        ("client.quota.callback.class", "", "a.Quotas", "plug-in"),
        ("controller.quorum.auto.join.enable", "false", "true", "add-controller"),
        ("group.consumer.migration.policy", "DISABLED", "upgrade", "empty"),
        (
            "group.coordinator.rebalance.protocols",
            "classic,consumer,streams",
            "classic",
            "consumer",
        ),
        ("transaction.two.phase.commit.enable", "false", "true", "two-phase"),
    ] {
        let settings = node(&format!("{name}={same}")).unwrap();
        assert_eq!(settings.ignored(), [""; 0]);
        let message = error_message(&format!("{name}={different}"));
        let (_, reason) = message.split_once(&format!("{name}: ")).unwrap();
        assert!(reason.contains(cause), "{message}");
    }
}
