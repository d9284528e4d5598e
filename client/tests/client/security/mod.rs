//! TLS, logins, users and ACLs.

mod misconfiguration;
mod round_trips;
mod users_and_acls;

use std::net::Ipv4Addr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use skidway_client::admin::NewUser;
use skidway_client::{Admin, AdminBuilder, ErrorKind, Login, Mechanism, Tls};
use skidway_test_kit::{CertificateAuthority, Layout};

use crate::cluster::{Cluster, is_skidway};
use crate::{AWAITED_TIMEOUT, HANG_TIMEOUT};

/// Alice's password.
const PASSWORD: &str = "hunter2, = é";

/// How long a login lasts on [`Port::Renewing`].
const SESSION: Duration = Duration::from_millis(1500);

const MECHANISMS: [Mechanism; 3] =
    [Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512];

/// A listener, numbered from the node's first port.
#[derive(Clone, Copy)]
enum Port {
    Open = 0,
    MutualTls = 3,
    Sasl = 4,
    SaslTls = 5,
    /// With TLS, SCRAM-SHA-256 only, and short sessions.
    Renewing = 6,
    /// The same, with sessions of [`AWAITED_TIMEOUT`].
    RenewingSlowly = 7,
}

/// One node with every kind of listener, where whatever no ACL covers is open to all.
struct Secured {
    cluster: Cluster,
    authority: CertificateAuthority,
}

fn secured() -> &'static Secured {
    static SECURED: LazyLock<Secured> = LazyLock::new(Secured::start);
    &SECURED
}

fn alice(mechanism: Mechanism) -> Login {
    Login::new(mechanism, "alice", PASSWORD)
}

impl Secured {
    fn start() -> Self {
        let authority = CertificateAuthority::new();
        let cluster = Cluster::start_with(1, |layout| configure(layout, &authority));
        let this = Self { cluster, authority };
        let admin = this.admin(Port::Open).build_blocking().unwrap();
        admin.set_user(&NewUser::new("alice", PASSWORD)).unwrap();
        // A broker learns of the new user a moment after the controller.
        let start = Instant::now();
        for mechanism in MECHANISMS {
            let admin = this.admin(Port::Sasl).login(alice(mechanism));
            while let Err(error) = admin.clone().build_blocking().unwrap().topics() {
                let is_unknown_yet = error.kind() == ErrorKind::Unauthorized;
                assert!(is_unknown_yet && start.elapsed() < HANG_TIMEOUT, "{error:?}");
                thread::sleep(Duration::from_millis(20));
            }
        }
        this
    }

    fn at(&self, port: Port) -> String {
        format!("127.0.0.1:{}", self.cluster.addresses[0].port() + port as u16)
    }

    fn admin(&self, port: Port) -> AdminBuilder {
        let builder = Admin::builder(&self.at(port)).timeout(HANG_TIMEOUT);
        builder.connect_timeout(HANG_TIMEOUT).request_timeout(HANG_TIMEOUT)
    }

    fn tls(&self) -> Tls {
        Tls::trusting(self.authority.certificate()).unwrap()
    }

    /// Also shows a certificate of `issuer`.
    fn mutual_tls(&self, issuer: &CertificateAuthority) -> Tls {
        let pem = issuer.issue("alice", Ipv4Addr::LOCALHOST.into());
        self.tls().identity(&pem, &pem).unwrap()
    }
}

fn configure(mut layout: Layout, authority: &CertificateAuthority) -> Layout {
    fs::create_dir_all(&layout.directory).unwrap();
    let write = |name, contents: String| {
        let path = layout.directory.join(name);
        fs::write(&path, contents).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let keys = write("node.pem", authority.issue("node", Ipv4Addr::LOCALHOST.into()));
    let trusted = write("ca.pem", authority.certificate());
    let listeners = [
        ("PLAINTEXT", Port::Open),
        ("SSL", Port::MutualTls),
        ("SASL_PLAINTEXT", Port::Sasl),
        ("SASL_SSL", Port::SaslTls),
        ("RENEWING", Port::Renewing),
        ("SLOW", Port::RenewingSlowly),
    ];
    let at = |offset: u16| format!("127.0.0.1:{}", layout.first_port + offset);
    let listeners = listeners.map(|(name, port)| format!("{name}://{}", at(port as u16))).join(",");
    let controller = at(1);
    let mut settings = format!(
        "listeners={listeners},CONTROLLER://{controller}
         advertised.listeners={listeners}
         listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,\
             SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,RENEWING:SASL_SSL,SLOW:SASL_SSL
         ssl.keystore.type=PEM
         ssl.keystore.location={keys}
         ssl.truststore.type=PEM
         ssl.truststore.location={trusted}
         ssl.client.auth=required
         sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
         allow.everyone.if.no.acl.found=true
         super.users=User:ANONYMOUS\n"
    );
    let mechanism = if is_skidway() { "" } else { "scram-sha-256." };
    for (name, session) in [("renewing", SESSION), ("slow", AWAITED_TIMEOUT)] {
        settings += &format!(
            "listener.name.{name}.sasl.enabled.mechanisms=SCRAM-SHA-256
             listener.name.{name}.{mechanism}connections.max.reauth.ms={}\n",
            session.as_millis()
        );
    }
    for name in ["sasl_plaintext", "sasl_ssl", "renewing", "slow"].iter().filter(|_| !is_skidway())
    {
        let config = "sasl.jaas.config=org.apache.kafka.common.security";
        settings += &format!(
            "listener.name.{name}.plain.{config}.plain.PlainLoginModule required user_alice=\"{PASSWORD}\";
             listener.name.{name}.scram-sha-256.{config}.scram.ScramLoginModule required;
             listener.name.{name}.scram-sha-512.{config}.scram.ScramLoginModule required;\n"
        );
    }
    for line in settings.lines() {
        let (key, value) = line.trim().split_once('=').unwrap();
        layout = layout.set(key, value);
    }
    layout
}
