//! Listeners, TLS, logins, ACLs, and nodes that make sure of each other.

mod audit;
mod console;
mod http;
mod logins;
mod peers;
mod permissions;
mod tls;

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;
use skidway_protocol::messages::ApiVersionsRequest;
use skidway_security::Mechanism;
use skidway_test_kit::client::Connection;
use skidway_test_kit::{CertificateAuthority, Node};

/// The password of every user.
pub(crate) const PASSWORD: &str = "hunter2, = é";

/// Writes a file beside the node's data, and gives its path. Its contents change all at once.
pub(crate) fn write(node: &Node, name: &str, contents: &str) -> String {
    let (draft, path) = (node.directory().join("draft"), node.directory().join(name));
    fs::write(&draft, contents).unwrap();
    fs::rename(draft, &path).unwrap();
    path.to_str().unwrap().into()
}

pub(crate) fn set(node: Node, settings: &[&str]) -> Node {
    settings.iter().fold(node, |node, setting| node.with("--set", setting))
}

/// Where [`with_listener`] listens.
pub(crate) fn second_listener(node: &Node) -> SocketAddr {
    (node.address().ip(), 21095).into()
}

/// Gives a node a second listener, named after its `protocol`. If that has SASL, the users are
/// alice and bob.
pub(crate) fn with_listener(mut node: Node, protocol: &str) -> Node {
    let (open, second_listener) = (node.address(), second_listener(&node));
    let listeners = format!("listeners=PLAINTEXT://{open},{protocol}://{second_listener}");
    node.change("--set", listeners);
    if protocol.starts_with("SASL") {
        let users = write(&node, "users", &format!("alice={PASSWORD}\nbob={PASSWORD}"));
        node.change("--set", format!("sasl.first.users.file={users}"));
    }
    node
}

/// Puts ACLs in force for all but the clients of the open listener.
pub(crate) fn with_acls(node: Node) -> Node {
    let authorizer =
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    set(node, &[authorizer, "super.users=User:ANONYMOUS"])
}

/// Gives the node a certificate of `authority`, and has it trust those.
pub(crate) fn install_certificate(node: &mut Node, authority: &CertificateAuthority) {
    let keys = write(node, "node.pem", &authority.issue("node", node.address().ip()));
    let trusted = write(node, "ca.pem", &authority.certificate());
    node.change("--set", format!("ssl.keystore.location={keys}"));
    node.change("--set", format!("ssl.truststore.location={trusted}"));
}

fn connect(address: SocketAddr) -> Connection {
    Connection::open(address).unwrap()
}

/// Fails unless the node answers a request after the handshake.
fn connect_tls(
    address: SocketAddr,
    authority: &CertificateAuthority,
    identity: Option<&str>,
) -> Result<Connection> {
    let mut connection = Connection::over(authority.dial(address, identity)?);
    connection.call(0, &ApiVersionsRequest::default())?;
    Ok(connection)
}

fn log_in(mut connection: Connection, user: &str) -> Connection {
    let mechanism = Mechanism::ALL[1];
    connection.log_in(1, mechanism, user, PASSWORD).unwrap();
    connection
}

/// A connection to the second listener.
fn connect_as(node: &Node, user: &str) -> Connection {
    log_in(connect(second_listener(node)), user)
}
