//! The node's latest events.

use std::rc::Rc;

use skidway_report::ReportError;
use skidway_report::events::{EventReport, EventsQuery, EventsReport};
use skidway_security::acl::Operation;

use super::{Answer, MAX_ROWS, require};
use crate::api::access::{Authorizer, Resource};
use crate::shard::Shard;

/// How many events are searched before other tasks get a turn.
const EVENTS_PER_TURN: usize = 256;

/// Longer than any name. A search costs the filter's length for each field.
const MAX_FILTER_BYTES: usize = 1024;

impl Answer for EventsQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<EventsReport, ReportError> {
        // Events name any topic, group, user, ACL or config, in free text that no rule could sort
        // by permission. Whoever may alter the cluster can grant themselves all of those anyway.
        require(access, Operation::Alter, Resource::Cluster)?;
        if self.filter.len() > MAX_FILTER_BYTES {
            let message = format!("the text to look for is longer than {MAX_FILTER_BYTES} bytes");
            return Err(ReportError::new(skidway_protocol::ResponseError::InvalidRequest, message));
        }
        let events = shard.log.as_ref().map(|log| log.events()).unwrap_or_default();
        let mut report = EventsReport::default();
        for some in events.chunks(EVENTS_PER_TURN) {
            for event in some.iter().filter(|event| self.matches(event)) {
                if report.events.len() < self.limit.min(MAX_ROWS) {
                    report.events.push(EventReport::clone(event));
                } else {
                    report.omitted += 1;
                }
            }
            shard.env.host.system.yield_now().await;
        }
        Ok(report)
    }
}
