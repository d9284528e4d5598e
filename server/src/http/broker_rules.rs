//! Whom the cluster's brokers let in, as far as this node knows.
//!
//! A broker goes by its own settings. A node that is only a controller asks the brokers for theirs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use skidway_broker::access_report;
use skidway_metadata::{Broker, Image};
use skidway_records::NodeId;
use skidway_report::configs::{AccessQuery, AccessReport, ListenerAccess};
use skidway_settings::{Address, Listener, Settings};

use super::admission::KnownListener;
use crate::console::{Asker, Reports};

/// Whom one broker lets in.
pub(super) struct Rules {
    pub(super) access: AccessReport,
    pub(super) listeners: Vec<KnownListener>,
}

pub(super) enum BrokerRules {
    Own(Arc<Rules>),
    /// The latest that each has reported.
    Reported(RefCell<BTreeMap<NodeId, Arc<Rules>>>),
}

impl BrokerRules {
    pub(super) fn new(settings: &Settings) -> Self {
        if !settings.roles.broker {
            return Self::Reported(RefCell::default());
        }
        let (access, http) = (access_report(settings), settings.http_tls());
        let known = |(listener, access): (Listener, &ListenerAccess)| {
            let bound = skidway_linux::resolve(&access.address).unwrap_or_default();
            KnownListener {
                access: access.clone(),
                bound: bound.iter().map(|it| it.ip().to_canonical()).collect(),
                is_reachable_from_here: true,
                shares_trust: listener.tls.zip(http.as_ref()).is_some_and(|(tls, http)| {
                    tls.truststore == http.truststore && tls.principals == http.principals
                }),
            }
        };
        let listeners =
            settings.listeners().into_iter().zip(&access.listeners).map(known).collect();
        Self::Own(Arc::new(Rules { access, listeners }))
    }

    /// Those of this node, or else of each broker that has ever answered and is still registered.
    pub(super) async fn current(&self, image: &Image, reports: &Reports) -> Vec<Arc<Rules>> {
        let known = match self {
            Self::Own(rules) => return vec![Arc::clone(rules)],
            Self::Reported(known) => known,
        };
        let active = image.brokers().map(|it| it.id).filter(|&id| image.is_active(id));
        let answers = reports.ask(active, Asker::Node, AccessQuery {}).await;
        let mut known = known.borrow_mut();
        for (id, answer) in answers.given {
            known.extend(image.broker(id).map(|it| (id, Arc::new(reported(it, &answer.report)))));
        }
        known.retain(|&id, _| image.broker(id).is_some());
        known.values().cloned().collect()
    }
}

fn reported(broker: &Broker, access: &AccessReport) -> Rules {
    let parse = |address: &str| address.parse::<Address>().ok();
    let is_on_this_machine = parse(&broker.profile.peer).is_some_and(|it| it.is_loopback());
    let known = |access: &ListenerAccess| {
        let address = parse(&access.address);
        KnownListener {
            access: access.clone(),
            bound: Vec::from_iter(
                address.as_ref().and_then(Address::ip).filter(IpAddr::is_unspecified),
            ),
            is_reachable_from_here: is_on_this_machine
                || address.is_some_and(|it| !it.is_loopback()),
            shares_trust: false,
        }
    };
    Rules { listeners: access.listeners.iter().map(known).collect(), access: access.clone() }
}
