//! What the HTTP port serves.

use skidway_broker::Node;

use crate::http::Response;
use crate::metrics;

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";

pub(crate) fn answer(node: &Node, path: &str) -> Response {
    match path {
        "/metrics" => Response {
            status: OK,
            content_type: "application/openmetrics-text; version=1.0.0; charset=utf-8",
            body: metrics::encode(node.metrics()),
        },
        "/health/live" if node.health().live => Response::text(OK, "live"),
        "/health/live" => Response::text(UNAVAILABLE, "a thread or a disk makes no progress"),
        "/health/ready" => match node.health().ready {
            Ok(()) => Response::text(OK, "ready"),
            Err(reason) => Response::text(UNAVAILABLE, reason),
        },
        _ => Response::text(
            "404 Not Found",
            "try /metrics, /health/live or /health/ready",
        ),
    }
}
