//! SaslHandshake, SaslAuthenticate, and the APIs of credentials.

use anyhow::{Context, Result};
use skidway_protocol::messages::describe_user_scram_credentials_request::UserName;
use skidway_protocol::messages::*;
use skidway_security::scram::{ClientLogin, Hash};
use skidway_test_kit::client::{authenticate_request, handshake_request};
use skidway_test_kit::samples::{deletion, upsertion};

use super::{HASH, PASSWORD, prove};
use crate::scripts::setup::text;
use crate::session::Session;

const SCRAM: &str = "SCRAM-SHA-256";

/// Notes whether the connection still serves, and gives it up.
fn note_served(s: &mut Session, step: &str) -> Result<()> {
    let served = s.take_connection()?.call(0, &ApiVersionsRequest::default()).is_ok();
    s.note(&format!("{step}, served"), &served);
    Ok(())
}

pub(crate) fn handshakes(s: &mut Session) -> Result<()> {
    let user = s.create_user("alice")?;
    s.ask("a port without logins", &handshake_request(SCRAM))?;
    for mechanism in ["PLAIN", "scram-sha-256", ""] {
        s.connect_to_login_port()?;
        s.ask(&format!("mechanism {mechanism:?}"), &handshake_request(mechanism))?;
        note_served(s, &format!("after {mechanism:?}"))?;
    }
    for (step, password) in [("right", PASSWORD), ("wrong", "pen")] {
        s.connect_to_login_port()?;
        s.ask(&format!("before the {step} password"), &handshake_request(SCRAM))?;
        let (version, connection) = (s.version, s.connection()?);
        let mut say = |bytes: Vec<u8>| {
            if version == 1 {
                return Ok(connection.call(2, &authenticate_request(bytes))?.auth_bytes);
            }
            connection.send_bytes(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat())?;
            connection.receive_frame()?.context("closed")
        };
        let proof = prove(&user, password, &mut say)?;
        let last = say(proof).map(|token| token.len()).ok();
        s.note(&format!("the {step} password"), &last);
        note_served(s, step)?;
    }
    Ok(())
}

pub(crate) fn authentications(s: &mut Session) -> Result<()> {
    let (alice, bob) = (s.create_user("alice")?, s.create_user("bob")?);
    let ask = |s: &mut Session, step: &str, request: SaslAuthenticateRequest| {
        s.ask_and(step, &request, |_, reply| {
            reply.auth_bytes.truncate("v=".len());
            // Kafka counts down from the moment of the proof.
            reply.session_lifetime_ms = (reply.session_lifetime_ms + 30_000) / 60_000;
        })?;
        note_served(s, step)
    };
    ask(s, "a port without logins", authenticate_request(Vec::new()))?;
    for (step, password) in [("the right password", PASSWORD), ("a wrong password", "pen")] {
        s.connect_to_login_port()?;
        let proof = s.begin_login(&alice, password)?;
        ask(s, step, proof)?;
    }
    let unknown = ClientLogin::new(HASH, "nobody", &[7; 24]).1;
    for (step, first) in [("an unknown user", unknown), ("nonsense", b"n,,".into())] {
        s.connect_to_login_port()?;
        s.call(1, &handshake_request(SCRAM))?;
        ask(s, step, authenticate_request(first))?;
    }
    s.connect_to_login_port()?;
    s.ask("no handshake", &authenticate_request(Vec::new()))?;
    s.log_in(&alice)?;
    ask(s, "once logged in", authenticate_request(Vec::new()))?;
    for (step, user) in [("again", &alice), ("again, as another", &bob)] {
        s.log_in(&alice)?;
        let proof = s.begin_login(user, PASSWORD)?;
        ask(s, step, proof)?;
    }
    Ok(())
}

pub(crate) fn credentials(s: &mut Session) -> Result<()> {
    let (alice, bob) = (s.create_user("alice")?, s.name("bob").to_string());
    let both = Hash::ALL.map(|hash| upsertion(&s.name("carol"), hash, PASSWORD));
    let good = upsertion(&bob, Hash::Sha512, PASSWORD);
    for (step, deletions, upsertions) in [
        ("nothing", vec![], vec![]),
        ("no name", vec![], vec![upsertion("", HASH, PASSWORD)]),
        ("few iterations", vec![], vec![good.clone().with_iterations(4095)]),
        ("many iterations", vec![], vec![good.clone().with_iterations(16385)]),
        ("an unknown mechanism", vec![], vec![good.clone().with_mechanism(3)]),
        ("twice", vec![], vec![good.clone(), good.clone()]),
        ("set and deleted", vec![deletion(&alice, HASH)], vec![upsertion(&alice, HASH, PASSWORD)]),
        ("deleting what is not there", vec![deletion(&alice, Hash::Sha512)], vec![]),
        ("a new user", vec![], vec![good.clone()]),
        ("a second mechanism", vec![], vec![upsertion(&bob, HASH, PASSWORD)]),
        ("deleting", vec![deletion(&alice, HASH)], vec![]),
        ("both mechanisms at once", vec![], both.into()),
    ] {
        let request = AlterUserScramCredentialsRequest::default().with_deletions(deletions);
        s.ask(step, &request.with_upsertions(upsertions))?;
    }
    s.settle()?;
    for (step, users) in [
        ("describing one", Some(vec![&bob])),
        ("describing one twice", Some(vec![&bob, &bob])),
        ("describing a deleted one", Some(vec![&alice])),
        ("describing null", None),
        ("describing none", Some(vec![])),
    ] {
        let named = |user: &String| UserName::default().with_name(text(user));
        let users = users.map(|users| users.into_iter().map(named).collect());
        let request = DescribeUserScramCredentialsRequest::default().with_users(users);
        s.ask_and(step, &request, |_, reply| {
            reply.results.retain(|it| *it.user == *alice || *it.user == *bob);
            for result in &mut reply.results {
                result.credential_infos.sort_by_key(|it| it.mechanism);
            }
        })?;
    }
    Ok(())
}
