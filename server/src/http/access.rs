//! Who sent an HTTP request, and so what it may see.

use std::cell::Cell;
use std::time::{Duration, Instant};

use base64::prelude::*;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{StatusCode, Version};
use skidway_metadata::Image;
use skidway_security::acl::Caller;
use skidway_security::scram::Hash;
use skidway_security::{Principal, Secret};
use skidway_settings::{HttpDetails, Settings};

use super::admission::{Applicant, admit};
use super::broker_rules::BrokerRules;
use super::hosts::AllowedHosts;
use super::message::{HttpClient, Request, Response, text};
use super::passwords::Passwords;
use crate::console::Reports;
use crate::viewer::{ConsoleUser, NotAdmitted, Viewer};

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
        text(status, self)
    }
}

/// A request with one of these was passed on by a proxy, so its address is not its sender's.
const PROXY_HEADERS: [&str; 5] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

struct Login {
    caller: Caller,
    /// The kinds of credential that the user has, if it gave a password.
    password: Option<Vec<Hash>>,
}

pub(crate) struct HttpAccess {
    settings: Settings,
    brokers: BrokerRules,
    hosts: AllowedHosts,
    passwords: Passwords,
    failed_login_log: LogRateLimit,
    unknown_host_log: LogRateLimit,
}

impl HttpAccess {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            brokers: BrokerRules::new(settings),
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
            self.check_host(request, client)?;
            let sees_clients = self.sees_clients(request, client, image.as_ref()).await;
            return Ok(if sees_clients { Viewer::AllNames } else { Viewer::TopicsAndGroups });
        }
        let caller = self.log_in(request, client, image.as_ref()).await?.caller;
        Ok(self.own_viewer(caller, &image.unwrap_or_default()))
    }

    /// As [`Self::viewer`], but it also takes a login that only the listeners ask for.
    pub(super) async fn console_user(
        &self,
        request: &Request,
        client: &HttpClient,
        image: Option<&Image>,
        reports: &Reports,
    ) -> Result<ConsoleUser, AccessError> {
        let needs_login = self.needs_login(image);
        let login = if needs_login {
            Some(self.log_in(request, client, image).await?)
        } else {
            self.check_host(request, client)?;
            self.optional_login(request, client, image).await
        };
        let applicant = applicant(request, client, login.as_ref());
        let (has_login, image) = (login.is_some(), image.cloned().unwrap_or_default());
        let anonymous = Caller { principal: Principal::anonymous(), ip: client.ip };
        let caller = login.map_or(anonymous, |it| it.caller);

        let brokers = self.brokers.current(&image, reports).await;
        let admissions =
            brokers.iter().map(|it| admit(&it.listeners, &applicant, self.settings.http_details));
        let viewer = match brokers.iter().find(|it| it.access.authorizes).map(|it| &it.access) {
            Some(it) => viewer(caller.clone(), &image, &it.super_users, it.allow_without_acls),
            None if needs_login && (brokers.is_empty() || self.settings.authorizes) => {
                self.own_viewer(caller.clone(), &image)
            }
            None => Viewer::AllNames,
        };
        // The strictest broker decides.
        let admission = admissions.max().unwrap_or(Err(NotAdmitted::UnknownListeners));
        Ok(ConsoleUser { caller, has_login, viewer, admission })
    }

    /// Whether the metrics may name clients and users, on a node without an authorizer. A scraper
    /// needs the login that the listeners ask for, but may be on any machine.
    async fn sees_clients(
        &self,
        request: &Request,
        client: &HttpClient,
        image: Option<&Image>,
    ) -> bool {
        let BrokerRules::Own(rules) = &self.brokers else {
            return true;
        };
        let admits = |login: Option<Login>| {
            let applicant = applicant(request, client, login.as_ref());
            admit(&rules.listeners, &applicant, HttpDetails::Anywhere).is_ok()
        };
        admits(None) || admits(self.optional_login(request, client, image).await)
    }

    /// For where names need no login. A wrong password is no error, since it may be a proxy's own.
    async fn optional_login(
        &self,
        request: &Request,
        client: &HttpClient,
        image: Option<&Image>,
    ) -> Option<Login> {
        let is_possible = client.certified.is_some() || image.is_some_and(|it| it.user_count() > 0);
        if is_possible { self.log_in(request, client, image).await.ok() } else { None }
    }

    async fn log_in(
        &self,
        request: &Request,
        client: &HttpClient,
        image: Option<&Image>,
    ) -> Result<Login, AccessError> {
        let image = image.filter(|it| it.cluster_id().is_some());
        // A login needs no check of the host, since a browser sends it only to the site it is for.
        let (principal, password) = match (password_in(request), &client.certified, image) {
            (None, None, _) => {
                self.check_host(request, client)?;
                return Err(AccessError::NoLogin);
            }
            (_, _, None) => return Err(AccessError::NoMetadata),
            (None, Some(principal), Some(_)) => (principal.clone(), None),
            (Some((user, password)), _, Some(image)) => {
                self.check_password(client, &user, &password, image).await?;
                let hashes = image.credentials(&user).iter().map(|it| it.hash);
                (Principal::user(&user), Some(hashes.collect()))
            }
        };
        Ok(Login { caller: Caller { principal, ip: client.ip }, password })
    }

    fn own_viewer(&self, caller: Caller, image: &Image) -> Viewer {
        viewer(caller, image, &self.settings.super_users, self.settings.allow_without_acls)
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

fn applicant(request: &Request, client: &HttpClient, login: Option<&Login>) -> Applicant {
    // By default nginx adds no header, but it speaks HTTP/1.0, which no browser does.
    let is_proxied = request.version() == Version::HTTP_10
        || PROXY_HEADERS.iter().any(|&name| request.headers().contains_key(name));
    Applicant {
        password: login.and_then(|it| it.password.clone()),
        has_certificate: client.certified.is_some(),
        is_local: (client.ip.is_loopback() || client.ip == client.reached) && !is_proxied,
        reached: client.reached,
    }
}

fn viewer(
    caller: Caller,
    image: &Image,
    super_users: &[String],
    allow_without_acls: bool,
) -> Viewer {
    if super_users.iter().any(|name| name == caller.principal.as_str()) {
        return Viewer::AllNames;
    }
    Viewer::User { caller, acls: image.acls().clone(), allow_without_acls }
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
