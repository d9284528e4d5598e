use skidway_security::{Mechanism, Secret};
use skidway_settings::{ClientAuth, PeerSecrets, Secrets, Settings, StoreSource, same_setting};

use crate::{NONE, error_message, node};

const KEYS: &str = "ssl.keystore.location=node.pem ssl.truststore.location=ca.pem";

#[test]
fn each_listener_has_its_own_address_and_protection() {
    let settings = node(&format!(
        "listeners=inside://a:1,SSL://:2,SASL_SSL://a:3,CONTROLLER://localhost:4 listen=a:9 {KEYS} \
         advertised.listeners=SSL://b:20 listener.security.protocol.map=INSIDE:sasl_plaintext \
         ssl.key.location=node.key ssl.client.auth=required \
         listener.name.inside.sasl.enabled.mechanisms=plain \
         listener.name.sasl.ssl.ssl.keystore.location=other.pem"
    ));
    let settings = settings.unwrap();
    let listeners = settings.listeners();
    let advertised = listeners.iter().map(|it| {
        let address = settings.advertised(it, it.address.port).unwrap();
        format!("{}://{address}", it.name)
    });
    let expected = ["INSIDE://a:9", "SSL://b:20", "SASL_SSL://a:3"];
    assert_eq!(Vec::from_iter(advertised), expected);

    let [inside, ssl, both] = listeners.try_into().unwrap();
    assert_eq!(inside.sasl.unwrap().mechanisms, [Mechanism::Plain]);
    assert_eq!(both.sasl.unwrap().mechanisms, Mechanism::ALL[1..]);
    assert!(inside.tls.is_none() && ssl.sasl.is_none() && settings.peer_tls().is_none());
    let (ssl, both) = (ssl.tls.unwrap(), both.tls.unwrap());
    assert_eq!(ssl.client_auth, ClientAuth::Required);
    assert_eq!(both.client_auth, ClientAuth::None);
    assert_eq!(ssl.key, StoreSource::File("node.key".into()));
    assert_eq!(both.key, StoreSource::File("other.pem".into()));
}

#[test]
fn a_listener_that_should_be_protected_is_never_opened_in_the_clear() {
    for line in [
        "listeners=SSL://:9093",
        "listeners=sasl_ssl://:9093 listen=a:1",
        "listener.security.protocol.map=PLAINTEXT:SSL",
        "listeners=PLAINTEXT://:1 listener.security.protocol.map=PLAINTEXT:SSL",
    ] {
        assert!(error_message(line).starts_with("ssl.keystore.location must"));
        let settings = node(&format!("{line} {KEYS}")).unwrap();
        assert!(settings.listeners()[0].tls.is_some(), "{line}");
    }
}

#[test]
fn a_setting_that_would_not_protect_as_it_suggests_is_refused() {
    let cluster = "controller.quorum.voters=1@localhost:1";
    let peer_tls = format!("{KEYS} listener.security.protocol.map=CONTROLLER:SSL");
    for (line, words) in [
        (KEYS, "no listener uses TLS"),
        ("sasl.first.users.file=a", "no listener uses SASL"),
        ("super.users=User:a", "without authorizer.class.name"),
        ("http.tls=true", "HTTP uses TLS"),
        ("http.allowed.hosts=example.com:9644", "without ports"),
        ("http.allowed.hosts=*example.com", "without ports"),
        ("listener.name.http.ssl.client.auth=required", "does not use TLS"),
        (
            &format!(
                "{peer_tls} http.tls=true listener.name.http.ssl.client.auth=requested \
                 listener.name.controller.ssl.truststore.location=ca.pem"
            ),
            "signs none for clients",
        ),
        ("super.users=admin", "User:NAME"),
        ("authorizer.class.name=com.example.Ranger", "StandardAuthorizer"),
        ("sasl.enabled.mechanisms=GSSAPI", "SCRAM-SHA-256"),
        ("ssl.enabled.protocols=TLSv1.1", "TLSv1.2"),
        (&format!("listeners=SSL://:1 {KEYS} ssl.truststore.certificates=a"), "set only one"),
        ("listeners=OTHER://:1", "Map OTHER"),
        ("advertised.listeners=SASL_PLAINTEXT://a:1", "not among"),
        ("listener.name.typo.ssl.client.auth=required", "no such listener"),
        ("listener.name.plaintext.ssl.client.auth=required", "does not use TLS"),
        ("listener.security.protocol.map=CONTROLLER:SASL_SSL", "peer.secret.file"),
        ("listeners=SSL://:1 ssl.keystore.location=a ssl.client.auth=requested", "truststore"),
        (&format!("listeners=SASL_SSL://:1 {KEYS} ssl.client.auth=required"), "only SSL"),
        (&peer_tls, "listener.name.controller.ssl.truststore.location"),
        (
            &format!(
                "{peer_tls} listeners=SSL://:1 ssl.client.auth=required \
                 listener.name.controller.ssl.truststore.location=ca.pem"
            ),
            "signs none for clients",
        ),
        (
            &format!("listeners=SSL://:1 {KEYS} ssl.principal.mapping.rules=RULE:^a$/b/"),
            "set ssl.client.auth",
        ),
        (
            &format!(
                "listeners=SSL://:1 {KEYS} listener.name.SSL.ssl.client.auth=required \
                 listener.name.ssl.ssl.client.auth=none"
            ),
            "another spelling",
        ),
        (&format!("{cluster} security.inter.broker.protocol=SSL"), "encrypted"),
        (&format!("{cluster} inter.broker.listener.name=SASL_PLAINTEXT"), "peer.secret.file"),
    ] {
        assert!(error_message(line).contains(words), "{line}: {}", error_message(line));
    }
    let trusting = format!("{peer_tls} listener.name.controller.ssl.truststore.location=nodes.pem");
    let tls = node(&trusting).unwrap().peer_tls().unwrap();
    assert_eq!(tls.client_auth, ClientAuth::Required);
    assert_eq!(tls.truststore.unwrap(), StoreSource::File("nodes.pem".into()));
}

#[test]
fn the_http_port_requires_a_certificate_only_by_a_setting_of_its_own() {
    let shared = format!("listeners=SSL://:1 {KEYS} ssl.client.auth=required");
    let client_auth = |more: &str| {
        let settings = node(&format!("{shared} {more}")).unwrap();
        settings.http_tls().map(|it| it.client_auth)
    };
    assert_eq!(client_auth("http.tls=false"), None);
    assert_eq!(client_auth("http.tls=true"), Some(ClientAuth::Requested));
    let own = "http.tls=true listener.name.http.ssl.client.auth=required";
    assert_eq!(client_auth(own), Some(ClientAuth::Required));
    node("http.tls=true ssl.keystore.location=node.pem").unwrap();
}

#[test]
fn a_non_loopback_peer_port_needs_authentication_or_an_opt_out() {
    let check =
        |line, address: &str| node(line).unwrap().check_peer_port(&address.parse().unwrap());
    assert!(check("", "0.0.0.0:1").is_err() && check("", "a:1").is_err());
    check("", "127.0.0.1:1").unwrap();
    check("peer.secret.file=a", "a:1").unwrap();
    check("peer.allow.unauthenticated=true", "a:1").unwrap();
}

#[test]
fn secrets_outlast_dynamic_configs_and_are_never_shown() {
    let secrets = Secrets {
        peer: Some(PeerSecrets::new(Secret::new("hunter2"), None)),
        first_users: [("admin".into(), Secret::new("hunter2"))].into(),
    };
    let settings = Settings::default().with_secrets(secrets.clone());
    let settings = settings.with_dynamic(NONE, NONE);
    assert_eq!(*settings.secrets(), secrets);
    let shown = format!("{settings:?} {:?}", settings.describe_broker(3));
    assert!(!shown.contains("hunter2") && !shown.contains("104, 117"));
}

#[test]
fn a_stronger_source_replaces_a_listeners_setting_however_it_is_spelled() {
    let is_same = |other| same_setting("listener.name.sasl_ssl.ssl.client.auth", other);
    assert!(is_same("listener.name.SASL.SSL.ssl.client.auth"));
    assert!(!is_same("listener.name.sasl_ssl.ssl.key.location"));
    assert!(!is_same("listener.name.ssl.ssl.client.auth") && !is_same("ssl.client.auth"));
}

#[test]
fn the_tls_settings_of_kafkas_guides_are_taken_and_no_password_is_shown() {
    let settings = node(
        "listeners=SSL://:1,B://:2 listener.security.protocol.map=B:SSL ssl.keystore.type=jks \
         ssl.keystore.location=a.jks ssl.keystore.password=hunter2 ssl.key.password=hunter2 \
         ssl.truststore.certificates=hunter2 ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1 \
         ssl.endpoint.identification.algorithm= listener.name.b.ssl.protocol=TLS \
         listener.name.b.ssl.keystore.certificate.chain=hunter2",
    );
    let settings = settings.unwrap();
    let [first, second] = settings.listeners().try_into().unwrap();
    let (first, second) = (first.tls.unwrap(), second.tls.unwrap());
    assert_eq!(first.keystore_password, Some(Secret::new("hunter2")));
    assert!(first.versions.tls12 && !first.versions.tls13);
    assert!(matches!(second.key, StoreSource::Inline(..)));
    assert_eq!(settings.ignored().len(), 2);
    let shown = format!("{settings:?} {first:?} {:?}", settings.describe_broker(1));
    assert!(!shown.contains("hunter2"));
}
