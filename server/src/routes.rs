//! What the HTTP port serves.

use crate::http::{Response, Target};
use crate::monitor::Monitor;
use crate::{metrics, status};

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";

pub(crate) fn answer(monitor: &mut Monitor, target: Target<'_>) -> Response {
    let health = monitor.node.health();
    let ok = |content_type, body: String| Response {
        status: OK,
        content_type,
        body,
    };
    match target.path {
        "/" => ok("text/html; charset=utf-8", status::HTML.into()),
        "/status.css" => ok("text/css; charset=utf-8", status::STYLE.into()),
        "/status.js" => ok("text/javascript; charset=utf-8", status::SCRIPT.into()),
        "/status.json" => ok(
            "application/json",
            status::encode(monitor.refresh(), target),
        ),
        "/metrics" => ok(
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            metrics::encode(monitor.refresh()),
        ),
        "/health/live" if health.live => Response::text(OK, "live"),
        "/health/live" => Response::text(UNAVAILABLE, "a thread or a disk makes no progress"),
        "/health/ready" => match health.ready {
            Ok(()) => Response::text(OK, "ready"),
            Err(reason) => Response::text(UNAVAILABLE, reason),
        },
        _ => Response::text(
            "404 Not Found",
            "try /, /metrics, /health/live or /health/ready",
        ),
    }
}
