//! `skidway voter`, and what other commands need to know of the quorum.

use std::time::Duration;

use clap::{Subcommand, value_parser};
use serde_json::json;
use skidway_client::admin::{NewVoter, Quorum, QuorumMember};
use skidway_client::{Admin, ErrorKind};
use skidway_settings::Address;

use crate::failure::{Failure, Result};
use crate::output::{Output, confirm, print_notice};
use crate::phrases::{count, list};
use crate::table::{Cell, Table, row};
use crate::target::Target;

/// A node that the active controller has not heard from for this long is taken to be down.
const SILENT_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the voters, and the observers that only follow them
    #[command(alias = "ls")]
    List,
    /// Make a running node a voter. It must have the controller role
    Add {
        /// Its node id
        #[arg(value_parser = value_parser!(i32).range(0..))]
        id: i32,
        /// Its controller listener, which only Apache Kafka needs; may be repeated
        #[arg(long, value_name = "NAME://HOST:PORT", value_parser = listener)]
        listener: Vec<(String, Address)>,
    },
    /// Take a node's vote away. If it is a broker, it stays one
    #[command(alias = "rm")]
    Remove {
        /// Its node id
        #[arg(value_parser = value_parser!(i32).range(0..))]
        id: i32,
        /// Don't ask first, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        let quorum = admin.quorum().await?;
        let mut voters = ids(&quorum.voters);
        let (sentence, is_changed) = match self {
            Self::List => return show(out, &quorum),
            Self::Add { id, .. } if voters.contains(&id) => {
                (format!("Node {id} is a voter already."), false)
            }
            Self::Add { id, listener } => {
                let with = |voter: NewVoter, (name, at): &(String, Address)| {
                    voter.listener(name, &at.host, at.port)
                };
                add(admin, &listener.iter().fold(NewVoter::new(id), with)).await?;
                voters.push(id);
                (format!("Added voter {id}."), true)
            }
            Self::Remove { id, .. }
                if ids(&quorum.observers).contains(&id) && !voters.contains(&id) =>
            {
                (format!("Node {id} is no voter."), false)
            }
            Self::Remove { id, yes } => {
                check_removal(&quorum, id, None)?;
                voters.retain(|&it| it != id);
                if !yes {
                    confirm(format!(
                        "Remove voter {id}, which leaves {}?",
                        strength(voters.len())
                    ))?;
                }
                admin.remove_voter(id).await?;
                (format!("Removed voter {id}."), true)
            }
        };
        voters.sort_unstable();
        if is_changed && voters.len().is_multiple_of(2) {
            print_notice(format!(
                "warning: there are now {}; an odd number makes better use of them",
                strength(voters.len())
            ));
        }
        let sentence = format!("{sentence} The voters are {}.", list(&voters));
        out.done(sentence, &json!({ "changed": is_changed, "voters": voters }))
    }
}

pub(crate) async fn add(admin: &Admin, voter: &NewVoter) -> Result {
    admin.add_voter(voter).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::from(error).hint(
            "start it with the controller role, and wait until `skidway voter list` shows it",
        ),
        _ => error.into(),
    })
}

/// Fails unless a majority runs once `id` is no voter, and `replacement` is one.
pub(crate) fn check_removal(quorum: &Quorum, id: i32, replacement: Option<i32>) -> Result {
    let voters = ids(&quorum.voters);
    if !voters.contains(&id) {
        let hint = format!("the voters are {}", list(voters));
        return Err(Failure::failed(format!("there is no voter {id}")).hint(hint));
    }
    let left = voters.len() - 1 + usize::from(replacement.is_some());
    if left == 0 {
        return Err(Failure::failed(format!("node {id} is the only voter")).hint(
            "start another node with the controller role, and add it with `skidway voter add`",
        ));
    }
    let silent = quorum.voters.iter().filter(|it| it.id != id && is_silent(quorum, it));
    let silent = Vec::from_iter(silent.map(|it| it.id));
    if silent.len() > failures_survived(left) {
        let silent = list(silent);
        let message = format!("without voter {id} no majority would run: voter {silent} is silent");
        return Err(Failure::failed(message).hint("start the silent ones, or remove them first"));
    }
    Ok(())
}

/// How many of this many voters may be down at once.
pub(crate) fn failures_survived(voters: usize) -> usize {
    voters.saturating_sub(1) / 2
}

/// As in "3 voters, of which 1 may be down".
pub(crate) fn strength(voters: usize) -> String {
    let spare = match failures_survived(voters) {
        0 => "none".into(),
        spare => spare.to_string(),
    };
    format!("{}, of which {spare} may be down", count(voters, "voter"))
}

pub(crate) fn ids(members: &[QuorumMember]) -> Vec<i32> {
    members.iter().map(|it| it.id).collect()
}

pub(crate) fn lag(quorum: &Quorum, member: &QuorumMember) -> Option<i64> {
    Some(quorum.high_watermark.saturating_sub(member.end_offset?).max(0))
}

/// Times are by the active controller's clock. Its own entry is the latest, and so gives the
/// current time.
pub(crate) fn is_silent(quorum: &Quorum, member: &QuorumMember) -> bool {
    let now = quorum.voters.iter().filter_map(|it| it.last_heard).max();
    let silence = now.zip(member.last_heard).map(|(now, heard)| now - heard);
    member.id != quorum.leader && silence.is_none_or(|it| it >= SILENT_AFTER.as_millis() as i64)
}

fn show(out: &mut Output, quorum: &Quorum) -> Result {
    let voters = quorum.voters.iter().map(|it| (it, "voter"));
    let members = voters.chain(quorum.observers.iter().map(|it| (it, "observer")));
    if out.is_json {
        return out.json(&Vec::from_iter(members.map(|(it, role)| {
            json!({
                "id": it.id, "role": role, "active_controller": it.id == quorum.leader,
                "lag": lag(quorum, it), "silent": is_silent(quorum, it),
            })
        })));
    }
    let mut table = Table::new(&["NODE", "ROLE", "LAG", "STATE"]);
    for (it, role) in members {
        let state = if it.id == quorum.leader {
            "active controller".into()
        } else if is_silent(quorum, it) {
            Cell::from("silent").red_if(true)
        } else {
            "up".into()
        };
        row!(table, it.id, role, lag(quorum, it), state);
    }
    out.table(&table)
}

fn listener(text: &str) -> Result<(String, Address), &'static str> {
    let parsed =
        text.split_once("://").and_then(|(name, at)| Some((name.into(), at.parse().ok()?)));
    parsed.ok_or("expected a listener such as CONTROLLER://10.0.0.4:9093")
}
