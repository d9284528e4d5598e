//! One broker process, which can be stopped and started again.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::{Layout, Product};
use crate::system::{Child, Cpus, Signal, interrupt};

const SHUTDOWN_LIMIT: Duration = Duration::from_secs(120);

/// A node of a [`Cluster`](super::Cluster). Dropping it kills the process.
#[derive(Debug)]
pub struct Node {
    id: i32,
    address: SocketAddr,
    program: OsString,
    arguments: Vec<OsString>,
    cpus: Option<Cpus>,
    data: PathBuf,
    log: PathBuf,
    process: Option<Child>,
}

impl Node {
    pub(super) fn prepare(product: &dyn Product, layout: &Layout, id: i32) -> Result<Self> {
        let directory = layout.node_directory(id);
        fs::create_dir(&directory).with_context(|| format!("creating {directory:?}"))?;
        product.prepare(layout, id)?;
        let command = product.command(layout, id);
        Ok(Self {
            id,
            address: layout.client_address(id),
            program: command.get_program().into(),
            arguments: command.get_args().map(OsString::from).collect(),
            cpus: layout.cpus_of(id),
            data: layout.data_directory(id),
            log: directory.join("output.log"),
            process: None,
        })
    }

    /// The node id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The node's data directory.
    pub fn data_directory(&self) -> &Path {
        &self.data
    }

    /// The process id, unless the node was killed or terminated.
    pub fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Starts the process without waiting for it to serve.
    pub fn start(&mut self) -> Result<()> {
        ensure!(self.process.is_none(), "node {} is running", self.id);
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        let child = Child::spawn(command, self.cpus.clone());
        self.process = Some(child.with_context(|| format!("starting {:?}", self.program))?);
        Ok(())
    }

    /// Sends SIGKILL and waits for the process to end.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGTERM and waits for the process to end.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::Terminate)?;
        let start = Instant::now();
        while let Some(process) = &mut self.process {
            if process.exit_status()?.is_some() {
                self.process = None;
            } else if start.elapsed() > SHUTDOWN_LIMIT {
                bail!("node {} outlived SIGTERM:\n{}", self.id, self.log_tail());
            } else {
                interrupt::sleep(Duration::from_millis(10))?;
            }
        }
        Ok(())
    }

    /// Sends a signal.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        let process = self.process.as_mut().context("the node is not running")?;
        Ok(process.signal(signal)?)
    }

    /// Fails, with the end of its log, if the node has ended without being told to.
    pub fn check(&mut self) -> Result<()> {
        let status = self.process.as_mut().map(Child::exit_status).transpose()?;
        match status.flatten() {
            Some(status) => bail!("node {} ended with {status}:\n{}", self.id, self.log_tail()),
            None => Ok(()),
        }
    }

    /// The last lines that the node printed.
    pub fn log_tail(&self) -> String {
        let bytes = fs::read(&self.log).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}
