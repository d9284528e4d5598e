//! Each way of being set up wrongly has an error that names it, and is not retried.

use std::net::{Ipv4Addr, TcpListener};
use std::thread;

use bytes::BytesMut;
use skidway_client::admin::NewUser;
use skidway_client::{
    Admin, AdminBuilder, Consumer, ErrorKind, Login, Mechanism, Producer, Record, Tls,
};
use skidway_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeResponse,
};
use skidway_protocol::{ApiKey, encode_response};
use skidway_test_kit::CertificateAuthority;

use super::{MECHANISMS, PASSWORD, Port, alice, secured};
use crate::cluster::fresh_name;
use crate::connecting::{assert_says, correct_reply, refusing_address, serve};
use crate::{HANG_TIMEOUT, unless_hung};

async fn assert_refused(builder: AdminBuilder, kind: ErrorKind, words: &str) {
    let builder = builder.connect_timeout(HANG_TIMEOUT);
    let at_start = unless_hung(builder.clone().connect()).await.unwrap_err();
    let at_first_call = unless_hung(builder.build().unwrap().topics()).await.unwrap_err();
    for error in [at_start, at_first_call] {
        assert_says(&error, kind, &[words]);
        assert!(!error.is_retriable() && !error.to_string().contains("hunter"));
    }
}

#[tokio::test]
async fn a_wrong_password_is_final_even_while_another_broker_is_down() {
    let (_held, absent) = refusing_address();
    let bootstrap = format!("{absent},{}", secured().at(Port::SaslTls));
    for mechanism in MECHANISMS {
        let wrong = Login::new(mechanism, "alice", "hunter3");
        let admin = Admin::builder(&bootstrap).tls(secured().tls()).login(wrong);
        assert_refused(admin, ErrorKind::Unauthorized, "as \"alice\": Authentication failed").await;
    }
}

#[tokio::test]
async fn producers_and_consumers_that_connect_in_the_background_report_a_wrong_password() {
    let (address, topic) = (secured().at(Port::Sasl), fresh_name());
    let wrong = Login::new(Mechanism::ScramSha256, "alice", "hunter3");
    let producer = Producer::builder(&address).login(wrong.clone()).build().unwrap();
    let sent = async { producer.send(Record::to(&topic)).await?.await };
    assert_eq!(unless_hung(sent).await.unwrap_err().kind(), ErrorKind::Unauthorized);

    let consumer = Consumer::builder(&address).login(wrong).group(fresh_name());
    let consumer = consumer.build().unwrap();
    consumer.subscribe([&topic]).unwrap();
    let error = unless_hung(consumer.poll()).await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Unauthorized);
}

#[tokio::test]
async fn a_port_of_another_kind_is_recognised() {
    use ErrorKind::{Protocol, Unauthorized};
    let (at, tls) = (|port| secured().admin(port), || secured().tls());
    let login = || alice(Mechanism::ScramSha512);
    let wanted = "wants a login (";
    for (builder, kind, words) in [
        (at(Port::MutualTls), Protocol, "expects TLS"),
        (at(Port::SaslTls).login(login()), Protocol, "expects TLS"),
        (at(Port::Open).tls(tls()), Protocol, "has no TLS"),
        (at(Port::Sasl).tls(tls()).login(login()), Protocol, "has no TLS"),
        (at(Port::Sasl), Unauthorized, wanted),
        (at(Port::SaslTls).tls(tls()), Unauthorized, wanted),
        (at(Port::Open).login(login()), Protocol, "takes no login"),
        (at(Port::Renewing).tls(tls()).login(login()), Unauthorized, "only SCRAM-SHA-256"),
    ] {
        assert_refused(builder, kind, words).await;
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_on_everyone_gives_a_retriable_error() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let builder = Admin::builder(&listener.local_addr().unwrap().to_string());
    thread::spawn(move || listener.incoming().for_each(drop));
    let tls = Tls::trusting(CertificateAuthority::new().certificate()).unwrap();
    let error = unless_hung(builder.tls(tls).connect()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unreachable && error.is_retriable(), "{error:?}");
}

#[tokio::test]
async fn a_certificate_must_be_of_a_trusted_authority_and_name_the_host() {
    let (secured, stranger) = (secured(), CertificateAuthority::new());
    let distrusting = Tls::trusting(stranger.certificate()).unwrap();
    let admin = secured.admin(Port::SaslTls).tls(distrusting);
    assert_refused(admin, ErrorKind::Untrusted, "no authority").await;
    let by_name = secured.at(Port::SaslTls).replace("127.0.0.1", "localhost");
    let admin = Admin::builder(&by_name).tls(secured.tls());
    assert_refused(admin, ErrorKind::Untrusted, "not valid for name \"localhost\"").await;
    for tls in [secured.tls(), secured.mutual_tls(&stranger)] {
        let admin = secured.admin(Port::MutualTls).tls(tls);
        assert_refused(admin, ErrorKind::Unauthorized, "wants a certificate").await;
    }
}

#[tokio::test]
async fn a_server_that_does_not_know_the_password_is_not_trusted() {
    for (iterations, fault) in [(4096, "signature"), (1, "iteration"), (u32::MAX, "iteration")] {
        let impostor = serve(move |request, address| {
            let (mut frame, header) = (BytesMut::new(), request.header());
            match header.api {
                ApiKey::SaslHandshake => {
                    encode_response(&mut frame, header, &SaslHandshakeResponse::default())
                }
                ApiKey::SaslAuthenticate => {
                    let token = request.decode::<SaslAuthenticateRequest>().unwrap().auth_bytes;
                    let reply = match str::from_utf8(&token).unwrap().strip_prefix("n,,n=alice,") {
                        Some(nonce) => format!("{nonce}more,s=c2FsdA==,i={iterations}"),
                        None => format!("v={}=", "A".repeat(43)),
                    };
                    let response =
                        SaslAuthenticateResponse::default().with_auth_bytes(reply.into());
                    encode_response(&mut frame, header, &response)
                }
                _ => return correct_reply(request, address),
            }
            .unwrap();
            frame.into()
        });
        let admin = Admin::builder(&impostor).login(alice(Mechanism::ScramSha256));
        assert_refused(admin, ErrorKind::Untrusted, fault).await;
    }
}

#[tokio::test]
async fn bad_keys_and_logins_are_refused_before_any_connection_and_nothing_shows_a_secret() {
    let authority = CertificateAuthority::new();
    let [one, other] = ["a", "b"].map(|name| authority.issue(name, Ipv4Addr::LOCALHOST.into()));
    let tls = Tls::trusting(format!("\u{feff}{}", authority.certificate().replace('\n', "\r\n")));
    let tls = tls.unwrap();
    let key_line = one.lines().nth(1).unwrap();
    for (chain, key, fault) in [
        ("", &*one, "no certificate"),
        (&one, &authority.certificate(), "no private key"),
        (&one, &other, "not the private key's"),
        (&one, &one.replace("PRIVATE", "ENCRYPTED PRIVATE"), "needs a password"),
        (&other, &one.replace("-----\n", "----"), "not valid PEM"),
    ] {
        let error = tls.clone().identity(chain, key).unwrap_err();
        assert_says(&error, ErrorKind::InvalidInput, &[fault]);
        assert!(!error.to_string().contains(key_line));
    }
    let (_held, absent) = refusing_address();
    let builder = Producer::builder(&absent.to_string()).tls(tls.identity(&one, &one).unwrap());
    for (user, password) in [("", "a"), ("a", ""), ("a\0b", "a")] {
        let built = builder.clone().login(Login::new(Mechanism::Plain, user, password)).build();
        assert_eq!(built.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let shown =
        format!("{:?}", (builder.login(alice(Mechanism::Plain)), NewUser::new("a", PASSWORD)));
    assert!(shown.contains("Tls { has_identity: true, .. }"), "{shown}");
    assert!(shown.contains("user: \"alice\", .. }") && shown.contains("password: [hidden]"));
}
