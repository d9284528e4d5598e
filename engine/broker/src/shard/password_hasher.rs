//! Deriving keys from passwords without stalling a thread.

use futures::lock::Mutex;
use skidway_host::Host;
use skidway_security::Secret;
use skidway_security::scram::Derivation;

/// Some tens of microseconds of work.
const ITERATIONS_PER_TURN: u32 = 128;

/// Salts passwords one at a time and a little each turn, so that no number of logins stalls a thread.
#[derive(Default)]
pub(crate) struct PasswordHasher(Mutex<()>);

impl PasswordHasher {
    pub(crate) async fn salt(&self, host: &Host, mut derivation: Derivation) -> Secret {
        let _turn = self.0.lock().await;
        loop {
            host.system.yield_now().await;
            if let Some(salted) = derivation.advance(ITERATIONS_PER_TURN) {
                return salted;
            }
        }
    }
}
