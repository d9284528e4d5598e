//! Nodes with TLS, logins, ACLs and a peer secret, and the operator's two ways to them.

use anyhow::{Result, ensure};
use base64::prelude::*;
use serde_json::Value;
use skidway_client::{Login, Mechanism, Tls};
use skidway_test_kit::http::exchange_over;
use skidway_test_kit::{CertificateAuthority, Cluster, Node, eventually, wait_until};

use crate::commands::Skidway;
use crate::security::{PASSWORD, install_certificate, set, write};

const USERS: [&str; 4] = ["admin", "shop", "billing", "intern"];

pub(super) struct SecuredCluster {
    pub(super) cluster: Cluster,
    authority: CertificateAuthority,
}

impl SecuredCluster {
    /// Three voters.
    pub(super) fn start() -> Self {
        let (mut cluster, authority) =
            (Cluster::isolated(&[Cluster::COMBINED; 3]), CertificateAuthority::new());
        cluster.nodes = cluster.nodes.into_iter().map(|it| secure(it, &authority)).collect();
        cluster.nodes.iter_mut().for_each(Node::spawn);
        let this = Self { cluster, authority };
        for id in 1..=3 {
            // The first users come a moment after the cluster.
            eventually(|| {
                let (status, body) = this.ask_console(id, "admin", "/health/ready")?;
                ensure!(status == 200, "{body}");
                this.console(id, "/api/cluster")
            });
        }
        this
    }

    /// Waits until every broker knows the last ACL, which lets the intern see `invoices`.
    pub(super) fn await_permissions(&self) {
        for id in 1..=3 {
            let status = || self.ask_console(id, "intern", "/api/topic?name=invoices").unwrap().0;
            wait_until("the ACLs are in force", || status() == 404);
        }
    }

    pub(super) fn add_node(&mut self, id: i32) {
        let node = Node::isolated().member(id, Cluster::COMBINED, &self.cluster.voters);
        self.cluster.nodes.push_mut(secure(node, &self.authority)).spawn();
    }

    pub(super) fn bootstrap(&self) -> String {
        self.cluster.bootstrap()
    }

    /// What a program needs to connect as `user`.
    pub(super) fn access(&self, user: &str) -> (Tls, Login) {
        let tls = Tls::trusting(self.authority.certificate()).unwrap();
        (tls, Login::new(Mechanism::ScramSha256, user, PASSWORD))
    }

    pub(super) fn command_as(&self, user: &str, line: &str) -> Skidway {
        let trusted = self.cluster.nodes[0].directory().join("ca.pem");
        let line = format!("{line} --bootstrap {} --timeout 2m --user {user}", self.bootstrap());
        Skidway::new(&line)
            .with(|it| it.arg("--tls-ca").arg(trusted).env("SKIDWAY_CLIENT_PASSWORD", PASSWORD))
    }

    /// What a command prints for the administrator. It must succeed.
    #[track_caller]
    pub(super) fn run(&self, line: &str) -> String {
        self.command_as("admin", line).text()
    }

    #[track_caller]
    pub(super) fn json(&self, line: &str) -> Value {
        self.command_as("admin", line).json()
    }

    /// The status and the body that the console of the node with this id gives to `user`.
    pub(super) fn ask_console(&self, id: i32, user: &str, path: &str) -> Result<(u16, String)> {
        let address = self.cluster.nodes[id as usize - 1].http_address();
        let login = BASE64_STANDARD.encode(format!("{user}:{PASSWORD}"));
        let request = format!(
            "GET {path} HTTP/1.1\r\nConnection: close\r\nAuthorization: Basic {login}\r\n\r\n"
        );
        let (status, response) =
            exchange_over(self.authority.dial(address, None)?, request.as_bytes())?;
        Ok((status, response.split_once("\r\n\r\n").unwrap_or_default().1.into()))
    }

    /// The data of a page, as the administrator sees it.
    pub(super) fn console(&self, id: i32, path: &str) -> Result<Value> {
        let (status, body) = self.ask_console(id, "admin", path)?;
        ensure!(status == 200, "{path} got {status}: {body}");
        Ok(serde_json::from_str(&body)?)
    }
}

fn secure(mut node: Node, authority: &CertificateAuthority) -> Node {
    install_certificate(&mut node, authority);
    let users = write(&node, "users", &USERS.map(|it| format!("{it}={PASSWORD}\n")).concat());
    let secret = write(&node, "secret", &"5".repeat(32));
    let listeners = format!("listeners=SASL_SSL://{}", node.address());
    set(
        node.without("--listen").with("--peer-secret-file", secret),
        &[
            &listeners,
            &format!("sasl.first.users.file={users}"),
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:admin",
            "http.tls=true",
            "offsets.topic.num.partitions=4",
        ],
    )
}
