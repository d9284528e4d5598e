//! Who votes once a voter is decommissioned.

use skidway_client::Admin;
use skidway_client::admin::{Cluster, Quorum};

use super::Arguments;
use crate::brokers;
use crate::failure::{Failure, Result};
use crate::target::Target;
use crate::voter::{check_removal, failures_survived, ids, is_silent, strength};

pub(super) struct Succession {
    /// The node that is made a voter first.
    pub(super) replacement: Option<i32>,
    /// The voters at the end.
    pub(super) after: Vec<i32>,
    pub(super) warning: Option<String>,
}

impl Succession {
    /// `None` if the node is no voter. It fails if the quorum that is left would not work.
    pub(super) async fn choose(
        admin: &Admin,
        target: &Target,
        cluster: &Cluster,
        quorum: &Quorum,
        arguments: &Arguments,
    ) -> Result<Option<Self>> {
        let (id, voters) = (arguments.id, ids(&quorum.voters));
        if arguments.replacement == Some(id) {
            return Err(Failure::invalid(format!("node {id} cannot replace itself")));
        }
        if !voters.contains(&id) {
            return match arguments.replacement.filter(|it| !voters.contains(it)) {
                None => Ok(None),
                Some(other) => Err(Failure::invalid(format!("node {id} has no vote to hand on"))
                    .hint(format!("`skidway voter add {other}` makes node {other} a voter"))),
            };
        }
        let left = voters.len() - 1;
        let weakens = left == 0 || failures_survived(left) < failures_survived(voters.len());
        let observers = quorum.observers.iter().filter(|it| !is_silent(quorum, it));
        let observers = Vec::from_iter(observers.map(|it| it.id));
        let roles = brokers::configs(admin, target, cluster, ["process.roles"]).await;
        let has_role = |id: &i32| roles.get(id).map(|[roles]| roles.contains("controller"));
        let replacement = match arguments.replacement {
            // An earlier run got this far.
            Some(named) if voters.contains(&named) => None,
            Some(named) if !observers.contains(&named) => {
                let message = format!("node {named} is not running, so it cannot become a voter");
                return Err(Failure::failed(message).hint("`skidway voter list` shows the nodes"));
            }
            Some(named) if has_role(&named) == Some(false) => {
                return Err(Failure::failed(format!("node {named} lacks the controller role"))
                    .hint("restart it with --roles broker,controller"));
            }
            Some(named) => Some(named),
            None if arguments.no_replacement || !weakens => None,
            // An observer that is no broker may itself have been decommissioned, so it must be named.
            None => {
                let cordoned = brokers::cordoned(admin, target, cluster).await;
                let rack = |id| cluster.brokers.iter().find(|it| it.id == id)?.rack.as_ref();
                let neighbours = |other| {
                    voters.iter().filter(|&&it| it != id && rack(it) == rack(other)).count()
                };
                let fit = observers.iter().filter(|it| has_role(it) == Some(true));
                fit.copied().filter(|it| !cordoned.contains(it)).min_by_key(|&it| neighbours(it))
            }
        };
        check_removal(quorum, id, replacement)?;
        let mut after =
            Vec::from_iter(voters.iter().copied().filter(|&it| it != id).chain(replacement));
        after.sort_unstable();
        let warning = (weakens && replacement.is_none()).then(|| {
            format!(
                "the quorum gets weaker: it will have {}. To prevent that, first start a node with \
                 the controller role, and name it with --replacement",
                strength(left)
            )
        });
        Ok(Some(Self { replacement, after, warning }))
    }
}
