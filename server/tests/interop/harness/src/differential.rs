//! Runs every script on both brokers, at every version that Skidway advertises.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};
use skidway_protocol::ApiKey;
use skidway_protocol::messages::ApiVersionsRequest;
use skidway_test_kit::client::Connection;
use skidway_test_kit::{Cluster, Kafka, Layout, Product, Skidway};

use crate::deliberate;
use crate::reply::{Mismatch, Value};
use crate::scripts::{self, SCRIPTS, Script};
use crate::session::{Session, Transcript};

/// Which scripts to run. Only a run of them all checks that none is missing.
#[derive(clap::Args)]
pub(crate) struct Selection {
    /// The scripts' names; all by default.
    scripts: Vec<String>,
    /// Only this version.
    #[arg(long)]
    only_version: Option<i16>,
}

impl Selection {
    fn is_all(&self) -> bool {
        self.scripts.is_empty() && self.only_version.is_none()
    }

    fn runs(&self, nodes: u16, secure: bool) -> Vec<(&'static Script, i16)> {
        let is_named = |script: &&Script| {
            self.scripts.is_empty() || self.scripts.iter().any(|name| name == script.name)
        };
        SCRIPTS
            .iter()
            .filter(|script| script.nodes == nodes && script.is_secure() == secure)
            .filter(is_named)
            .flat_map(|script| script.versions.clone().map(move |version| (script, version)))
            .filter(|(_, version)| self.only_version.is_none_or(|only| only == *version))
            .collect()
    }
}

pub(crate) fn run(
    skidway: Option<&Skidway>,
    port: u16,
    directory: &Path,
    selection: &Selection,
) -> Result<()> {
    for name in &selection.scripts {
        ensure!(SCRIPTS.iter().any(|script| script.name == name), "no script is named {name:?}");
    }
    let kafka = Kafka::fetch()?.for_tests();
    let mut findings = Findings::default();
    // Kafka's last sockets may linger, so each cluster has ports of its own.
    for (nodes, secure, offset) in [(1, false, 0), (3, false, 3), (1, true, 12)] {
        let runs = selection.runs(nodes, secure);
        if runs.is_empty() {
            continue;
        }
        let start = |product: &dyn Product, port| {
            let directory = directory.join(format!("{}-{offset}", product.name()));
            let mut layout = Layout::new(nodes, port + offset, directory);
            if secure {
                layout = scripts::secure(layout, product);
            }
            // Scripts move leaders about, and the controller must not move them back meanwhile.
            let layout = layout.set("auto.leader.rebalance.enable", "false");
            // Kafka would otherwise put off assigning a group's partitions.
            let layout = layout
                .set("group.initial.rebalance.delay.ms", "0")
                .set("group.consumer.assignment.interval.ms", "0")
                .set("group.consumer.assignor.offload.enable", "false");
            let timeouts = "transaction.abort.timed.out.transaction.cleanup.interval.ms";
            let layout = layout.set(timeouts, "20");
            let cluster = Cluster::start(product, &layout)?;
            scripts::prepare(&mut Session::new(&cluster.addresses, "setup", 0))?;
            anyhow::Ok(cluster)
        };
        let Some(skidway) = skidway else {
            print(&start(&kafka, port)?.addresses, &runs)?;
            continue;
        };
        let mut ours = start(skidway, port + 20)?;
        let theirs = start(&kafka, port)?;
        if selection.is_all() {
            findings.check_coverage(ours.addresses[0])?;
        }
        for (script, version) in runs {
            findings.compare(script, version, &theirs.addresses, &ours.addresses)?;
            ours.check()?;
        }
    }
    if skidway.is_some() { findings.report(selection.is_all()) } else { Ok(()) }
}

fn play(script: &Script, version: i16, addresses: &[SocketAddr]) -> Result<Transcript> {
    let mut session = Session::new(addresses, script.name, version);
    (script.run)(&mut session).with_context(|| format!("{} v{version}", script.name))?;
    Ok(session.into_transcript())
}

fn print(addresses: &[SocketAddr], runs: &[(&Script, i16)]) -> Result<()> {
    for &(script, version) in runs {
        for (step, reply) in play(script, version, addresses)? {
            println!("{} v{version}: {step}: {reply}", script.name);
        }
    }
    Ok(())
}

#[derive(Default)]
struct Findings {
    replies: usize,
    /// Each difference, as one line, and the versions that show it.
    differences: BTreeMap<String, Vec<i16>>,
    failures: Vec<String>,
}

impl Findings {
    fn check_coverage(&mut self, skidway: SocketAddr) -> Result<()> {
        let advertised = Connection::open(skidway)?.call(0, &ApiVersionsRequest::default())?;
        for range in advertised.api_keys {
            let api =
                ApiKey::try_from(range.api_key).ok().context("an unknown API is advertised")?;
            for version in range.min_version..=range.max_version {
                let covers = |script: &Script| script.covers(api, version);
                let failure = format!("{api:?} v{version} is advertised but has no script");
                if !SCRIPTS.iter().any(covers) && !self.failures.contains(&failure) {
                    self.failures.push(failure);
                }
            }
        }
        Ok(())
    }

    fn compare(
        &mut self,
        script: &Script,
        version: i16,
        kafka: &[SocketAddr],
        skidway: &[SocketAddr],
    ) -> Result<()> {
        let (theirs, ours) = thread::scope(|scope| {
            let theirs = scope.spawn(|| play(script, version, kafka));
            let ours = play(script, version, skidway);
            (theirs.join().expect("the script panicked"), ours)
        });
        let theirs = theirs.context("the script fails on Kafka")?;
        self.replies += theirs.len();
        let ours = match ours {
            Ok(ours) => ours,
            Err(error) => {
                self.failures.push(format!("the script fails on Skidway: {error:#}"));
                return Ok(());
            }
        };
        let [theirs, ours] = [theirs, ours].map(|steps| Value::Branch(steps.into_iter().collect()));
        let mut found = Vec::new();
        Value::compare("", Some(&theirs), Some(&ours), &mut found);
        for Mismatch { path, kafka, skidway } in found {
            // Explaining an error that Kafka does not is no incompatibility.
            if (kafka.as_str(), skidway.as_str()) != ("<no text>", "<text>") {
                let line = format!("{}: {path}: Kafka {kafka}, Skidway {skidway}", script.name);
                self.differences.entry(line).or_default().push(version);
            }
        }
        Ok(())
    }

    fn report(mut self, is_complete: bool) -> Result<()> {
        let patterns = deliberate::patterns();
        let mut unused = BTreeMap::from_iter(patterns.iter().enumerate());
        for (line, versions) in &self.differences {
            match patterns.iter().position(|pattern| pattern.matches(line)) {
                Some(index) => _ = unused.remove(&index),
                None => self.failures.push(format!("{line} (versions {versions:?})")),
            }
        }
        if is_complete {
            let stale = |pattern| format!("listed as deliberate, but never seen: {pattern}");
            self.failures.extend(unused.into_values().map(stale));
        }
        self.failures.iter().for_each(|failure| println!("{failure}"));
        println!("compared {} replies", self.replies);
        ensure!(self.failures.is_empty(), "{} unexplained differences", self.failures.len());
        Ok(())
    }
}
