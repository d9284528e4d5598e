//! Who a client is: its certificate, its SASL exchange, and what it may send meanwhile.

use std::sync::Arc;
use std::time::Duration;

use skidway_host::{Instant, Socket, TlsEnd};
use skidway_metadata::{Image, User};
use skidway_protocol::{ApiKey, FrameError, LENGTH_SIZE, request_size};
use skidway_security::acl::Caller;
use skidway_security::scram::Challenge;
use skidway_security::{Mechanism, Principal, subject_of};
use skidway_settings::{Listener, Settings};
use skidway_shard::ShardEnv;

use crate::error::BadRequest;

/// How long a client has for its TLS handshake and its login together.
const TIMEOUT: Duration = Duration::from_secs(30);

/// What a client has proved. It moves with its connection.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) listener: Arc<Listener>,
    pub(crate) stage: LoginStage,
    caller: Caller,
    /// Whether ACLs bind it.
    is_restricted: bool,
    /// The mechanism of its last login, which any later one must use too.
    mechanism: Option<Mechanism>,
    /// The user of that login.
    user: Option<User>,
    /// When its session ends or, unless it is in, when it must be.
    deadline: Instant,
}

#[derive(Clone)]
pub(crate) enum LoginStage {
    /// The TLS handshake is yet to come.
    AwaitingTls,
    /// It has chosen no mechanism yet.
    Unauthenticated,
    Exchanging(Exchange),
    Authenticated,
    /// The connection is closed once the client has been told.
    Failed(String),
    /// The connection is closed at once, whatever it is waiting for.
    UserDeleted,
}

/// A SASL login under way.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub(crate) mechanism: Mechanism,
    /// After version 0 of SaslHandshake, a token is a frame of its own.
    pub(crate) is_bare: bool,
    pub(crate) challenge: Option<Arc<Challenge>>,
}

/// Whether ACLs bind `principal`.
pub(crate) fn is_restricted(settings: &Settings, principal: &Principal) -> bool {
    settings.authorizes && !settings.super_users.iter().any(|name| name == principal.as_str())
}

impl Login {
    /// For a connection that has just been accepted.
    pub(crate) fn new(env: &ShardEnv, listener: &Arc<Listener>, socket: &dyn Socket) -> Self {
        let (principal, ip) = (Principal::anonymous(), socket.peer_address().ip());
        let mut login = Self {
            listener: Arc::clone(listener),
            stage: LoginStage::AwaitingTls,
            caller: Caller { principal, ip },
            is_restricted: true,
            mechanism: None,
            user: None,
            deadline: env.host.now() + TIMEOUT,
        };
        if listener.tls.is_none() {
            login.connected(&env.settings, Principal::anonymous());
        }
        login
    }

    /// Does the TLS handshake, or says what was wrong with it.
    pub(crate) async fn encrypt(
        &mut self,
        env: &ShardEnv,
        socket: Box<dyn Socket>,
    ) -> std::io::Result<Box<dyn Socket>> {
        use std::io::{Error, ErrorKind};
        let listener = Arc::clone(&self.listener);
        let secured = env.host.network.secure(socket, TlsEnd::Listener(&listener.name));
        let secured = env.host.before(self.deadline, secured).await;
        let secured = secured.ok_or(ErrorKind::TimedOut)??;
        let mut principal = Principal::anonymous();
        if let (Some(tls), None, Some(shown)) = (&listener.tls, &listener.sasl, secured.certificate)
        {
            let refuse = |why: String| Error::new(ErrorKind::InvalidData, why);
            let subject = subject_of(&shown).ok_or(refuse("its subject is unreadable".into()))?;
            let unmatched = || refuse(format!("no principal mapping rule matches {subject}"));
            principal = tls.principals.apply(&subject).ok_or_else(unmatched)?;
        }
        self.connected(&env.settings, principal);
        Ok(secured.socket)
    }

    fn connected(&mut self, settings: &Settings, principal: Principal) {
        match self.listener.sasl {
            Some(_) => self.stage = LoginStage::Unauthenticated,
            None => self.enter(settings, principal, Instant::NEVER),
        }
    }

    fn enter(&mut self, settings: &Settings, principal: Principal, until: Instant) {
        self.is_restricted = is_restricted(settings, &principal);
        (self.caller.principal, self.stage, self.deadline) =
            (principal, LoginStage::Authenticated, until);
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.caller.principal
    }

    /// Whom to look up in the ACLs, unless the client may do everything.
    pub(crate) fn restricted(&self) -> Option<&Caller> {
        self.is_restricted.then_some(&self.caller)
    }

    fn is_authenticated(&self) -> bool {
        matches!(self.stage, LoginStage::Authenticated)
    }

    /// When to close the connection if it is still not in.
    pub(crate) fn login_deadline(&self) -> Instant {
        if self.is_authenticated() { Instant::NEVER } else { self.deadline }
    }

    /// The mechanisms that it may start a login with now. As in Kafka, only a session that ends
    /// can be renewed.
    pub(crate) fn mechanisms(&self) -> &[Mechanism] {
        match (&self.stage, &self.listener.sasl) {
            (LoginStage::Unauthenticated, Some(sasl)) => &sasl.mechanisms,
            (LoginStage::Authenticated, Some(sasl)) if sasl.session.is_some() => {
                self.mechanism.as_slice()
            }
            _ => &[],
        }
    }

    pub(crate) fn begin(&mut self, exchange: Exchange, now: Instant) {
        if self.is_authenticated() {
            self.deadline = now + TIMEOUT;
        }
        self.stage = LoginStage::Exchanging(exchange);
    }

    /// Lets it in as the `user` that it has proved to be, unless it was in as another before.
    pub(crate) fn conclude(&mut self, env: &ShardEnv, mechanism: Mechanism, user: User) -> bool {
        let principal = Principal::user(user.name());
        if self.mechanism.is_some() && principal != self.caller.principal {
            return false;
        }
        let until = self.session().map_or(Instant::NEVER, |session| env.host.now() + session);
        (self.mechanism, self.user) = (Some(mechanism), Some(user));
        self.enter(&env.settings, principal, until);
        true
    }

    /// Ends the login if `image` no longer has its user, and says whether it did.
    pub(crate) fn end_if_deleted(&mut self, image: &Image) -> bool {
        let Some(earlier) = self.user.take() else {
            return false;
        };
        self.user = image.user(earlier.name()).filter(|it| it.is_same_as(&earlier));
        if self.user.is_none() {
            (self.stage, self.deadline) = (LoginStage::UserDeleted, Instant::default());
        }
        self.user.is_none()
    }

    /// How long a login lasts, if not for ever.
    pub(crate) fn session(&self) -> Option<Duration> {
        self.listener.sasl.as_ref()?.session
    }

    pub(crate) fn expects_bare_token(&self) -> bool {
        matches!(&self.stage, LoginStage::Exchanging(exchange) if exchange.is_bare)
    }

    /// As [`request_size`], within the limit that holds for this client now.
    #[inline]
    pub(crate) fn frame_size(
        &self,
        settings: &Settings,
        buffered: &[u8],
    ) -> Result<Option<usize>, FrameError> {
        if self.is_authenticated() {
            return request_size(buffered, settings.socket_request_max_bytes);
        }
        let limit = settings.login_max_bytes;
        if !self.expects_bare_token() {
            return request_size(buffered, limit);
        }
        match buffered.first_chunk().map(|&length| u32::from_be_bytes(length) as usize) {
            Some(size) if size > limit => Err(FrameError::TooLong { size, limit }),
            size => Ok(size.map(|size| LENGTH_SIZE + size)),
        }
    }

    /// Every request passes here before its handler sees it.
    #[inline]
    pub(crate) fn admit(&self, api: ApiKey, now: Instant) -> Result<(), BadRequest> {
        match (&self.stage, api) {
            (LoginStage::Authenticated, _) if now < self.deadline => Ok(()),
            (LoginStage::Authenticated | LoginStage::Unauthenticated, ApiKey::SaslHandshake)
            | (LoginStage::Unauthenticated, ApiKey::ApiVersions)
            | (LoginStage::Exchanging(_), ApiKey::SaslAuthenticate) => Ok(()),
            (LoginStage::Authenticated, _) => Err(BadRequest::SessionExpired),
            _ => Err(BadRequest::NotLoggedIn(api)),
        }
    }
}
