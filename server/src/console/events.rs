//! `/api/events`.

use std::cmp::Reverse;

use serde_json::{Value, json};
use skidway_report::events::EventsQuery;
use skidway_security::acl::Operation::Alter;

use super::parameters::{Parameters, split_omitted};
use super::{ApiCall, ApiError};

/// The most events that a broker is asked for. A filter finds older ones.
const MAX_EVENTS: usize = 500;

pub(super) async fn list(call: &ApiCall<'_>, parameters: &Parameters) -> Result<Value, ApiError> {
    call.require_admission()?;
    call.require_on_cluster(Alter)?;
    let (filter, paging) = (parameters.filter()?, parameters.paging()?);
    let only_warnings = parameters.flag("warnings")?;
    let depth = if only_warnings { MAX_EVENTS } else { paging.depth(MAX_EVENTS) };
    let query = EventsQuery { filter, audit_only: parameters.flag("audit")?, limit: depth };
    let mut own = call.controller_log.map(|log| log.events()).unwrap_or_default();
    own.retain(|event| query.matches(event));
    let answers = call.ask(call.all_brokers(), query).await;
    let all = answers.reports().flat_map(|(id, it)| it.events.iter().map(move |event| (id, event)));
    let all = all.chain(own.iter().map(|event| (call.node_id, &**event)));
    let mut events = Vec::from_iter(all.filter(|(_, it)| !only_warnings || it.level != "INFO"));
    events.sort_by_key(|(_, event)| Reverse(event.time));
    let (later, omitted) =
        split_omitted(answers.reports().map(|(_, it)| it.omitted), depth, MAX_EVENTS);
    let page = paging.of_start(&events, later, |(node, event)| {
        let mut row = json!(event);
        row["node"] = node.0.into();
        row
    });
    Ok(json!({
        "events": page,
        "omitted": omitted,
        "silent": answers.silent(),
    }))
}
