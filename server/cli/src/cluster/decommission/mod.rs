//! `skidway cluster decommission`.
//!
//! It keeps no state of its own. Each run looks at what is left to do, so it can be run again after
//! any step.

mod succession;

use clap::{Args, value_parser};
use serde_json::json;
use skidway_client::admin::{ConfigChange, NewVoter, Quorum, Resource};
use skidway_client::{Admin, ErrorKind};
use skidway_settings::CordonedDirs;

use self::succession::Succession;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::moves::{Goal, MoveOptions, Plan};
use crate::output::{Output, print_notice, require_consent};
use crate::phrases::{DRY_RUN, count, list};
use crate::target::Target;
use crate::{topic, voter};

/// Kafka's `BROKER_ID_NOT_REGISTERED`.
const NOT_REGISTERED: i16 = 102;

/// How often replicas that have come to the broker meanwhile are moved off again.
const DRAIN_ROUNDS: usize = 5;

#[derive(Debug, Args)]
pub struct Arguments {
    /// Its node id
    #[arg(value_parser = value_parser!(i32).range(0..))]
    id: i32,
    /// The node that votes in its place [default: one is offered if the quorum would get weaker]
    #[arg(long, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    replacement: Option<i32>,
    /// Leave the quorum with one voter fewer
    #[arg(long, conflicts_with = "replacement")]
    no_replacement: bool,
    /// Call it off: the node may get replicas again, and may rejoin if it was removed
    #[arg(long, conflicts_with_all = ["replacement", "no_replacement", "dry_run"])]
    cancel: bool,
    /// Don't ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    options: MoveOptions,
}

/// What is left to do.
struct Steps {
    /// Whether it is a registered broker.
    is_registered: bool,
    is_up: bool,
    /// Whether the cluster keeps it cordoned, and turns it away once it is unregistered. Kafka and
    /// version 1 would let it register again.
    stays_out: bool,
    drain: Option<Plan>,
    succession: Option<Succession>,
}

impl Arguments {
    pub(super) async fn run(&self, admin: &Admin, target: &Target, out: &mut Output) -> Result {
        let (id, quorum) = (self.id, admin.quorum().await?);
        if self.cancel {
            return self.call_off(admin, out).await;
        }
        let steps = self.check(admin, target, &quorum).await?;
        let mut value = steps.drain.as_ref().map_or_else(
            || json!({ "dry_run": self.options.dry_run, "bytes": 0, "moves": [] }),
            |plan| plan.to_json(&self.options),
        );
        let succession = steps.succession.as_ref();
        value["id"] = id.into();
        value["replacement"] = succession.and_then(|it| it.replacement).into();
        value["voters"] =
            succession.map_or(voter::ids(&quorum.voters), |it| it.after.clone()).into();
        value["decommissioned"] = true.into();
        if !steps.is_registered && steps.drain.is_none() && succession.is_none() {
            self.check_is_known(admin, &quorum).await?;
            return out
                .done(format!("Node {id} has no part in the cluster. It may be stopped."), &value);
        }
        self.show(out, &steps)?;
        if self.options.dry_run {
            value["decommissioned"] = false.into();
            return out.done(DRY_RUN, &value);
        }
        require_consent(self.yes, format!("Decommission node {id}?"))?;
        self.carry_out(admin, target, &steps).await.map_err(|failure| {
            failure.hint(format!(
                "run this again to finish, or `skidway cluster decommission {id} --cancel` to call it off"
            ))
        })?;
        let mut sentence = if steps.is_up && !steps.stays_out {
            value["decommissioned"] = false.into();
            format!(
                "Node {id} has no replica and no vote. Stop it, and run this again to unregister it."
            )
        } else {
            format!("Node {id} is decommissioned. It may be stopped now, and its data deleted.")
        };
        if let Some(it) = succession {
            let voters = list(&it.after);
            sentence += &format!(" The voters are {voters}: put them in --voters on every node.");
        }
        out.done(sentence, &value)
    }

    /// Fails if any step could not be done safely.
    async fn check(&self, admin: &Admin, target: &Target, quorum: &Quorum) -> Result<Steps> {
        let (id, cluster) = (self.id, admin.cluster().await?);
        let broker = cluster.brokers.iter().find(|it| it.id == id);
        if broker.is_some() && cluster.brokers.len() == 1 {
            let message = format!("node {id} is the only broker");
            return Err(Failure::failed(message).hint("add another first"));
        }
        let succession = Succession::choose(admin, target, &cluster, quorum, self).await?;
        let drain = if broker.is_some() || self.holds_replicas(admin).await? {
            Some(Plan::make(admin, target, Goal::Drain(vec![id])).await?)
        } else {
            None
        };
        Ok(Steps {
            is_registered: broker.is_some(),
            is_up: broker.is_some_and(|it| !it.is_fenced),
            stays_out: admin.versions().await?.is_some_and(|it| it.current >= 2),
            drain: drain.filter(|plan| !plan.is_empty()),
            succession,
        })
    }

    async fn holds_replicas(&self, admin: &Admin) -> Result<bool> {
        Ok(topic::all_partitions(admin).await?.iter().any(|it| it.replicas.contains(&self.id)))
    }

    /// Tells a finished run from a mistyped id. Of the brokers that are not registered, only one
    /// that was decommissioned can be cordoned, and for that one it changes nothing.
    async fn check_is_known(&self, admin: &Admin, quorum: &Quorum) -> Result {
        if voter::ids(&quorum.observers).contains(&self.id) {
            return Ok(());
        }
        let is_skidway = admin.versions().await?.is_some();
        if is_skidway && !self.options.dry_run && self.cordon(admin).await.is_ok() {
            return Ok(());
        }
        Err(self.no_such_node())
    }

    fn no_such_node(&self) -> Failure {
        Failure::failed(format!("there is no node {}", self.id))
            .hint("`skidway cluster status` shows the brokers and the voters")
    }

    fn show(&self, out: &mut Output, steps: &Steps) -> Result {
        let id = self.id;
        let mut lines = Vec::new();
        lines.extend(steps.is_registered.then(|| format!("Cordon broker {id}.")));
        if let Some(plan) = &steps.drain {
            plan.show(out, &self.options)?;
            lines.push(format!("Move {} to other brokers.", count(plan.len(), "partition")));
        }
        if let Some(Succession { replacement, after, .. }) = &steps.succession {
            lines.extend(replacement.map(|it| format!("Make node {it} a voter.")));
            lines
                .push(format!("Remove voter {id}, which leaves {}.", voter::strength(after.len())));
        }
        if steps.is_registered && (steps.stays_out || !steps.is_up) {
            lines.push(format!("Unregister broker {id}."));
        }
        if !out.is_json {
            out.line(format!("The steps for node {id}:"))?;
            for (number, line) in (1..).zip(lines) {
                out.line(format!("{number}. {line}"))?;
            }
            out.flush()?;
        }
        let narrower = steps.drain.as_ref().map(Plan::losing_a_rack).unwrap_or_default();
        if let [first, ..] = narrower[..] {
            print_notice(format!(
                "warning: {}, such as {first}, will span fewer racks; to prevent that, first add a \
                 broker in the rack of broker {id}",
                count(narrower.len(), "partition")
            ));
        }
        if let Some(warning) = steps.succession.as_ref().and_then(|it| it.warning.as_ref()) {
            print_notice(format!("warning: {warning}"));
        }
        Ok(())
    }

    async fn carry_out(&self, admin: &Admin, target: &Target, steps: &Steps) -> Result {
        let (id, interrupt) = (self.id, &Interrupt::catch()?);
        if steps.is_registered {
            match interrupt.or(async { Ok(self.cordon(admin).await) }).await? {
                Ok(()) => print_notice(format!("Cordoned broker {id}.")),
                Err(error) if steps.stays_out || error.kind() == ErrorKind::Unauthorized => {
                    return Err(Failure::from(error).about("cordoning"));
                }
                Err(error) => print_notice(format!("warning: it is not cordoned: {error}")),
            }
        }
        let may_hold_replicas = steps.is_registered || steps.drain.is_some();
        if may_hold_replicas {
            self.drain(admin, target, interrupt).await?;
        }
        if let Some(Succession { replacement, .. }) = steps.succession {
            if let Some(new) = replacement {
                interrupt.or(voter::add(admin, &NewVoter::new(new))).await?;
                print_notice(format!("Added voter {new}."));
            }
            interrupt.or(async { Ok(admin.remove_voter(id).await?) }).await?;
            print_notice(format!("Removed voter {id}."));
        }
        if steps.is_registered && (steps.stays_out || !steps.is_up) {
            match interrupt.or(async { Ok(admin.unregister_broker(id).await) }).await? {
                // The request was repeated, as when the active controller changes.
                Err(error) if error.code() != Some(NOT_REGISTERED) => return Err(error.into()),
                _ => print_notice(format!("Unregistered broker {id}.")),
            }
        }
        Ok(())
    }

    /// The plan that was shown may be old by now, and was made before the broker was cordoned.
    async fn drain(&self, admin: &Admin, target: &Target, interrupt: &Interrupt) -> Result {
        for _ in 0..DRAIN_ROUNDS {
            let plan = interrupt.or(Plan::make(admin, target, Goal::Drain(vec![self.id]))).await?;
            if !plan.is_empty() {
                plan.carry_out(admin, target, &self.options, interrupt).await?;
                print_notice(format!("Moved {}.", count(plan.len(), "partition")));
            }
            if !interrupt.or(self.holds_replicas(admin)).await? {
                return Ok(());
            }
        }
        Err(Failure::failed(format!("broker {} keeps getting new replicas", self.id)))
    }

    async fn cordon(&self, admin: &Admin) -> skidway_client::Result<()> {
        let everything = ConfigChange::set(CordonedDirs::NAME, "*");
        admin.alter_configs(&Resource::Broker(self.id), [everything]).await
    }

    async fn call_off(&self, admin: &Admin, out: &mut Output) -> Result {
        let id = self.id;
        let was_registered = admin.cluster().await?.brokers.iter().any(|it| it.id == id);
        let uncordon = [ConfigChange::unset(CordonedDirs::NAME)];
        match admin.alter_configs(&Resource::Broker(id), uncordon).await {
            Err(error) if error.code() == Some(NOT_REGISTERED) => {
                let message = format!("there is no broker {id}, and none was decommissioned");
                let hint = "if it was only a voter, `skidway voter add` gives its vote back";
                return Err(Failure::failed(message).hint(hint));
            }
            outcome => outcome?,
        }
        let state = if was_registered {
            format!("Broker {id} is not cordoned, and may get replicas again.")
        } else {
            format!("Broker {id} may join again, at its next start.")
        };
        let sentence =
            format!("{state} If it lost its vote, `skidway voter add {id}` gives it back.");
        out.done(sentence, &json!({ "id": id, "cancelled": true, "registered": was_registered }))
    }
}
