//! `skidway topic alter`.

use clap::{ArgGroup, Args, value_parser};
use skidway_client::Admin;
use skidway_client::admin::{ConfigChange, Resource};

use super::{find, summary};
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::moves::{MoveOptions, plan_resize};
use crate::output::Output;
use crate::phrases::{DRY_RUN, count};
use crate::target::Target;
use crate::values;

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Arguments {
    /// Its name
    topic: String,
    /// How many partitions it should have in all
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    #[arg(group = "change")]
    partitions: Option<i32>,
    /// Set a topic config; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::pair, alias = "set")]
    #[arg(group = "change")]
    config: Vec<(String, String)>,
    /// Return a topic config to its default; may be repeated
    #[arg(long, value_name = "NAME", group = "change")]
    unset: Vec<String>,
    /// How many copies each partition should have. The next three flags are for this
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    #[arg(group = "change", alias = "replication-factor")]
    replicas: Option<u16>,
    #[command(flatten)]
    options: MoveOptions,
}

impl Arguments {
    pub(super) async fn run(&self, admin: &Admin, target: &Target, out: &mut Output) -> Result {
        let Self { topic: name, config: set, unset, options, .. } = self;
        if options.dry_run && self.replicas.is_none() {
            return Err(Failure::invalid(
                "--dry-run shows the moves of --replicas, so give that too",
            ));
        }
        let mut topic = find(admin, name).await?;
        let had = topic.partitions.len();
        let total = self.partitions.map_or(had, |total| total as usize);
        if total < had {
            let message =
                format!("topic {name:?} has {had} partitions, and a topic can't lose any");
            return Err(Failure::invalid(message));
        }
        let mut plan = None;
        if let Some(replicas) = self.replicas {
            let made = plan_resize(admin, target, name, replicas.into(), (set, unset)).await?;
            made.show(out, options)?;
            if options.dry_run {
                return out.done(DRY_RUN, &made.to_json(options));
            }
            plan = Some(made);
        }

        // Configs are changed first: they are more likely to be refused, and unlike added partitions
        // they can be undone.
        let changes = set.iter().map(|(name, value)| ConfigChange::set(name, value));
        let changes = Vec::from_iter(changes.chain(unset.iter().map(ConfigChange::unset)));
        let mut done = Vec::from_iter(set.iter().map(|(name, value)| format!("{name} is {value}")));
        done.extend(unset.iter().map(|name| format!("{name} has its default")));
        if !changes.is_empty() {
            admin.alter_configs(&Resource::Topic(name.into()), changes).await?;
        }
        let so_far = |failure: Failure, done: &[String]| {
            if done.is_empty() { failure } else { failure.note(format!("but {}", done.join(", "))) }
        };
        // New partitions get as many replicas as the old ones have, so they come last.
        if let Some((plan, replicas)) = plan.as_ref().zip(self.replicas) {
            let moved = plan.carry_out(admin, target, options, &Interrupt::catch()?).await;
            moved.map_err(|failure| so_far(failure, &done))?;
            done.push(format!("each partition has {}", count(replicas, "replica")));
            topic = find(admin, name).await?;
        }
        if total > had {
            let grown = admin.grow_topic(name, total as i32).await;
            topic = grown.map_err(|error| so_far(error.into(), &done))?;
        }
        done.extend(self.partitions.map(|_| format!("it has {}", count(total, "partition"))));
        let mut value = summary(&topic);
        if let Some(plan) = plan {
            value["moves"] = plan.to_json(options)["moves"].take();
        }
        out.done(format!("Altered topic {name}: {}.", done.join(", ")), &value)
    }
}
