//! The console's page, style sheet and scripts, which are inside the binary.

pub(crate) const PAGE: &str = include_str!("web/index.html");

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($content_type:expr => [$($name:literal),* $(,)?]),* $(,)?) => {
        &[$($(($name, $content_type, include_str!(concat!("web/", $name)))),*),*]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/css; charset=utf-8" => ["console.css"],
    "image/svg+xml" => ["icon.svg"],
    SCRIPT => [
        "api.js", "chart.js", "dom.js", "format.js", "main.js", "route.js", "widgets.js",
        "views/brokers.js", "views/clients.js", "views/configs.js", "views/events.js",
        "views/groups.js", "views/overview.js", "views/partitions.js", "views/payload.js",
        "views/problems.js", "views/records.js", "views/topics.js",
    ],
};

/// The type and the contents of a file under `/console/`.
pub(crate) fn named(name: &str) -> Option<(&'static str, &'static str)> {
    FILES.iter().find(|it| it.0 == name).map(|it| (it.1, it.2))
}
