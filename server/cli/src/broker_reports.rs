//! Putting one query to many brokers, some of which may not answer.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde::Serialize;
use skidway_client::admin::Broker;
use skidway_client::{Admin, ErrorKind};
use skidway_report::Query;

use crate::failure::{Failure, FailureKind, Result};
use crate::phrases::list;
use crate::reports::Reports;

/// The answers to a query, by node id.
pub(crate) struct BrokerReports<R> {
    pub(crate) reports: BTreeMap<i32, R>,
    pub(crate) failures: BTreeMap<i32, Failure>,
}

/// A broker that gave no report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Unanswered {
    pub(crate) broker: i32,
    pub(crate) error: String,
}

/// Asks `brokers` at once, and waits at most `limit` for them.
pub(crate) async fn ask<Q: Query>(
    admin: &Admin,
    brokers: &[Broker],
    query: &Q,
    limit: Duration,
) -> BrokerReports<Q::Report> {
    let asked = brokers.iter().map(async |it| (it.id, ask_one(admin, it, query, limit).await));
    let mut all = BrokerReports { reports: BTreeMap::new(), failures: BTreeMap::new() };
    for (id, outcome) in join_all(asked).await {
        match outcome {
            Ok(report) => drop(all.reports.insert(id, report)),
            Err(failure) => drop(all.failures.insert(id, failure)),
        }
    }
    all
}

async fn ask_one<Q: Query>(
    admin: &Admin,
    broker: &Broker,
    query: &Q,
    limit: Duration,
) -> Result<Q::Report> {
    let unavailable = |why| Failure::new(FailureKind::Unavailable, why);
    if broker.is_fenced {
        return Err(unavailable("it is down"));
    }
    let answer = tokio::time::timeout(limit, admin.report(broker.id, query)).await;
    answer.map_err(|_| unavailable("it did not answer in time"))?.map_err(|error| {
        if error.kind() != ErrorKind::Unsupported {
            return error.into();
        }
        Failure::failed("it does not report this: it is Apache Kafka, or an older Skidway")
            .hint("Kafka has no API for this, so use its JMX metrics; upgrade an older Skidway")
    })
}

impl<R> BrokerReports<R> {
    /// Fails if no broker answered. A refusal says more than a silence, so it is preferred.
    pub(crate) fn require_any(&self) -> Result {
        let failure = self.failures.iter().min_by_key(|it| it.1.kind == FailureKind::Unavailable);
        match failure {
            Some((id, failure)) if self.reports.is_empty() => {
                Err(failure.clone().about(format!("broker {id}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn unanswered(&self) -> Vec<Unanswered> {
        let entry =
            |(&broker, it): (&i32, &Failure)| Unanswered { broker, error: it.message().into() };
        self.failures.iter().map(entry).collect()
    }
}

/// A line for each cause, with the brokers that have it.
pub(crate) fn explain(what: &str, unanswered: &[Unanswered]) -> Vec<String> {
    let mut by_cause = BTreeMap::<&str, Vec<i32>>::new();
    for it in unanswered {
        by_cause.entry(&it.error).or_default().push(it.broker);
    }
    let line = |(cause, ids): (&str, Vec<i32>)| match ids.len() {
        1 => format!("no {what} from broker {}: {cause}", ids[0]),
        2..=8 => format!("no {what} from brokers {}: {cause}", list(ids)),
        count => format!("no {what} from {count} brokers: {cause}"),
    };
    by_cause.into_iter().map(line).collect()
}
