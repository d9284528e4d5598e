//! A certificate for a node on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const REQUEST: &str = "[req]
prompt = no
distinguished_name = name
x509_extensions = extensions
[name]
CN = skidway-perf
[extensions]
subjectAltName = IP:127.0.0.1
";

/// Has `openssl` make a key and a self-signed certificate. The one PEM file is the node's key store
/// and its clients' trust store.
pub(super) fn issue(directory: &Path) -> Result<PathBuf> {
    fs::write(directory.join("request.cnf"), REQUEST)?;
    let output = Command::new("openssl")
        .current_dir(directory)
        .args(["req", "-x509", "-config", "request.cnf", "-days", "30"])
        .args(["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem"])
        .output()
        .context("running openssl; is it installed?")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "openssl failed:\n{complaint}");
    let (key, file) = (directory.join("key.pem"), directory.join("node.pem"));
    fs::write(&file, [fs::read(key)?, output.stdout].concat())?;
    Ok(file)
}
