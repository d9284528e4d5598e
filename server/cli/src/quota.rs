//! `skidway quota`.

use std::net::IpAddr;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use serde_json::{Map, Value, json};
use skidway_client::Admin;
use skidway_client::admin::{Quota, QuotaEntity, QuotaKey, QuotaName};

use crate::failure::{Failure, Result};
use crate::output::{Output, confirm};
use crate::table::{Cell, Table};
use crate::target::Target;
use crate::values;

pub(crate) const EXAMPLES: &str = "Examples:
  skidway quota set --for-user billing --produce 10MiB --consume 50MiB
  skidway quota set --default-client-id --request-percent 50
  skidway quota set --ip 10.0.0.7 --connections 20
  skidway quota remove --for-user billing --consume";

/// The keys, in the order of their flags and columns.
const KEYS: [QuotaKey; 5] = [
    QuotaKey::ProducerByteRate,
    QuotaKey::ConsumerByteRate,
    QuotaKey::RequestPercentage,
    QuotaKey::ControllerMutationRate,
    QuotaKey::ConnectionCreationRate,
];

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List all quotas, or those that are set for a user, a client id or an address
    #[command(alias = "ls")]
    List(Whom),
    /// Set limits; those that you do not name stay as they are
    Set {
        #[command(flatten)]
        whom: Whom,
        #[command(flatten)]
        limits: Limits,
    },
    /// Remove the limits that you name, or else all of them
    #[command(aliases = ["rm", "delete"])]
    Remove {
        #[command(flatten)]
        whom: Whom,
        #[command(flatten)]
        keys: Keys,
        /// Succeed if there is nothing to remove
        #[arg(long)]
        if_exists: bool,
        /// Don't ask first, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
}

/// Whom a quota binds.
#[derive(Debug, Args)]
pub struct Whom {
    /// This user (--user is the one that you log in as)
    #[arg(long, value_name = "NAME", value_parser = name, conflicts_with = "default_user")]
    for_user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long)]
    default_user: bool,
    /// This client id
    #[arg(long, value_name = "ID", value_parser = name, conflicts_with = "default_client_id")]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long)]
    default_client_id: bool,
    /// This IP address
    #[arg(long, value_name = "ADDRESS", conflicts_with = "default_ip")]
    ip: Option<IpAddr>,
    /// Each IP address that has no quota of its own
    #[arg(long)]
    default_ip: bool,
}

/// The limits to set.
#[derive(Debug, Args)]
#[group(required = true)]
pub struct Limits {
    /// Bytes a second that may be written to each broker, such as 10MiB
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    produce: Option<u64>,
    /// Bytes a second that may be read from each broker
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    consume: Option<u64>,
    /// The time that requests may take on each broker, where 100 is one whole thread
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    request_percent: Option<f64>,
    /// Partitions a second that may be created or deleted
    #[arg(long, value_name = "RATE", value_parser = per_second)]
    mutations: Option<f64>,
    /// New connections a second from an IP address to each broker
    #[arg(long, value_name = "RATE", value_parser = whole_per_second)]
    connections: Option<f64>,
}

/// The limits to remove.
#[derive(Debug, Args)]
pub struct Keys {
    /// The limit on bytes that are written
    #[arg(long)]
    produce: bool,
    /// The limit on bytes that are read
    #[arg(long)]
    consume: bool,
    /// The limit on the time that requests take
    #[arg(long)]
    request_percent: bool,
    /// The limit on partitions that are created or deleted
    #[arg(long)]
    mutations: bool,
    /// The limit on new connections
    #[arg(long)]
    connections: bool,
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        match self {
            Self::List(whom) => list(&target.admin().await?, out, &whom.parts()).await,
            Self::Set { whom, limits } => {
                let entity = whom.entity()?;
                let limits = limits.of(&entity)?;
                let changes = limits.iter().map(|&(key, value)| (key, Some(value)));
                target.admin().await?.alter_quota(&entity, changes).await?;
                let shown =
                    limits.iter().map(|&(key, it)| format!("{} {}", key.name(), show(key, it)));
                let shown = Vec::from_iter(shown).join(", ");
                out.done(format!("Set the quota of {entity}: {shown}."), &as_json(&entity, limits))
            }
            Self::Remove { whom, keys, if_exists, yes } => {
                let (entity, admin) = (whom.entity()?, target.admin().await?);
                let quotas = admin.quotas().await?;
                let found = quotas.iter().find(|it| {
                    entity.parts().count() == it.entity.parts().count() && has(it, &entity)
                });
                let set = found.into_iter().flat_map(|it| it.limits.keys().copied());
                let keys = Vec::from_iter(set.filter(|&key| keys.include(key)));
                if keys.is_empty() && !if_exists {
                    let failure = Failure::failed(format!("{entity} has no such quota"));
                    return Err(failure.hint("`skidway quota list` shows the existing ones"));
                }
                remove(&admin, out, found.map_or(&entity, |it| &it.entity), &keys, yes).await
            }
        }
    }
}

impl Whom {
    fn parts(self) -> QuotaEntity {
        let part = |name: Option<String>, is_default: bool| {
            name.map(QuotaName::Named).or(is_default.then_some(QuotaName::Default))
        };
        // An ACL names a user with this prefix, and a quota without it.
        let user = self.for_user.map(|it| it.strip_prefix("User:").unwrap_or(&it).to_owned());
        let mut entity = QuotaEntity::default();
        entity.user = part(user, self.default_user);
        entity.client_id = part(self.client_id, self.default_client_id);
        entity.ip = part(self.ip.map(|ip| ip.to_canonical().to_string()), self.default_ip);
        entity
    }

    fn entity(self) -> Result<QuotaEntity> {
        let entity = self.parts();
        match (entity.user.is_some() || entity.client_id.is_some(), entity.ip.is_some()) {
            (false, false) => Err(Failure::invalid("say whom the quota binds").hint(
                "give --for-user, --client-id or --ip, or --default-user, --default-client-id or \
                 --default-ip; --user is only the user that you log in as",
            )),
            (true, true) => {
                Err(Failure::invalid("a quota for an IP address has no user or client id"))
            }
            _ => Ok(entity),
        }
    }
}

impl Limits {
    fn of(&self, entity: &QuotaEntity) -> Result<Vec<(QuotaKey, f64)>> {
        let [produce, consume] = [self.produce, self.consume].map(|it| it.map(|rate| rate as f64));
        let values = [produce, consume, self.request_percent, self.mutations, self.connections];
        let limits =
            Vec::from_iter(KEYS.into_iter().zip(values).filter_map(|(key, it)| Some((key, it?))));
        let is_for_ip = |key| key == QuotaKey::ConnectionCreationRate;
        if limits.iter().any(|&(key, _)| is_for_ip(key) != entity.ip.is_some()) {
            return Err(Failure::invalid(
                "--connections is for an IP address, and the other limits are for users and client ids",
            ));
        }
        Ok(limits)
    }
}

impl Keys {
    fn include(&self, key: QuotaKey) -> bool {
        let flags =
            [self.produce, self.consume, self.request_percent, self.mutations, self.connections];
        !flags.contains(&true) || KEYS.into_iter().zip(flags).any(|it| it == (key, true))
    }
}

async fn list(admin: &Admin, out: &mut Output, wanted: &QuotaEntity) -> Result {
    let mut quotas = admin.quotas().await?;
    quotas.retain(|quota| has(quota, wanted));
    if out.is_json {
        return out
            .json(&Vec::from_iter(quotas.into_iter().map(|it| as_json(&it.entity, it.limits))));
    }
    let mut table = Table::new(&[
        "USER",
        "CLIENT-ID",
        "IP",
        "PRODUCE",
        "CONSUME",
        "REQUEST-TIME",
        "MUTATIONS",
        "CONNECTIONS",
    ]);
    for Quota { entity, limits, .. } in &quotas {
        let names = [&entity.user, &entity.client_id, &entity.ip].map(|name| {
            name.as_ref().map_or("-", |it| it.as_str().unwrap_or("<default>")).to_owned()
        });
        let limits = KEYS.map(|key| limits.get(&key).map_or("-".into(), |&it| show(key, it)));
        table.push(names.into_iter().chain(limits).map(Cell::from).collect());
    }
    out.table_or_tip(&table, "There are no such quotas. `skidway quota set` sets one.")
}

async fn remove(
    admin: &Admin,
    out: &mut Output,
    entity: &QuotaEntity,
    keys: &[QuotaKey],
    is_confirmed: bool,
) -> Result {
    let names = Vec::from_iter(keys.iter().map(|key| key.name()));
    let removed = json!({ "entity": entity_as_json(entity), "removed": names });
    if keys.is_empty() {
        return out.done("There was nothing to remove.", &removed);
    }
    let what = format!("{} from the quota of {entity}", names.join(", "));
    if !is_confirmed {
        confirm(format!("Remove {what}?"))?;
    }
    admin.alter_quota(entity, keys.iter().map(|&key| (key, None))).await?;
    out.done(format!("Removed {what}."), &removed)
}

/// Whether `quota` is set for all the parts of `wanted`. Kafka keeps an address as it was spelt.
fn has(quota: &Quota, wanted: &QuotaEntity) -> bool {
    let address = |it: &QuotaEntity| it.ip.as_ref()?.as_str()?.parse::<IpAddr>().ok();
    address(wanted).is_some_and(|ip| address(&quota.entity) == Some(ip))
        || wanted.parts().all(|part| quota.entity.parts().any(|it| it == part))
}

fn show(key: QuotaKey, value: f64) -> String {
    match key {
        QuotaKey::ProducerByteRate | QuotaKey::ConsumerByteRate => {
            format!("{}/s", HumanBytes(value as u64))
        }
        QuotaKey::RequestPercentage => format!("{value}%"),
        _ => format!("{value}/s"),
    }
}

fn as_json(entity: &QuotaEntity, limits: impl IntoIterator<Item = (QuotaKey, f64)>) -> Value {
    let number = |it: f64| if it as u64 as f64 == it { json!(it as u64) } else { json!(it) };
    let limits = limits.into_iter().map(|(key, value)| (key.name().to_owned(), number(value)));
    json!({ "entity": entity_as_json(entity), "limits": Map::from_iter(limits) })
}

/// A part that the entity lacks is left out, and the default is null.
fn entity_as_json(entity: &QuotaEntity) -> Value {
    entity.parts().map(|(kind, name)| (kind.replace('-', "_"), json!(name.as_str()))).collect()
}

fn name(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it cannot be empty"),
        "*" | "<default>" => Err("for everyone, use --default-user or --default-client-id"),
        _ => Ok(text.into()),
    }
}

fn positive(text: &str, unit: &str) -> Option<f64> {
    let number = text.strip_suffix(unit).unwrap_or(text).trim().parse::<f64>().ok();
    number.filter(|&it| it > 0.0 && it.is_finite())
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    positive(text, "%").ok_or("expected a percentage above 0, such as 25 or 0.5")
}

fn per_second(text: &str) -> Result<f64, &'static str> {
    positive(text, "/s").ok_or("expected a number above 0, such as 10 or 0.5")
}

fn whole_per_second(text: &str) -> Result<f64, &'static str> {
    let whole = positive(text, "/s").filter(|&it| it.fract() == 0.0 && it <= i32::MAX.into());
    whole.ok_or("expected a whole number from 1 to 2147483647")
}
