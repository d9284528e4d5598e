//! TLS and logins, and the commands for users and ACLs.

use std::io::{Read, Write};
use std::process::Command;

use anyhow::ensure;
use serde_json::json;
use skidway_test_kit::{CertificateAuthority, Node, eventually, wait_until};

use super::{Skidway, skidway, skidway_at, terminal};
use crate::security::{PASSWORD, second_listener, set, with_acls, with_listener, write};

/// A node with a second listener, and the path of its authority's certificate.
fn node(protocol: &str, authority: &CertificateAuthority) -> (Node, String) {
    let node = with_listener(Node::isolated(), protocol);
    let keys = write(&node, "node.pem", &authority.issue("node", node.address().ip()));
    let trusted = write(&node, "ca.pem", &authority.certificate());
    (set(node, &[&format!("ssl.keystore.location={keys}")]), trusted)
}

/// A broker learns of a change a moment after it is made.
fn until_it_exits(code: i32, command: impl Fn() -> Skidway) {
    eventually(|| {
        let finished = command().run();
        ensure!(finished.code == Some(code), "{finished:?}");
        Ok(())
    });
}

#[test]
fn each_missing_flag_is_named_and_a_password_may_come_from_anywhere_but_the_command_line() {
    let (mut node, ca) = node("SASL_SSL", &CertificateAuthority::new());
    node.start_with(|it| _ = it.env("SKIDWAY_CLIENT_PASSWORD", "not a setting"));
    let other = write(&node, "other.pem", &CertificateAuthority::new().certificate());
    let list =
        |flags: &str| skidway_at(second_listener(&node), format!("topic list {flags}").trim());
    let alice = format!("--tls-ca {ca} --user alice");
    let from_file = || list(&format!("{alice} --password-file input"));

    list("").fails(1, &["expects TLS", "--tls"]);
    list(&format!("--tls-ca {other}")).fails(1, &["untrusted", "--tls-ca"]);
    list("--tls-ca input").fed("text").fails(2, &["input", "no certificate"]);
    list("--tls-ca input").fed([0xce; 4]).fails(2, &["keytool"]);
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../engine/tls/tests/samples");
    let store =
        || list("--tls-ca input").fed(std::fs::read(format!("{samples}/trust.p12")).unwrap());
    store().fails(2, &["needs a password", "--tls-ca-password-file"]);
    store().with(|it| it.env("SKIDWAY_CLIENT_TLS_CA_PASSWORD", "secret")).fails(1, &["untrusted"]);
    list(&format!("--tls-ca {ca}")).fails(1, &["wants a login", "--user"]);
    list(&alice).fails(2, &["no password", "--password-file"]);
    list("--password-file input").fails(2, &["no user"]);
    from_file().fails(2, &["cannot read a password"]);
    let finished = from_file().fed("hunter3").fails(1, &["invalid user name or password"]);
    assert!(!finished.stderr.contains("hunter3"));
    let blank = from_file().fed("hunter3 \n");
    blank.fails(1, &["ends with a blank", "invalid user name or password"]);
    let plain = from_file().fed(PASSWORD).with(|it| it.arg("--mechanism=plain"));
    plain.fails(1, &["only SCRAM-SHA-256", "--mechanism"]);
    skidway(&node, &format!("topic list --tls-ca {ca}")).fails(1, &["has no TLS"]);

    from_file().fed(format!("\u{feff}{PASSWORD}\r\n")).text();
    let variables = [
        ("SKIDWAY_CLIENT_TLS", "true"),
        ("SSL_CERT_FILE", &ca),
        ("SKIDWAY_CLIENT_USER", "alice"),
        ("SKIDWAY_CLIENT_PASSWORD", PASSWORD),
        ("SKIDWAY_CLIENT_MECHANISM", "SCRAM-SHA-512"),
    ];
    list("").with(|it| it.envs(variables)).text();
    list("--user bob").with(|it| it.envs(variables)).fails(2, &["no password"]);

    let (mut screen, terminal) = terminal();
    let keyboard = terminal.try_clone().unwrap();
    let asking = list(&alice).with(|it| it.stdin(keyboard).stderr(terminal)).start();
    let mut prompt = [0; "Password of alice: ".len()];
    screen.read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"Password of alice: ");
    // What is typed before the echo is off is dropped.
    wait_until("the echo is off", || {
        let settings = Command::new("stty").arg("-a").stdin(screen.try_clone().unwrap()).output();
        String::from_utf8(settings.unwrap().stdout)
            .unwrap()
            .split_whitespace()
            .any(|it| it == "-echo")
    });
    writeln!(screen, "{PASSWORD}").unwrap();
    assert_eq!(asking.finish().code, Some(0));
}

#[test]
fn a_java_clients_file_works_as_it_is_and_yields_to_flags() {
    let authority = CertificateAuthority::new();
    let (node, ca) = node("SASL_SSL", &authority);
    let trusted = format!("ssl.truststore.location={ca}");
    let node = set(node, &[&trusted, "listener.name.sasl_ssl.ssl.client.auth=required"]).started();
    let identity = authority.issue("client", node.address().ip());
    let (key, certificate) = identity.split_at(identity.find("-----BEGIN CERT").unwrap());
    let [inline_key, inline_chain] =
        [key, certificate].map(|it| it.trim().replace('\n', " \\\n  "));
    let common = format!(
        "\u{feff}# Windows\nbootstrap.servers={}\nacks=all\nsecurity.protocol=SASL_SSL \n\
         ssl.truststore.type=PEM\n{trusted}\nsasl.mechanism=SCRAM-SHA-512\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n\
         \tusername=\"alice\" \\\n\tpassword=\"{PASSWORD}\";\n",
        second_listener(&node)
    );
    let inline =
        format!("ssl.keystore.key={inline_key}\nssl.keystore.certificate.chain={inline_chain}");
    let run = |flags: &str, more: &str| {
        let line = format!("topic list --timeout 2m --command-config input {flags}");
        let command =
            Skidway::new(line.trim()).fed(format!("{common}{more}").replace('\n', "\r\n"));
        // Nothing listens there.
        command.with(|it| it.env("SKIDWAY_BOOTSTRAP", format!("{}:21099", node.address().ip())))
    };
    run("", &inline).text();
    run("", "").fails(1, &["wants a certificate", "--tls-cert"]);
    let (key, certificate) = (write(&node, "key", key), write(&node, "crt", certificate));
    run(&format!("--tls-cert {certificate} --tls-key {key}"), "").text();
    run(&format!("--tls-cert {certificate}"), &inline).fails(2, &["no private key", "--tls-key"]);
    run("--user bob", &inline).fails(2, &["no password"]);
    run("", "ssl.keystore.type=BCFKS").fails(2, &["input", "keytool"]);
}

#[test]
fn a_new_user_can_do_what_the_acls_allow_until_either_is_removed() {
    let node = with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT")).started();
    let admin = |line: &str| skidway(&node, line);
    let carol = |line: &str| {
        let command = skidway_at(
            second_listener(&node),
            &format!("{line} --user carol --mechanism scram-sha-512"),
        );
        command.with(|it| it.env("SKIDWAY_CLIENT_PASSWORD", " a b"))
    };
    admin("user set carol").fails(2, &["standard input", "empty"]);
    let set = admin("user set carol --only SCRAM-SHA-512 --iterations 5000");
    assert_eq!(set.fed(" a b\n").json(), json!({ "user": "carol" }));
    until_it_exits(0, || carol("topic list"));
    let credentials = json!([{ "mechanism": "SCRAM-SHA-512", "iterations": 5000 }]);
    let carols = json!({ "user": "carol", "credentials": credentials });
    assert_eq!(admin("user list").json()[2], carols);
    assert_eq!(admin("user list").rows()[3], "carol SCRAM-SHA-512 5000");
    carol("user list").fails(1, &["listing users", "error 31"]);

    let produce = || carol("produce orders").fed("paid\n");
    produce().fails(1, &["authorization failed"]);
    let added = admin("acl add carol --producer --topic ord --prefix").rows();
    assert_eq!(added[0], "Added 3 ACLs.");
    assert_eq!(added[2], "User:carol allow write topic ord prefixed *");
    until_it_exits(0, produce);
    let consume = || carol("consume orders --group g --from-beginning");
    consume().fails(1, &["authorization failed"]);
    admin("acl add User:carol --consumer --topic orders --group g").text();
    wait_until("all ACLs are listed", || admin("acl list carol").rows().len() == 7);
    assert_eq!(consume().text(), "paid\n");

    let denial = "* --deny --operation WRITE --topic * --host 127.0.0.1";
    let described = json!([{
        "principal": "User:*", "permission": "deny", "operation": "write",
        "resource_type": "topic", "name": "*", "pattern": "literal", "host": "127.0.0.1",
    }]);
    assert_eq!(admin(&format!("acl add {denial}")).json()["added"], described);
    until_it_exits(1, produce);
    assert_eq!(admin("acl list --topic other").json(), described);
    assert_eq!(admin("acl list bob").json(), described);
    assert_eq!(admin(&format!("acl remove {denial}")).json()["removed"], described);
    admin("acl remove carol --operation read --topic ord").fails(1, &["no such ACL"]);
    admin("acl remove bob --all --if-exists").text();
    assert_eq!(admin("acl remove carol --all").rows()[0], "Removed 6 ACLs.");

    admin("user delete carol alcie").fails(1, &["did you mean \"alice\""]);
    let deleted = admin("user delete carol dave --if-exists").json();
    assert_eq!(deleted, json!({ "deleted": ["carol"] }));
    until_it_exits(1, || carol("topic list"));
}

#[test]
fn an_acl_that_would_not_do_what_it_says_is_refused_before_any_connection() {
    let absent = Node::isolated();
    for (line, fault) in [
        ("add a --topic t", "no operation"),
        ("add a --producer", "no resource"),
        ("add a --producer --topic t --group g", "no operation is given for group"),
        ("add a --deny --operation write --group g", "means nothing"),
        ("add a --consumer --topic orders-*", "--prefix"),
        ("add a --consumer --topic t --host 10.0.0.0/8", "one IP address"),
        ("remove a", "no resource"),
        ("remove a --all --topic t", "cannot be used with"),
    ] {
        skidway(&absent, &format!("acl {line}")).fails(2, &[fault]);
    }
}
