//! `skidway config`: the configs that brokers take while they run.

use std::collections::BTreeSet;

use clap::{Args, Subcommand, value_parser};
use futures::future::join_all;
use serde_json::json;
use skidway_client::Admin;
use skidway_client::admin::{Cluster, Config, ConfigChange, ConfigSource, Resource};

use crate::brokers::{self, live};
use crate::failure::{Failure, Result};
use crate::output::{Output, print_notice};
use crate::phrases::nearest;
use crate::table::{Table, row};
use crate::target::Target;
use crate::values;

pub(crate) const EXAMPLES: &str = "Examples:
  skidway config set log.retention.ms=86400000
  skidway config set log.write.caching=true --broker 3
  skidway config show
  skidway config show --broker 3 --all
  skidway config unset log.retention.ms";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the configs that were changed while running, or the values that brokers use
    #[command(alias = "list", alias = "describe")]
    Show {
        /// Show the value of these configs on each broker, wherever it comes from
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Only this broker, with what it was started with too
        #[arg(long, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
        broker: Option<i32>,
        /// Include every config of each broker
        #[arg(short, long, conflicts_with = "names")]
        all: bool,
    },
    /// Set configs as the cluster's default, or for one broker
    Set {
        /// Such as log.retention.ms=86400000. All are set, or none
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = values::pair)]
        configs: Vec<(String, String)>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Undo a `set`
    Unset {
        /// Their names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Debug, Args)]
pub struct Scope {
    /// Only for this broker [default: for every broker that has no value of its own]
    #[arg(long, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    broker: Option<i32>,
}

/// A config of one broker, or a default of the cluster.
type Row = (Option<i32>, Config);

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        let cluster = &admin.cluster().await?;
        match self {
            Self::Show { names, broker, all } => {
                let rows = select(admin, cluster, broker, &names, all).await?;
                show(out, &rows)
            }
            Self::Set { configs, scope } => {
                let changes = configs.iter().map(|(name, value)| ConfigChange::set(name, value));
                let names = Vec::from_iter(configs.iter().map(|it| it.0.clone()));
                let resource = scope.resource(cluster)?;
                if let Err(error) = admin.alter_configs(&resource, changes).await {
                    let known = scope.known_configs(admin, cluster).await;
                    return Err(suggest(error.into(), unknown(&names, &known), &known));
                }
                scope.report(admin, cluster, out, ("Set", "set"), &names).await
            }
            Self::Unset { names, scope } => {
                let resource = scope.resource(cluster)?;
                // A broker takes any name here, so a misspelt one would seem to have worked.
                check_names(&names, &scope.known_configs(admin, cluster).await)?;
                admin.alter_configs(&resource, names.iter().map(ConfigChange::unset)).await?;
                scope.report(admin, cluster, out, ("Unset", "unset"), &names).await
            }
        }
    }
}

impl Scope {
    fn resource(&self, cluster: &Cluster) -> Result<Resource> {
        self.broker.map_or(Ok(Resource::AllBrokers), |id| {
            brokers::find(cluster, id).map(|_| Resource::Broker(id))
        })
    }

    /// Empty if no broker tells.
    async fn known_configs(&self, admin: &Admin, cluster: &Cluster) -> Vec<Config> {
        let Some(id) = live(cluster).max_by_key(|&id| Some(id) == self.broker) else {
            return Vec::new();
        };
        let Ok(mut known) = admin.configs(&Resource::Broker(id)).await else {
            return Vec::new();
        };
        known.extend(admin.configs(&Resource::AllBrokers).await.unwrap_or_default());
        known
    }

    /// Values are not repeated, since one may be a password.
    async fn report(
        &self,
        admin: &Admin,
        cluster: &Cluster,
        out: &mut Output,
        (verb, field): (&str, &str),
        names: &[String],
    ) -> Result {
        let scope = match self.broker {
            Some(id) => format!("for broker {id}"),
            None => {
                warn_of_own_values(admin, cluster, names).await;
                "as the cluster's default".into()
            }
        };
        let sentence = format!("{verb} {} {scope}.", names.join(", "));
        out.done(sentence, &json!({ "broker": self.broker, field: names }))
    }
}

async fn warn_of_own_values(admin: &Admin, cluster: &Cluster, names: &[String]) {
    let asked = live(cluster).map(async |id| (id, admin.configs(&Resource::Broker(id)).await));
    for (id, configs) in join_all(asked).await {
        let own = configs.into_iter().flatten().filter(|it| it.source == ConfigSource::Broker);
        for config in own.filter(|it| names.contains(&it.name)) {
            print_notice(format!("warning: broker {id} keeps its own value of {}", config.name));
        }
    }
}

/// The first of `names` that is not `known`, unless nothing is.
fn unknown<'a>(names: &'a [String], known: &[Config]) -> Option<&'a String> {
    names.iter().find(|&name| !known.is_empty() && !known.iter().any(|it| it.name == *name))
}

fn suggest(failure: Failure, name: Option<&String>, known: &[Config]) -> Failure {
    let known = Vec::from_iter(known.iter().map(|it| it.name.as_str()));
    match name.map(|name| nearest(name, &known)) {
        Some(Some(nearest)) => failure.hint(format!("did you mean {nearest}?")),
        Some(None) => failure.hint("`skidway config show --broker ID --all` lists the configs"),
        None => failure,
    }
}

fn check_names(names: &[String], known: &[Config]) -> Result {
    unknown(names, known).map_or(Ok(()), |name| {
        let failure = Failure::invalid(format!("brokers have no config {name:?}"));
        Err(suggest(failure, Some(name), known))
    })
}

async fn select(
    admin: &Admin,
    cluster: &Cluster,
    broker: Option<i32>,
    names: &[String],
    all: bool,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let ids = match broker {
        Some(id) if brokers::find(cluster, id)?.is_fenced => {
            let message = format!("broker {id} is down, and only it knows its configs");
            return Err(Failure::failed(message));
        }
        Some(id) => vec![id],
        None => {
            for it in cluster.brokers.iter().filter(|it| it.is_fenced) {
                print_notice(format!("warning: broker {} is down, so it is left out", it.id));
            }
            if names.is_empty() && !all {
                let defaults = admin.configs(&Resource::AllBrokers).await?;
                rows.extend(defaults.into_iter().map(|config| (None, config)));
            }
            live(cluster).collect()
        }
    };
    let wanted = BTreeSet::from_iter(names);
    let is_shown = |it: &Config| match broker {
        _ if all => true,
        _ if !wanted.is_empty() => wanted.contains(&it.name),
        Some(_) => it.source != ConfigSource::Default,
        None => it.source == ConfigSource::Broker,
    };
    let asked = ids.into_iter().map(async |id| (id, admin.configs(&Resource::Broker(id)).await));
    for (id, configs) in join_all(asked).await {
        let configs = configs?;
        check_names(names, &configs)?;
        rows.extend(configs.into_iter().filter(is_shown).map(|config| (Some(id), config)));
    }
    rows.sort_by(|a, b| (&a.1.name, a.0).cmp(&(&b.1.name, b.0)));
    Ok(rows)
}

fn show(out: &mut Output, rows: &[Row]) -> Result {
    let source = |config: &Config| match config.source {
        ConfigSource::Broker => "broker",
        ConfigSource::AllBrokers => "cluster",
        ConfigSource::StartUp => "start-up",
        _ => "default",
    };
    if out.is_json {
        return out.json(&Vec::from_iter(rows.iter().map(|(broker, it)| {
            json!({
                "name": it.name, "broker": broker, "source": source(it), "value": it.value,
                "read_only": it.is_read_only,
            })
        })));
    }
    let mut table = Table::new(&["CONFIG", "BROKER", "SOURCE", "VALUE"]);
    for (broker, it) in rows {
        let broker = broker.map_or_else(|| "all".into(), |id| id.to_string());
        row!(table, &it.name, broker, source(it), it.value.as_ref());
    }
    out.table_or_tip(&table, "No config was changed while running. --all shows every config.")
}
