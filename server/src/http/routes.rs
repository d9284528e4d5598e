//! What the HTTP port serves.

use hyper::{Method, StatusCode};
use skidway_broker::Node;
use tokio::sync::Mutex;

use super::access::{AccessError, HttpAccess};
use super::message::{HttpClient, Request, Response, response, text};
use crate::monitor::Monitor;
use crate::viewer::Viewer;
use crate::{metrics, status};

const OK: StatusCode = StatusCode::OK;
const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

pub(super) struct Routes {
    /// Health checks ask it directly, so that they never wait for statistics.
    node: Node,
    monitor: Mutex<Monitor>,
    access: HttpAccess,
}

impl Routes {
    pub(super) fn new(monitor: Monitor, access: HttpAccess) -> Self {
        Self { node: monitor.node.clone(), monitor: Mutex::new(monitor), access }
    }

    pub(super) async fn answer(&self, request: &Request, client: &HttpClient) -> Response {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
        }
        let health = self.node.health();
        match request.uri().path() {
            "/" => match self.viewer(request, client).await {
                Ok(_) => response(OK, "text/html; charset=utf-8", status::HTML.into()),
                Err(error) => error.response(),
            },
            "/status.css" => response(OK, "text/css; charset=utf-8", status::STYLE.into()),
            "/status.js" => response(OK, "text/javascript; charset=utf-8", status::SCRIPT.into()),
            "/status.json" => match self.viewer(request, client).await {
                Ok(viewer) => self.status(&viewer, request).await,
                Err(error) => error.response(),
            },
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
            _ => text(StatusCode::NOT_FOUND, "try /, /metrics, /health/live or /health/ready"),
        }
    }

    async fn viewer(&self, request: &Request, client: &HttpClient) -> Result<Viewer, AccessError> {
        self.access.viewer(request, client, self.node.image()).await
    }

    async fn status(&self, viewer: &Viewer, request: &Request) -> Response {
        let mut monitor = self.monitor.lock().await;
        let query = request.uri().query().unwrap_or_default();
        response(OK, "application/json", status::encode(monitor.refresh().await, viewer, query))
    }

    async fn metrics(&self, viewer: &Viewer) -> Response {
        const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        let mut monitor = self.monitor.lock().await;
        response(OK, OPEN_METRICS, metrics::encode(monitor.refresh().await, viewer))
    }
}
