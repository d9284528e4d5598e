//! Requests, who sent them, and responses.

use std::fmt;
use std::net::IpAddr;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use skidway_security::Principal;

/// A page may load only this port's own files, so a name that got into its markup could run nothing.
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

pub(super) type Request = hyper::Request<Incoming>;
pub(super) type Response = hyper::Response<String>;

/// The other end of a connection.
pub(super) struct HttpClient {
    pub(super) ip: IpAddr,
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
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

pub(super) fn text(status: StatusCode, line: impl fmt::Display) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}
