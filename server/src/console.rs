//! The web console: its files, and the JSON under `/api/` that they draw.
//!
//! Each route reads the node's metadata, asks the brokers for [reports](reports), and merges them.
//! Lists are filtered and cut into pages here, so a response stays small however large the cluster.
//! `console/web/types.d.ts` has the types of the JSON.

mod brokers;
mod clients;
mod condition;
mod error;
mod events;
pub(crate) mod files;
mod groups;
mod parameters;
mod records;
mod reports;
mod topics;

use serde_json::Value;
use skidway_broker::{Node, NodeLog};
use skidway_metadata::{BrokerState, Image};
use skidway_records::NodeId;
use skidway_report::Query;
use skidway_security::acl::{CLUSTER, Operation, ResourceType};

pub(crate) use self::error::ApiError;
use self::parameters::Parameters;
pub(crate) use self::reports::{Answers, Asker, Reports};
use crate::viewer::ConsoleUser;

/// One request for a route under `/api/`.
pub(crate) struct ApiCall<'a> {
    pub(crate) node: &'a Node,
    pub(crate) node_id: NodeId,
    /// This node's log, if it is only a controller.
    pub(crate) controller_log: Option<&'a dyn NodeLog>,
    pub(crate) reports: &'a Reports,
    /// It is empty while the node recovers.
    pub(crate) image: Image,
    pub(crate) user: ConsoleUser,
}

impl ApiCall<'_> {
    /// `route` is what follows `/api/`.
    pub(crate) async fn answer(&self, route: &str, query: &str) -> Result<Value, ApiError> {
        let parameters = &Parameters::parse(query);
        match route {
            "cluster" => Ok(brokers::cluster(self).await),
            "topics" => topics::list(self, parameters).await,
            "topic" => topics::one(self, parameters).await,
            "records" => records::page(self, parameters).await,
            "groups" => groups::list(self, parameters).await,
            "group" => groups::one(self, parameters).await,
            "clients" => clients::list(self, parameters).await,
            "events" => events::list(self, parameters).await,
            _ => match route.strip_prefix("brokers/") {
                Some(id) => brokers::one(self, id).await,
                None => Err(ApiError::NotFound("there is no such route".into())),
            },
        }
    }

    /// Asks these brokers at once, and waits a moment for them.
    async fn ask<Q: Query + Clone>(
        &self,
        brokers: impl IntoIterator<Item = NodeId>,
        query: Q,
    ) -> Answers<Q::Report> {
        self.reports.ask(brokers, self.asker(), query).await
    }

    fn asker(&self) -> Asker<'_> {
        Asker::User { caller: &self.user.caller, is_restricted: self.user.is_restricted() }
    }

    /// The fenced ones too, so that a page can say whose part it lacks.
    fn all_brokers(&self) -> impl Iterator<Item = NodeId> {
        self.image.brokers().map(|it| it.id)
    }

    /// A broker for what any of them knows: this node if it can be.
    fn any_broker(&self) -> Option<NodeId> {
        let serving = self.image.brokers().filter(|it| it.state != BrokerState::Fenced);
        serving.map(|it| it.id).min_by_key(|&id| id != self.node_id)
    }

    fn require(
        &self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), ApiError> {
        if self.user.viewer.may(operation, kind, name) {
            return Ok(());
        }
        let (principal, kind) = (&self.user.caller.principal, format!("{kind:?}").to_lowercase());
        Err(ApiError::Forbidden(format!(
            "{principal} lacks the permission {operation:?} on the {kind}"
        )))
    }

    fn require_on_cluster(&self, operation: Operation) -> Result<(), ApiError> {
        self.require(operation, ResourceType::Cluster, CLUSTER)
    }

    /// Refuses a user whom the listeners would not let in.
    fn require_admission(&self) -> Result<(), ApiError> {
        self.user.admission.map_err(ApiError::NotAdmitted)
    }
}
