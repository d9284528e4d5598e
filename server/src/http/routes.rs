//! What the HTTP port serves.

use std::sync::Arc;

use hyper::header::{HeaderValue, LOCATION};
use hyper::{Method, StatusCode};
use skidway_broker::{Node, NodeLog};
use skidway_records::NodeId;
use tokio::sync::Mutex;

use super::access::{AccessError, HttpAccess};
use super::message::{HttpClient, Request, Response, response, text};
use crate::console::{ApiCall, Reports, files};
use crate::metrics;
use crate::monitor::Monitor;
use crate::viewer::{NotAdmitted, Viewer};

const OK: StatusCode = StatusCode::OK;
const NOT_FOUND: StatusCode = StatusCode::NOT_FOUND;
const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

pub(super) struct Routes {
    /// Health checks ask it directly, so that they never wait for statistics.
    node: Node,
    node_id: NodeId,
    controller_log: Option<Arc<dyn NodeLog>>,
    reports: Reports,
    monitor: Mutex<Monitor>,
    access: HttpAccess,
}

impl Routes {
    pub(super) fn new(monitor: Monitor, access: HttpAccess) -> Self {
        let (node, node_id) = (monitor.node.clone(), monitor.node_info.node_id);
        let (reports, controller_log) =
            (Reports::new(node.clone()), monitor.node_info.controller_log.clone());
        Self { node, node_id, controller_log, reports, monitor: Mutex::new(monitor), access }
    }

    pub(super) async fn answer(&self, request: &Request, client: &HttpClient) -> Response {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
        }
        let health = self.node.health();
        match request.uri().path() {
            "/" => match self.viewer(request, client).await {
                Ok(_) => response(OK, "text/html; charset=utf-8", files::PAGE.into()),
                Err(error) => error.response(),
            },
            "/login" => self.login(request, client).await,
            "/status.json" => self.api("cluster", request, client).await,
            "/metrics" => match self.viewer(request, client).await {
                Ok(viewer) => self.metrics(&viewer).await,
                // A scraper with the wrong password must fail, rather than lose series unnoticed.
                Err(error @ AccessError::WrongPassword) => error.response(),
                Err(_) => self.metrics(&Viewer::NoNames).await,
            },
            "/health/live" if health.live => text(OK, "live"),
            "/health/live" => text(UNAVAILABLE, "a thread or a disk makes no progress"),
            "/health/ready" => match health.ready {
                Ok(()) => text(OK, "ready"),
                Err(reason) => text(UNAVAILABLE, reason),
            },
            path => {
                if let Some(route) = path.strip_prefix("/api/") {
                    return self.api(route, request, client).await;
                }
                match path.strip_prefix("/console/").and_then(files::named) {
                    Some((content_type, file)) => response(OK, content_type, file.into()),
                    None => text(NOT_FOUND, "try /, /metrics, /health/live or /health/ready"),
                }
            }
        }
    }

    async fn viewer(&self, request: &Request, client: &HttpClient) -> Result<Viewer, AccessError> {
        self.access.viewer(request, client, self.node.image()).await
    }

    async fn api(&self, route: &str, request: &Request, client: &HttpClient) -> Response {
        let (image, reports) = (self.node.image(), &self.reports);
        let user = match self.access.console_user(request, client, image.as_ref(), reports).await {
            Ok(user) => user,
            Err(error) => return error.response(),
        };
        let image = image.unwrap_or_default();
        let (node, controller_log) = (&self.node, self.controller_log.as_deref());
        let call = ApiCall { node, node_id: self.node_id, controller_log, reports, image, user };
        let answer = call.answer(route, request.uri().query().unwrap_or_default()).await;
        let (status, body) = answer.map_or_else(|it| (it.status(), it.to_json()), |it| (OK, it));
        response(status, "application/json", body.to_string())
    }

    /// Has a browser ask for a password where the page itself needs none, and then sends it back.
    async fn login(&self, request: &Request, client: &HttpClient) -> Response {
        let image = self.node.image();
        match self.access.console_user(request, client, image.as_ref(), &self.reports).await {
            Ok(user) if user.admission == Err(NotAdmitted::NeedsPassword) => {
                AccessError::NoLogin.response()
            }
            Ok(_) => {
                let mut response = text(StatusCode::SEE_OTHER, "logged in");
                response.headers_mut().insert(LOCATION, HeaderValue::from_static("./"));
                response
            }
            Err(error) => error.response(),
        }
    }

    async fn metrics(&self, viewer: &Viewer) -> Response {
        const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        let mut monitor = self.monitor.lock().await;
        response(OK, OPEN_METRICS, metrics::encode(monitor.refresh().await, viewer))
    }
}
