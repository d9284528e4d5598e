//! Who sent an HTTP request, and so which names of topics and groups it may see.

use std::cell::Cell;
use std::time::{Duration, Instant};

use base64::prelude::*;
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, WWW_AUTHENTICATE};
use skidway_metadata::Image;
use skidway_security::acl::Caller;
use skidway_security::{Principal, Secret};
use skidway_settings::Settings;

use super::hosts::AllowedHosts;
use super::message::{HttpClient, Request, Response, text};
use super::passwords::Passwords;
use crate::viewer::Viewer;

/// Why a request may see no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum AccessError {
    #[error("this node does not accept that host name: add it to http.allowed.hosts")]
    UnknownHost,
    #[error("log in as one of the cluster's users")]
    NoLogin,
    #[error("the user or the password is wrong")]
    WrongPassword,
    #[error("the node has not loaded the cluster's users yet: try again shortly")]
    NoMetadata,
}

impl AccessError {
    pub(super) fn response(self) -> Response {
        let status = match self {
            Self::UnknownHost => StatusCode::FORBIDDEN,
            Self::NoLogin | Self::WrongPassword => StatusCode::UNAUTHORIZED,
            Self::NoMetadata => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = text(status, self);
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="Skidway", charset="UTF-8""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

pub(crate) struct HttpAccess {
    settings: Settings,
    hosts: AllowedHosts,
    passwords: Passwords,
    failed_login_log: LogRateLimit,
    unknown_host_log: LogRateLimit,
}

impl HttpAccess {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            hosts: AllowedHosts::new(settings),
            passwords: Passwords::new(),
            failed_login_log: LogRateLimit::every(Duration::from_secs(1)),
            unknown_host_log: LogRateLimit::every(Duration::from_secs(600)),
        }
    }

    /// Authenticates a request against the node's latest metadata, if it has any yet.
    pub(super) async fn viewer(
        &self,
        request: &Request,
        client: &HttpClient,
        image: Option<Image>,
    ) -> Result<Viewer, AccessError> {
        if !self.needs_login(image.as_ref()) {
            return self.check_host(request, client).map(|()| Viewer::AllNames);
        }
        let image = image.filter(|it| it.cluster_id().is_some());
        // A login needs no check of the host, since a browser sends it only to the site it is for.
        let (principal, image) = match (password_in(request), &client.certified, image) {
            (None, None, _) => {
                self.check_host(request, client)?;
                return Err(AccessError::NoLogin);
            }
            (_, _, None) => return Err(AccessError::NoMetadata),
            (None, Some(principal), Some(image)) => (principal.clone(), image),
            (Some((user, password)), _, Some(image)) => {
                self.check_password(client, &user, &password, &image).await?;
                (Principal::user(&user), image)
            }
        };
        if self.settings.super_users.iter().any(|name| name == principal.as_str()) {
            return Ok(Viewer::AllNames);
        }
        Ok(Viewer::User {
            caller: Caller { principal, ip: client.ip },
            acls: image.acls().clone(),
            allow_without_acls: self.settings.allow_without_acls,
        })
    }

    /// A node that is only a controller knows every topic, but may lack the brokers' settings.
    fn needs_login(&self, image: Option<&Image>) -> bool {
        let is_secured = |image: &Image| image.acls().count() + image.user_count() > 0;
        self.settings.authorizes || !self.settings.roles.broker && image.is_none_or(is_secured)
    }

    fn check_host(&self, request: &Request, client: &HttpClient) -> Result<(), AccessError> {
        // A browser always names the host, and with TLS it has checked that against our certificate.
        let mut hosts = request.headers().get_all(HOST).iter();
        let unknown = hosts.find(|it| !client.has_tls && !self.hosts.allow(it.as_bytes()));
        let Some(host) = unknown else {
            return Ok(());
        };
        if let Some(not_logged) = self.unknown_host_log.admit() {
            let host = String::from_utf8_lossy(&host.as_bytes()[..host.len().min(256)]);
            tracing::warn!(
                ip = %client.ip, %host, not_logged,
                "showed an HTTP client no topics or groups: its host is not in http.allowed.hosts"
            );
        }
        Err(AccessError::UnknownHost)
    }

    async fn check_password(
        &self,
        client: &HttpClient,
        user: &str,
        password: &Secret,
        image: &Image,
    ) -> Result<(), AccessError> {
        let (ip, credentials) = (client.ip, image.credentials(user));
        if self.passwords.check((ip, user), password, credentials).await {
            return Ok(());
        }
        if let Some(not_logged) = self.failed_login_log.admit() {
            // An unknown name may be a password typed in the wrong field, so it is not logged.
            let user = credentials.first().map(|_| user);
            tracing::warn!(%ip, user, not_logged, "an HTTP login failed");
        }
        Err(AccessError::WrongPassword)
    }
}

/// The user and the password of HTTP's Basic scheme (RFC 7617).
fn password_in(request: &Request) -> Option<(String, Secret)> {
    let header = request.headers().get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = header.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    scheme.eq_ignore_ascii_case("Basic").then(|| (user.into(), Secret::new(password)))
}

struct LogRateLimit {
    interval: Duration,
    last: Cell<Option<Instant>>,
    dropped: Cell<u64>,
}

impl LogRateLimit {
    fn every(interval: Duration) -> Self {
        Self { interval, last: Cell::new(None), dropped: Cell::new(0) }
    }

    /// If there is room for one more line: for how many there was none since the last.
    fn admit(&self) -> Option<u64> {
        if self.last.get().is_some_and(|it| it.elapsed() < self.interval) {
            self.dropped.update(|count| count + 1);
            return None;
        }
        self.last.set(Some(Instant::now()));
        Some(self.dropped.take())
    }
}
