//! InitProducerId.

use std::collections::BTreeSet;

use anyhow::Result;
use skidway_protocol::messages::InitProducerIdRequest;

use super::setup::text;
use crate::session::Session;

pub(super) fn run(s: &mut Session) -> Result<()> {
    let plain = InitProducerIdRequest::default().with_transactional_id(None);
    // Kafka refuses the first request, while it asks the controller for a block of ids.
    s.wait_until("ids are given out", |s| Ok(s.call(0, &plain)?.error_code == 0))?;

    let mut steps = vec![
        ("a producer", plain.clone()),
        ("another producer", plain.clone().with_transaction_timeout_ms(-1)),
        ("an empty transactional id", plain.clone().with_transactional_id(Some(text("").into()))),
    ];
    if s.version >= 3 {
        let with_id = plain.clone().with_producer_id(0.into());
        steps.push(("a known id and epoch", with_id.clone().with_producer_epoch(0)));
        steps.push(("an id without an epoch", with_id));
    }
    let mut ids = BTreeSet::new();
    for (step, request) in steps {
        s.ask_and(step, &request, |s, reply| {
            if reply.producer_id.0 >= 0 {
                let alias = if ids.insert(reply.producer_id) { "a new id" } else { "a used id" };
                s.alias("producer_id", reply.producer_id, alias);
            }
        })?;
    }
    Ok(())
}
