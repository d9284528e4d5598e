//! The `skidway` binary.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Layout, Product};

/// A `skidway` binary.
#[derive(Clone, Debug)]
pub struct Skidway {
    binary: PathBuf,
    /// More arguments for `skidway serve`.
    pub arguments: Vec<String>,
    /// A hard limit on each node's open files.
    pub open_files: Option<u32>,
}

impl Skidway {
    /// The binary at `path`.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self {
            binary: path.into(),
            arguments: Vec::new(),
            open_files: None,
        }
    }

    /// Has Cargo bring this workspace's release binary up to date.
    pub fn build() -> Result<Self> {
        let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")))
            .args(["build", "--release", "-p", "skidway", "--bin", "skidway"])
            .arg("--message-format=json-render-diagnostics")
            .stderr(Stdio::inherit())
            .output()
            .context("running cargo; name a built binary with --skidway instead")?;
        ensure!(output.status.success(), "building skidway failed");
        serde_json::Deserializer::from_slice(&output.stdout)
            .into_iter::<serde_json::Value>()
            .find_map(|message| Some(Self::at(message.ok()?["executable"].as_str()?)))
            .context("cargo named no binary")
    }
}

impl Product for Skidway {
    fn name(&self) -> &'static str {
        "Skidway"
    }

    fn prepare(&self, _: &Layout, _: i32) -> Result<()> {
        let binary = &self.binary;
        ensure!(binary.is_file(), "there is no skidway binary at {binary:?}");
        Ok(())
    }

    fn command(&self, layout: &Layout, id: i32) -> Command {
        let mut command = Command::new(&self.binary);
        if let Some(limit) = self.open_files {
            command = Command::new("prlimit");
            command
                .arg(format!("--nofile={limit}"))
                .arg("--")
                .arg(&self.binary);
        }
        command.arg("serve");
        command.arg("--data-dir").arg(layout.data_directory(id));
        command.arg(format!("--node-id={id}"));
        command.arg(format!("--listen={}", layout.client_address(id)));
        command.arg(format!("--http={}", layout.http_address(id)));
        if layout.nodes > 1 {
            command.arg(format!("--voters={}", layout.voters()));
        }
        for (key, value) in &layout.settings {
            command.arg(format!("--set={key}={value}"));
        }
        command.args(&self.arguments);
        command
    }
}
