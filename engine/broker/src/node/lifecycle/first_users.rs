//! Creating the users of `sasl.first.users.file`, in a cluster that has none.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use skidway_protocol::messages::AlterUserScramCredentialsRequest;
use skidway_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use skidway_protocol::{LENGTH_SIZE, encode_request};
use skidway_security::scram::{Derivation, Hash, ITERATIONS};

use super::BrokerLifecycle;
use crate::shard::password_hasher::PasswordHasher;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Completes once this node's metadata has users, or at once without the file. A client takes a
/// failed login for final, so none is served before that.
pub(super) async fn create(lifecycle: &BrokerLifecycle) {
    let (host, control) = (&lifecycle.host, lifecycle.control());
    let count = lifecycle.settings.secrets().first_users.len();
    let has_users = || control.image().user_count() > 0;
    if count == 0 || has_users() {
        return;
    }
    let request = request(lifecycle).await;
    while !has_users() {
        let deadline = host.now() + TIMEOUT;
        match control.forward(request.clone(), deadline).await {
            Ok(_) => tracing::info!("created the users of sasl.first.users.file: {count}"),
            Err(error) => tracing::warn!("cannot create the first users yet: {error}"),
        }
        host.before(deadline, control.changed().until(has_users)).await;
    }
}

async fn request(lifecycle: &BrokerLifecycle) -> Bytes {
    let (host, iterations) = (&lifecycle.host, *ITERATIONS.start());
    let (mut request, password_hasher) =
        (AlterUserScramCredentialsRequest::default(), PasswordHasher::default());
    for (user, password) in &lifecycle.settings.secrets().first_users {
        for hash in Hash::ALL {
            let salt = [(); 4].map(|()| host.system.random().to_le_bytes()).concat();
            let derivation = Derivation::new(hash, password, &salt, iterations);
            let salted = password_hasher.salt(host, derivation).await;
            request.upsertions.push(
                ScramCredentialUpsertion::default()
                    .with_name(user.clone().into())
                    .with_mechanism(hash as i8)
                    .with_iterations(iterations as i32)
                    .with_salt(salt.into())
                    .with_salted_password(Bytes::copy_from_slice(salted.expose())),
            );
        }
    }
    let mut frame = BytesMut::new();
    encode_request(&mut frame, 0, 0, None, &request).expect("version 0 has all these fields");
    frame.freeze().slice(LENGTH_SIZE..)
}
