//! ListTransactions: the transactional ids that this broker coordinates.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use skidway_controller::api::{distinct, text};
use skidway_coordinator::driver::{TransactionRules, list_all};
use skidway_coordinator::transaction::State;
use skidway_coordinator::{Pattern, Text};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::list_transactions_response::TransactionState;
use skidway_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use skidway_records::{ProducerId, Timestamp};
use skidway_security::acl::Operation::Describe;

use crate::api::access::Resource::TransactionalId;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

/// Kafka has these too, for moments that do not occur here.
const OTHER_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// Together these bound the time for which matching keeps the shard from its partitions.
const MAX_COMPILED_BYTES: usize = 16 << 10;
const IDS_AT_ONCE: usize = 16;

struct Listing {
    id: Text,
    producer: ProducerId,
    state: State,
    started: Option<Timestamp>,
}

impl Api for ListTransactionsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let access = access.clone();
        Authorization::<Self>::amend(move |response| {
            let states = &mut response.transaction_states;
            states.retain(|it| access.allows(Describe, TransactionalId(&it.transactional_id)));
        })
    }

    async fn handle(call: &Call, request: Self) -> ListTransactionsResponse {
        let response = ListTransactionsResponse::default();
        let is_known = |name: &str| {
            OTHER_STATES.contains(&name) || State::ALL.iter().any(|state| state.name() == name)
        };
        let unknown = distinct(&request.state_filters, |name| name).filter(|it| !is_known(it));
        match list(call, &request).await {
            Ok(states) => response
                .with_unknown_state_filters(unknown.cloned().collect())
                .with_transaction_states(states),
            Err(error) => response.with_error_code(error.code()),
        }
    }
}

async fn list(
    call: &Call,
    request: &ListTransactionsRequest,
) -> Result<Vec<TransactionState>, ResponseError> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty());
    let pattern = pattern.map(|pattern| Pattern::new(pattern, MAX_COMPILED_BYTES));
    let pattern = pattern.transpose().or(Err(ResponseError::InvalidRegularExpression))?;
    let states = BTreeSet::from_iter(request.state_filters.iter().map(|name| name.as_str()));
    let producers = BTreeSet::from_iter(request.producer_id_filters.iter().map(|id| id.0));
    let (now, least_age) = (call.shard.env.wall_clock(), request.duration_filter);
    let is_wanted = |it: &&Listing| {
        (states.is_empty() || states.contains(it.state.name()))
            && (producers.is_empty() || producers.contains(&it.producer.0))
            && (least_age < 0 || now.0 - Timestamp::to_wire(it.started) > least_age)
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(&it.id))
    };
    let mut wanted = Vec::new();
    for some in list_all(&call.shard.coordinators, gather).await?.chunks(IDS_AT_ONCE) {
        wanted.extend(some.iter().filter(is_wanted).map(|it| {
            TransactionState::default()
                .with_transactional_id(text(&it.id).into())
                .with_producer_id(it.producer.0.into())
                .with_transaction_state(it.state.name().into())
        }));
        call.shard.env.host.system.yield_now().await;
    }
    Ok(wanted)
}

fn gather(coordinator: &TransactionRules, listings: &mut Vec<Listing>) {
    listings.extend(coordinator.rules.list().map(|(id, it)| Listing {
        id: id.clone(),
        producer: it.producer.id,
        state: it.state,
        started: it.started,
    }));
}
