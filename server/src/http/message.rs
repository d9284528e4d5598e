//! Requests, who sent them, and responses.

use std::fmt;
use std::net::IpAddr;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use skidway_security::Principal;

/// A page may load only this port's own files, so a name that got into its markup could run nothing.
/// Nor can its scripts turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) type Request = hyper::Request<Incoming>;
pub(super) type Response = hyper::Response<String>;

/// The other end of a connection.
pub(super) struct HttpClient {
    pub(super) ip: IpAddr,
    /// The address of this machine that it connected to.
    pub(super) reached: IpAddr,
    pub(super) has_tls: bool,
    /// The user that its certificate names.
    pub(super) certified: Option<Principal>,
}

pub(super) fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Basic realm="Skidway", charset="UTF-8""#);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

pub(super) fn text(status: StatusCode, line: impl fmt::Display) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}
