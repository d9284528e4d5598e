//! SaslHandshake and SaslAuthenticate: a client chooses a mechanism, and then logs in with it.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use skidway_metadata::User;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use skidway_security::scram::{ClientFirstMessage, Credential};
use skidway_security::{LoginError, Mechanism, Plain};

use super::access::{Authorization, Authorizer};
use super::handler::{Api, Call, Response};
use crate::client::Client;
use crate::client::login::{Exchange, LoginStage};
use crate::error::BadRequest;
use crate::shard::Shard;

impl Api for SaslHandshakeRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    /// Anyone may try to log in.
    fn authorize(&mut self, _: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::Pass
    }

    async fn handle(call: &Call, request: Self) -> SaslHandshakeResponse {
        let mut login = call.client.login.borrow_mut();
        let offered = login.mechanisms();
        let names = offered.iter().map(|it| it.name().into());
        let response = SaslHandshakeResponse::default().with_mechanisms(names.collect());
        if offered.is_empty() {
            return response.with_error_code(ResponseError::IllegalSaslState.code());
        }
        let chosen = Mechanism::named(&request.mechanism).filter(|it| offered.contains(it));
        let Some(mechanism) = chosen else {
            login.stage = LoginStage::Failed("its SASL mechanism is not enabled".into());
            return response.with_error_code(ResponseError::UnsupportedSaslMechanism.code());
        };
        let exchange = Exchange { mechanism, is_bare: call.version == 0, challenge: None };
        login.begin(exchange, call.shard.env.host.now());
        response
    }
}

impl Api for SaslAuthenticateRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    fn authorize(&mut self, _: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::Pass
    }

    async fn handle(call: &Call, request: Self) -> SaslAuthenticateResponse {
        let response = SaslAuthenticateResponse::default();
        match take_token(&call.shard, &call.client, &request.auth_bytes).await {
            Ok(token) => {
                let login = call.client.login.borrow();
                let has_begun =
                    call.version >= 1 && matches!(login.stage, LoginStage::Authenticated);
                let session = login.session().filter(|_| has_begun).unwrap_or_default();
                response.with_auth_bytes(token).with_session_lifetime_ms(session.as_millis() as i64)
            }
            Err((error, why)) => {
                response.with_error_code(error.code()).with_error_message(Some(why.into()))
            }
        }
    }
}

/// Answers a token that came as a frame of its own. A failure has no reply.
pub(crate) async fn answer_bare_token(
    shard: Rc<Shard>,
    client: Rc<Client>,
    token: Vec<u8>,
) -> Result<Response, BadRequest> {
    let reply = take_token(&shard, &client, &token).await;
    let frame = |token: Bytes| [&(token.len() as u32).to_be_bytes()[..], &token].concat();
    Ok(Response { pieces: Vec::from_iter(reply.map(frame).map(Bytes::from)), charges: Vec::new() })
}

/// Takes the client's login one step on, and gives the token to send back.
async fn take_token(
    shard: &Shard,
    client: &Client,
    token: &[u8],
) -> Result<Bytes, (ResponseError, String)> {
    let LoginStage::Exchanging(exchange) = client.login.borrow().stage.clone() else {
        let why = "No login is under way on this connection.";
        return Err((ResponseError::IllegalSaslState, why.into()));
    };
    let (mechanism, started) = (exchange.mechanism, shard.env.host.now());
    let mut known_user = None;
    let why = match step(shard, exchange, token, &mut known_user).await {
        Ok((Step::Continue(exchange), reply)) => {
            client.login.borrow_mut().stage = LoginStage::Exchanging(exchange);
            return Ok(reply.into());
        }
        Ok((Step::Proved(user), reply)) => {
            if client.login.borrow_mut().conclude(&shard.env, mechanism, user) {
                shard.env.metrics().logins.add(1);
                return Ok(reply.into());
            }
            "a connection can't change its user".into()
        }
        Err(error) => error.to_string(),
    };
    // A name that is nobody's may be a password in the wrong place, so it stays out of the log.
    let whose = known_user.map_or(String::new(), |user| format!(" as {user:?}"));
    let cause = format!("its {mechanism} login{whose} failed: {why}");
    client.login.borrow_mut().stage = LoginStage::Failed(cause);
    let delay = shard.env.settings.failed_login_delay;
    shard.env.host.clock.sleep_until(started + delay).await;
    let why = format!("Authentication failed: {why} (SASL mechanism {mechanism})");
    Err((ResponseError::SaslAuthenticationFailed, why))
}

enum Step {
    Continue(Exchange),
    Proved(User),
}

async fn step(
    shard: &Shard,
    mut exchange: Exchange,
    token: &[u8],
    known_user: &mut Option<String>,
) -> Result<(Step, Vec<u8>), LoginError> {
    let (image, unknown) = (shard.env.image(), LoginError::WrongCredentials);
    match (exchange.mechanism, &exchange.challenge) {
        (Mechanism::Plain, _) => {
            let Plain { user, password } = Plain::parse(token)?;
            *known_user = image.credentials(&user).first().map(|_| user.clone());
            // Each of a user's credentials may have a password of its own.
            for credential in image.credentials(&user) {
                let salted =
                    shard.password_hasher.salt(&shard.env.host, credential.derive(&password));
                if credential.matches(&salted.await) {
                    return Ok((proved(shard, &user, credential)?, Vec::new()));
                }
            }
            Err(unknown)
        }
        (Mechanism::Scram(hash), None) => {
            let claim = ClientFirstMessage::parse(token)?;
            let real = image.credential(&claim.user, hash).cloned();
            let decoy = || {
                let model = image.credentials(image.users().next()?).first()?;
                Some(model.decoy(&claim.user, hash))
            };
            let credential = real.or_else(decoy).ok_or(unknown)?;
            let nonce = std::array::from_fn(|_| shard.env.host.system.random() as u8);
            let (challenge, reply) = claim.challenge(credential, &nonce);
            exchange.challenge = Some(Arc::new(challenge));
            Ok((Step::Continue(exchange), reply))
        }
        (Mechanism::Scram(_), Some(challenge)) => {
            let user = &challenge.user;
            *known_user = image.credentials(user).first().map(|_| user.clone());
            let reply = challenge.verify(token)?;
            Ok((proved(shard, user, &challenge.credential)?, reply))
        }
    }
}

/// A login takes time, in which the `credential` that it was checked against may have been removed.
fn proved(shard: &Shard, user: &str, credential: &Credential) -> Result<Step, LoginError> {
    let image = &shard.env.view().image;
    let is_current = image.credentials(user).contains(credential);
    let user = image.user(user).filter(|_| is_current);
    user.map(Step::Proved).ok_or(LoginError::WrongCredentials)
}
