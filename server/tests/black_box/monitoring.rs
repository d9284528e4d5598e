//! The dashboard and the alert rules in `deploy/` use only what a node serves.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::ensure;
use serde_json::Value;
use skidway_test_kit::{CertificateAuthority, Node, eventually};

use crate::security::{install_certificate, with_listener};

/// Each metric's labels.
type Served = BTreeMap<String, BTreeSet<String>>;

/// Prometheus adds these to every series.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

fn deployed(name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/monitoring");
    fs::read_to_string(directory.join(name)).unwrap()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|it| !it.is_empty())
}

/// What stands between each `start` and the next `end`.
fn between<'a>(text: &'a str, start: &'a str, end: char) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(move |rest| rest.split(end).next())
}

/// The labels in the braces that `text` begins with.
fn labels_in(text: &str) -> impl Iterator<Item = &str> {
    let inside = text.strip_prefix('{').and_then(|it| it.split('}').next()).unwrap_or_default();
    inside.split('"').step_by(2).flat_map(words)
}

fn served() -> Served {
    let mut node = with_listener(Node::isolated(), "SSL");
    install_certificate(&mut node, &CertificateAuthority::new());
    node.start();
    let mut client = node.create_topic(1, &[]);
    client.write(0, b"one");
    client.commit("readers", 0, 0);
    assert_ne!(client.fetch(0, 5).unwrap().error_code, 0);
    let page = eventually(|| {
        let page = node.metrics()?;
        ensure!(["readers", "OFFSET_OUT_OF_RANGE", "disk_size"].iter().all(|it| page.contains(it)));
        Ok(page)
    });
    let series = page.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap());
        (name.into(), labels_in(rest).chain(TARGET_LABELS).map(String::from).collect())
    });
    series.chain([("up".into(), TARGET_LABELS.map(String::from).into())]).collect()
}

/// Checks the metrics and labels in `expression`, and the labels that are `shown` with its results.
fn check<'a>(served: &Served, expression: &'a str, shown: impl Iterator<Item = &'a str>) {
    let is_metric =
        |it: &&str| it.starts_with("skidway_") || it.starts_with("process_") || *it == "up";
    let mut known = BTreeSet::new();
    for name in words(expression).filter(is_metric) {
        let labels = served.get(name).unwrap_or_else(|| panic!("no node serves {name}"));
        for label in expression.split(name).skip(1).flat_map(labels_in) {
            assert!(labels.contains(label), "{name} has no label {label}");
        }
        known.extend(labels.iter().map(String::as_str));
    }
    assert!(!known.is_empty(), "there is no metric in {expression}");
    let clauses = ["by (", "without (", "on (", "ignoring ("];
    let grouped = clauses.into_iter().flat_map(|it| between(expression, it, ')')).flat_map(words);
    for label in grouped.chain(shown) {
        assert!(known.contains(label), "nothing in {expression} has the label {label}");
    }
}

#[test]
fn every_metric_and_label_of_the_dashboard_and_the_alerts_is_served() {
    let served = &served();
    let alerts = deployed("alerts.yml");
    let alerts = Vec::from_iter(alerts.split("- alert: ").skip(1));
    for alert in &alerts {
        let (_, rest) = alert.split_once("expr:").unwrap();
        let (expression, text) = rest.split_once("labels:").unwrap();
        check(served, expression, between(text, "$labels.", ' '));
    }
    let dashboard: Value = serde_json::from_str(&deployed("dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = Vec::from_iter(panels.filter_map(|it| it["targets"].as_array()).flatten());
    for target in &targets {
        let legend = target["legendFormat"].as_str().unwrap();
        check(served, target["expr"].as_str().unwrap(), between(legend, "{{", '}'));
    }
    for variable in dashboard["templating"]["list"].as_array().unwrap() {
        if let Some(query) = variable["definition"].as_str() {
            check(served, query, words(query).last().into_iter());
        }
    }
    assert!(!alerts.is_empty() && !targets.is_empty());
}
