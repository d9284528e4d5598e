//! HTTP requests to a node.

use std::io::{Read, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::HANG_TIMEOUT;
use crate::client::Transport;

/// Sends `request` as it is and reads to the end. Returns the status and the whole response.
pub fn exchange_over(mut stream: Transport, request: &[u8]) -> Result<(u16, String)> {
    stream.write_all(request)?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let status = response.split(' ').nth(1).context("no status")?.parse()?;
    Ok((status, response))
}

/// Sends `request` as it is, without TLS. Returns the status and the body.
pub fn exchange(address: SocketAddr, request: &[u8]) -> Result<(u16, String)> {
    let (status, response) = exchange_over(Transport::open(address, HANG_TIMEOUT)?, request)?;
    let (_, body) = response.split_once("\r\n\r\n").context("no body")?;
    Ok((status, body.into()))
}

/// The status and the body of the page at `path`.
pub fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: skidway\r\nConnection: close\r\n\r\n");
    exchange(address, request.as_bytes())
}

/// The JSON at `path`. Any status but 200 is an error.
pub fn get_json(address: SocketAddr, path: &str) -> Result<Value> {
    let (status, body) = get(address, path)?;
    ensure!(status == 200, "{path} gave {status}: {body}");
    Ok(serde_json::from_str(&body)?)
}
