//! The manual says what the code does.

use std::fs;
use std::path::Path;

use anyhow::ensure;
use skidway_settings::{Definition, node_definitions, topic_definitions};
use skidway_test_kit::client::fetch_request;
use skidway_test_kit::http::get;
use skidway_test_kit::{CertificateAuthority, Node, eventually};

use crate::security::{install_certificate, with_listener};

fn page(name: &str) -> String {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    fs::read_to_string(docs.join(name)).unwrap()
}

/// The rows of the table under `heading`, without its head.
fn table(page: &str, heading: &str) -> String {
    let lines = page.lines().skip_while(|&line| line != heading);
    let rows = lines.skip_while(|line| !line.starts_with('|')).skip(2);
    let rows = rows.take_while(|line| line.starts_with('|'));
    Vec::from_iter(rows).join("\n")
}

fn row(entry: &Definition) -> String {
    let default = match (entry.unset, entry.default) {
        (Some(meaning), _) => meaning.into(),
        (None, None | Some("")) => "none".into(),
        (None, Some("9223372036854775807")) => "no limit".into(),
        (None, Some(value)) => format!("`{value}`"),
    };
    let synonyms = Vec::from_iter(entry.synonyms().map(|name| format!("`{name}`"))).join(", ");
    let dynamic = if entry.dynamic { " Dynamic." } else { "" };
    let (name, doc) = (entry.name, entry.doc());
    format!("| `{name}` | {default} | {doc}{dynamic} | {synonyms} |")
}

#[test]
fn the_tables_of_settings_are_the_catalogues() {
    let page = page("reference/configuration.md");
    for (heading, catalogue) in
        [("## Node settings", node_definitions()), ("## Topic configs", topic_definitions())]
    {
        let rows = Vec::from_iter(catalogue.iter().map(row)).join("\n");
        assert!(table(&page, heading) == rows, "the rows under {heading} should be:\n{rows}\n");
    }
}

#[test]
fn the_table_of_metrics_is_what_a_node_serves() {
    let mut node = with_listener(Node::isolated(), "SSL");
    install_certificate(&mut node, &CertificateAuthority::new());
    node.start();
    node.client().create(1, 1, &[]);
    node.client().commit("readers", 0, 0);
    // There is no such partition, and only an error that has happened has a series.
    node.client().ask_any(11, &fetch_request(1, 0)).unwrap();
    let served = eventually(|| {
        let (_, served) = get(node.http_address(), "/metrics")?;
        ensure!(served.contains("readers") && served.contains("skidway_disk_size_bytes"));
        ensure!(served.contains("skidway_request_errors"));
        Ok(served)
    });
    let row = |family: &str| {
        let mut lines = family.lines();
        let (name, help) = lines.next()?.split_once(' ')?;
        let suffix = if lines.next()?.ends_with(" counter") { "_total" } else { "" };
        let name = format!("{name}{suffix}");
        let labels = lines.next()?.split(['{', ',']).skip(1);
        let labels = Vec::from_iter(labels.filter_map(|it| Some(it.split_once('=')?.0)));
        let scope = if labels.is_empty() { "node".into() } else { labels.join(", ") };
        Some(format!("| `{name}` | {scope} | {help} |"))
    };
    let families = served.split("# HELP ").skip(1);
    let rows = Vec::from_iter(families.map(|family| row(family).unwrap())).join("\n");
    let listed = table(&page("reference/metrics.md"), "## Every metric");
    assert!(listed == rows, "the rows under ## Every metric should be:\n{rows}\n");
}
