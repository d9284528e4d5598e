//! Picking the busiest of a node's clients, a few records at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use skidway_report::clients::{ClientOrder, ClientReport, Rank};

use super::table::ClientName;

/// The first few of the clients that it is offered.
pub(crate) struct Ranking {
    order: ClientOrder,
    limit: usize,
    offered: u64,
    first: BTreeMap<(Reverse<Rank>, u64), Box<Candidate>>,
}

struct Candidate {
    client: ClientReport,
    /// The names that `client` has yet to get. Copying them is left until it is sure of its place.
    name: Option<Arc<ClientName>>,
}

impl Ranking {
    pub(crate) fn new(order: ClientOrder, limit: usize) -> Self {
        Self { order, limit, offered: 0, first: BTreeMap::new() }
    }

    pub(crate) fn offer(&mut self, name: Arc<ClientName>, numbers: ClientReport) {
        self.consider(Candidate { client: numbers, name: Some(name) });
    }

    pub(crate) fn offer_named(&mut self, client: ClientReport) {
        self.consider(Candidate { client, name: None });
    }

    fn consider(&mut self, candidate: Candidate) {
        self.offered += 1;
        let key = (Reverse(self.order.rank(&candidate.client)), self.offered);
        if self.first.len() == self.limit {
            let Some(last) = self.first.last_entry().filter(|last| key < *last.key()) else {
                return;
            };
            last.remove();
        }
        self.first.insert(key, Box::new(candidate));
    }

    pub(crate) fn omitted(&self) -> u64 {
        self.offered - self.first.len() as u64
    }

    pub(crate) fn into_clients(self) -> impl Iterator<Item = ClientReport> {
        self.first.into_values().map(|it| match it.name {
            Some(name) => named(&name, it.client),
            None => it.client,
        })
    }
}

pub(crate) fn named(name: &ClientName, numbers: ClientReport) -> ClientReport {
    ClientReport {
        client_id: name.client_id.to_string(),
        user: name.user.to_string(),
        address: name.address.map(|address| address.to_string()).unwrap_or_default(),
        software: name.software.to_string(),
        ..numbers
    }
}
