//! An input is a properties file. Its pairs are tried as a node's settings and as dynamic configs.

use std::fmt::Display;
use std::sync::LazyLock;

use skidway_settings::{
    Definition, Settings, Source, check_broker_config, check_topic_config, node_definitions,
    topic_definitions,
};
use skidway_text::properties;

type Pair = (String, String);

static DEFAULTS: LazyLock<Settings> =
    LazyLock::new(|| Settings::from_pairs::<&str, &str>([]).unwrap());

const FROM_KAFKA: &str = "\u{feff}process.roles=broker,controller\r
node.id : 1\r
controller.quorum.voters=1@localhost:9093,\\\r
    2@[::1]:9094\r
listeners=PLAINTEXT://:9092,CONTROLLER://localhost:9093\r
advertised.listeners=PLAINTEXT://localhost:9092\r
controller.listener.names=CONTROLLER\r
inter.broker.listener.name=PLAINTEXT\r
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT\r
! A comment\r
num.io.threads 8\r
broker.rack=\\u00e9ast\r
log.retention.hours=168";

const SECURED: &str = "listeners=IN://127.0.0.1:9092,OUT://0.0.0.0:9094
advertised.listeners=IN://localhost:9092,OUT://example.org:9094
listener.security.protocol.map=IN:PLAINTEXT,OUT:SASL_SSL
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.out.ssl.keystore.location=node.pem
ssl.keystore.type=PEM
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:a;User:b
memory=512MiB";

const THROTTLED: &str = "leader.replication.throttled.replicas=0:1,1:2";

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    LazyLock::force(&DEFAULTS);
    let line = |it: &Definition| match it.default {
        Some(value) => format!("{}={value}\n", it.name),
        None => format!("#{}=1\n", it.name),
    };
    let groups = [node_definitions(), topic_definitions()].map(|all| all.chunks(3));
    let defaults = groups.into_iter().flatten().map(|group| group.iter().map(line).collect());
    let texts = defaults.chain([FROM_KAFKA, SECURED, THROTTLED].map(String::from));
    let utf16 = "\u{feff}node.id=2".encode_utf16().flat_map(u16::to_le_bytes);
    texts.map(String::into_bytes).chain([utf16.collect()]).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let Some(pairs) = parse(input) else {
        return false;
    };
    let line = |(key, value): &Pair| format!("{}={}\n", escape(key), escape(value));
    let written = String::from_iter(pairs.iter().map(line));
    assert_eq!(parse(written.as_bytes()).as_ref(), Some(&pairs));

    let dynamic = pairs.iter().filter(|pair| check_dynamic(pair)).count();
    match Settings::review(pairs) {
        Ok(settings) => {
            for listener in settings.listeners() {
                settings.advertised(&listener, 1);
            }
            settings.advertised_to_peers(1);
            settings.topic::<&str, &str>([]);
            assert!(!settings.describe_broker(3).is_empty());
            true
        }
        Err(problems) => {
            assert!(!problems.is_empty());
            problems.iter().for_each(check_message);
            dynamic > 0
        }
    }
}

fn parse(bytes: &[u8]) -> Option<Vec<Pair>> {
    let all = properties::parse(bytes).ok()?;
    assert!(all.is_sorted_by(|one, next| one.line < next.line));
    Some(all.into_iter().map(|it| (it.key, it.value)).collect())
}

fn escape(text: &str) -> String {
    let escape = |unit| match char::from_u32(u32::from(unit)) {
        Some(plain) if plain.is_ascii_alphanumeric() => plain.into(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

/// What is accepted must take effect, since one that fails when it is read is passed over.
fn check_dynamic((name, value): &Pair) -> bool {
    let on_topic = check_topic_config(name, value).inspect_err(check_message);
    if on_topic.is_ok() {
        DEFAULTS.topic([(name, value)]);
        let described = DEFAULTS.describe_topic([(name, value)], 3);
        assert!(described.iter().any(|it| it.name == *name && it.source == Source::Topic));
    }
    let on_broker = check_broker_config(name, value).inspect_err(check_message);
    if on_broker.is_ok() {
        let described = DEFAULTS.with_dynamic([(name, value)], []).describe_cluster();
        assert!(described.iter().any(|it| it.name == *name));
    }
    on_topic.is_ok() || on_broker.is_ok()
}

/// It goes to a terminal or a log.
fn check_message(error: &impl Display) {
    let message = error.to_string();
    let is_control = |c: char| c.is_control() && c != '\n';
    assert!(!message.contains(is_control), "{message:?}");
}
