//! UnregisterBroker. It changes the cluster for good, so this script comes last.

use anyhow::Result;
use skidway_protocol::messages::UnregisterBrokerRequest;

use crate::session::Session;

pub(super) fn run(s: &mut Session) -> Result<()> {
    for (step, id) in [("an unknown broker", 7), ("a negative id", -1), ("a running broker", 3)] {
        s.ask(step, &UnregisterBrokerRequest::default().with_broker_id(id.into()))?;
    }
    Ok(())
}
