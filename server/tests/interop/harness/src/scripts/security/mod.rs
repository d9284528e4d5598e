//! Logins, users and ACLs. These scripts have a node to themselves, on whose usual port every
//! client is a super user, and on whose second port clients log in.

pub(super) mod acls;
pub(super) mod logins;
pub(super) mod refusals;

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use skidway_protocol::messages::{AlterUserScramCredentialsRequest, SaslAuthenticateRequest};
use skidway_security::scram::{ClientLogin, Hash};
use skidway_security::{Mechanism, Secret};
use skidway_test_kit::client::{Connection, authenticate_request, handshake_request};
use skidway_test_kit::samples::upsertion;
use skidway_test_kit::{Layout, Product};

use crate::session::Session;

const HASH: Hash = Hash::Sha256;
const PASSWORD: &str = "pencil";

/// A lone node's own ports come first.
const LOGIN_PORT: u16 = 3;

/// Gives a lone node its second port, and ACLs.
pub(crate) fn secure(mut layout: Layout, product: &dyn Product) -> Layout {
    layout.add_listener("SASL_PLAINTEXT");
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let layout = layout
        .set("sasl.enabled.mechanisms", Mechanism::Scram(HASH).name())
        .set("connections.max.reauth.ms", "3600000")
        .set("authorizer.class.name", authorizer)
        .set("super.users", "User:ANONYMOUS");
    match product.name() {
        "Kafka" => layout.set(
            "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config",
            "org.apache.kafka.common.security.scram.ScramLoginModule required;",
        ),
        _ => layout,
    }
}

/// Goes through SCRAM as far as the client's proof, which it gives. `say` sends a token.
fn prove(
    user: &str,
    password: &str,
    say: impl FnOnce(Vec<u8>) -> Result<bytes::Bytes>,
) -> Result<Vec<u8>> {
    let (greeting, first) = ClientLogin::new(HASH, user, &[7; 24]);
    let task = greeting.read_challenge(&say(first)?)?;
    let salted = task.derive(&Secret::new(password)).finish();
    Ok(task.prove(&salted).1)
}

impl Session {
    /// A user of this run's own.
    fn create_user(&mut self, name: &str) -> Result<String> {
        let user = self.name(name).to_string();
        let request = AlterUserScramCredentialsRequest::default();
        let reply =
            self.call(0, &request.with_upsertions(vec![upsertion(&user, HASH, PASSWORD)]))?;
        ensure!(reply.results[0].error_code == 0, "{reply:?}");
        self.settle()?;
        Ok(user)
    }

    /// Later requests go to the second port, on a new connection.
    fn connect_to_login_port(&mut self) -> Result<()> {
        let address = self.address();
        let port = address.port() + LOGIN_PORT;
        self.alias("port", port, "the port for logins");
        self.give_connection(Connection::open(SocketAddr::new(address.ip(), port))?);
        Ok(())
    }

    /// Chooses SCRAM on the present connection, and gives the proof that would end the login.
    fn begin_login(&mut self, user: &str, password: &str) -> Result<SaslAuthenticateRequest> {
        self.call(1, &handshake_request(Mechanism::Scram(HASH).name()))?;
        let say = |first| Ok(self.call(2, &authenticate_request(first))?.auth_bytes);
        prove(user, password, say).map(authenticate_request)
    }

    /// Later requests are `user`'s, until [`Session::take_connection`].
    fn log_in(&mut self, user: &str) -> Result<()> {
        self.connect_to_login_port()?;
        let proof = self.begin_login(user, PASSWORD)?;
        let reply = self.call(2, &proof)?;
        ensure!(reply.error_code == 0, "{reply:?}");
        Ok(())
    }
}
