//! The `skidway` binary.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};

use crate::{Layout, Node, Product};

/// A `skidway` binary.
#[derive(Clone, Debug)]
pub struct Skidway {
    binary: PathBuf,
    flags: Vec<(&'static str, String)>,
    /// A hard limit on each node's open files.
    pub open_files: Option<u32>,
}

impl Skidway {
    /// The binary at `path`.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { binary: path.into(), flags: Vec::new(), open_files: None }
    }

    /// Has Cargo bring this workspace's binary up to date, in the profile `dev` or `release`.
    pub fn build(profile: &str) -> Result<Self> {
        let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["build", "-p", "skidway", "--bin", "skidway", "--profile"])
            .args([profile, "--message-format=json-render-diagnostics"])
            .stderr(Stdio::inherit())
            .output()
            .context("running cargo; name a built binary with --skidway instead")?;
        ensure!(output.status.success(), "building skidway failed");
        serde_json::Deserializer::from_slice(&output.stdout)
            .into_iter::<serde_json::Value>()
            .find_map(|message| Some(Self::at(message.ok()?["executable"].as_str()?)))
            .context("cargo named no binary")
    }

    /// The binary that Cargo has built beside the running test. If there is none, as when only the
    /// client is tested in a new checkout, it is built.
    pub fn beside_this_test() -> Self {
        static FOUND: LazyLock<Skidway> = LazyLock::new(|| {
            let test = env::current_exe().unwrap();
            let binary = test.ancestors().nth(2).unwrap().join("skidway");
            if binary.exists() {
                return Skidway::at(binary);
            }
            let profile = cfg!(debug_assertions).then_some("dev");
            Skidway::build(profile.unwrap_or("release")).unwrap()
        });
        FOUND.clone()
    }

    /// Adds a flag of `skidway serve` for every node.
    pub fn with(mut self, flag: &'static str, value: impl ToString) -> Self {
        self.flags.push((flag, value.to_string()));
        self
    }

    /// Makes nodes small enough that many can run at once. Each has two shards, so that some
    /// requests cross shards on any machine.
    pub fn small(self) -> Self {
        self.with("--shards", 2).with("--memory", "128MiB").with("--set", "journal.bytes=4194304")
    }
}

impl Product for Skidway {
    fn name(&self) -> &'static str {
        "Skidway"
    }

    fn node(&self, layout: &Layout, id: i32) -> Result<Node> {
        let binary = &self.binary;
        ensure!(binary.is_file(), "there is no skidway binary at {binary:?}");
        let mut node = Node::create(layout, id)?;
        if let Some(limit) = self.open_files {
            let prlimit = ["prlimit".into(), format!("--nofile={limit}"), "--".into()];
            node.command_line.extend(prlimit.map(Into::into));
        }
        node.command_line.extend([binary.into(), "serve".into()]);
        if layout.settings.iter().all(|(key, _)| key != "log.dirs") {
            let data = node.data_dir().into();
            node.flags.push(("--data-dir".into(), data));
        }
        node.change("--node-id", id);
        node.change("--listen", node.address());
        node.change("--http", node.http_address());
        if layout.nodes > 1 {
            node.change("--voters", layout.voters());
        }
        for (key, value) in &layout.settings {
            node.change("--set", format!("{key}={value}"));
        }
        for (flag, value) in &self.flags {
            node.change(flag, value);
        }
        Ok(node)
    }
}
