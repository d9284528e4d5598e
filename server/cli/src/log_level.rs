//! `skidway log-level`.

use std::collections::BTreeMap;

use clap::{Args, Subcommand};
use futures::future::join_all;
use serde_json::json;
use skidway_client::Admin;
use skidway_client::admin::{ConfigChange, Resource};

use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::table::{Table, row};
use crate::target::Target;
use crate::{brokers, phrases};

pub(crate) const EXAMPLES: &str = "Examples:
  skidway log-level show
  skidway log-level set debug --broker 2
  skidway log-level set trace --logger skidway_replica
  skidway log-level reset skidway_replica";

const LEVELS: [&str; 6] = ["FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"];

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show each logger's level
    #[command(alias = "list", alias = "ls")]
    Show {
        #[command(flatten)]
        brokers: Brokers,
    },
    /// Set a logger's level, until the broker restarts
    Set {
        /// The level
        #[arg(value_parser = LEVELS, ignore_case = true)]
        level: String,
        /// The logger; the others follow root unless they have a level of their own
        #[arg(long, value_name = "NAME", default_value = "root")]
        logger: String,
        #[command(flatten)]
        brokers: Brokers,
    },
    /// Make a logger follow the root logger again
    Reset {
        /// The logger
        logger: String,
        #[command(flatten)]
        brokers: Brokers,
    },
}

#[derive(Debug, Args)]
pub struct Brokers {
    /// Only this broker [default: all that are up]
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        match self {
            Self::Show { brokers } => show(admin, &brokers.ids(admin).await?, out).await,
            Self::Set { level, logger, brokers } => {
                let (level, ids) = (level.to_uppercase(), brokers.ids(admin).await?);
                alter(admin, &ids, ConfigChange::set(&logger, &level)).await?;
                let sentence = format!("Set logger {logger} to {level} on {}.", named(&ids));
                out.done(sentence, &json!({ "logger": logger, "level": level, "brokers": ids }))
            }
            Self::Reset { logger, brokers } => {
                let ids = brokers.ids(admin).await?;
                alter(admin, &ids, ConfigChange::unset(&logger)).await?;
                let sentence = format!("Reset logger {logger} on {}.", named(&ids));
                out.done(sentence, &json!({ "logger": logger, "level": null, "brokers": ids }))
            }
        }
    }
}

impl Brokers {
    async fn ids(&self, admin: &Admin) -> Result<Vec<i32>> {
        let live = Vec::from_iter(brokers::live(&admin.cluster().await?));
        match self.broker {
            None => Ok(live),
            Some(id) if live.contains(&id) => Ok(vec![id]),
            Some(id) => Err(Failure::failed(format!("broker {id} is not up"))
                .hint("`skidway cluster status` shows the brokers")),
        }
    }
}

fn named(ids: &[i32]) -> String {
    format!("{} {}", if ids.len() == 1 { "broker" } else { "brokers" }, phrases::list(ids))
}

async fn alter(admin: &Admin, ids: &[i32], change: ConfigChange) -> Result {
    let altered = ids.iter().map(async |&id| {
        admin.alter_configs(&Resource::BrokerLoggers(id), [change.clone()]).await.map(|()| id)
    });
    let outcomes = join_all(altered).await;
    let changed = Vec::from_iter(outcomes.iter().flatten().copied());
    match outcomes.into_iter().find_map(Result::err).map(Failure::from) {
        None => Ok(()),
        Some(failure) if changed.is_empty() => Err(failure),
        Some(failure) => Err(failure.note(format!("the level has changed on {}", named(&changed)))),
    }
}

async fn show(admin: &Admin, ids: &[i32], out: &mut Output) -> Result {
    let described = ids.iter().map(async |&id| admin.configs(&Resource::BrokerLoggers(id)).await);
    let mut levels = BTreeMap::<_, Vec<i32>>::new();
    for (&id, loggers) in ids.iter().zip(join_all(described).await) {
        for logger in loggers? {
            let key = (logger.name != "root", logger.name, logger.value.unwrap_or_default());
            levels.entry(key).or_default().push(id);
        }
    }
    if out.is_json {
        let entries = levels.iter().map(
            |((_, logger, level), ids)| json!({ "logger": logger, "level": level, "brokers": ids }),
        );
        return out.json(&Vec::from_iter(entries));
    }
    let mut table = Table::new(&["LOGGER", "LEVEL", "BROKERS"]);
    for ((_, logger, level), ids) in &levels {
        row!(table, logger, level, ids);
    }
    out.table(&table)
}
