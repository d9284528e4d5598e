//! `skidway acl`.

mod apply;
mod file;
mod lockout;
mod rules;

use clap::Subcommand;
use serde_json::{Value, json};
use skidway_client::admin::Acl;

use self::rules::{Grant, Resources, principal, word};
use crate::failure::{Failure, Result};
use crate::output::{Output, confirm};
use crate::phrases::count;
use crate::table::{Cell, Table, row};
use crate::target::Target;

pub(crate) const EXAMPLES: &str = "Examples:
  skidway acl add billing --consumer --topic orders --group billing
  skidway acl add '*' --deny --operation write,delete --topic audit- --prefix
  skidway acl list --topic orders
  skidway acl remove billing --all
  skidway acl export > acls.csv
  skidway acl apply acls.csv --prune --dry-run";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List all ACLs, or those that apply to a user or a resource
    #[command(alias = "ls")]
    List {
        /// Only those for this user, and those for everyone
        #[arg(value_parser = principal)]
        principal: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Allow or deny a user operations on resources
    Add(Grant),
    /// Undo the `add` that had the same flags, or remove all of a user's ACLs
    #[command(alias = "rm")]
    Remove {
        #[command(flatten)]
        grant: Grant,
        /// Every ACL that names this principal
        #[arg(long, conflicts_with_all = Grant::FLAGS)]
        all: bool,
        /// Succeed if there is none to remove
        #[arg(long)]
        if_exists: bool,
        /// Don't ask first, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
    /// Print every ACL as CSV, for `apply`
    Export,
    /// Add the ACLs of a CSV file, and with --prune remove all others
    Apply(apply::Arguments),
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        match self {
            Self::List { principal, resources } => {
                let mut acls = target.admin().await?.acls().await?;
                let binds = |acl: &Acl, it: &String| ["User:*", it].contains(&&*acl.principal);
                acls.retain(|acl| principal.iter().all(|it| binds(acl, it)));
                acls.retain(|acl| resources.are_touched_by(acl));
                if out.is_json {
                    return out.json(&described(&acls));
                }
                out.table_or_tip(
                    &table(&acls),
                    "There are no such ACLs. `skidway acl add` makes some.",
                )
            }
            Self::Export => {
                let acls = target.admin().await?.acls().await?;
                if out.is_json {
                    out.json(&described(&acls))
                } else {
                    out.bytes(&file::write(&acls)?)
                }
            }
            Self::Apply(it) => it.run(target, out).await,
            Self::Add(grant) => {
                let acls = grant.acls()?;
                acls.iter().try_for_each(rules::check)?;
                target.admin().await?.create_acls(acls.clone()).await?;
                report(out, ("Added", "added"), &acls)
            }
            Self::Remove { grant, all, if_exists, yes } => {
                let named = (!all).then(|| grant.acls()).transpose()?;
                let admin = target.admin().await?;
                let mut to_delete = admin.acls().await?;
                to_delete.retain(|acl| acl.principal == grant.principal);
                to_delete.retain(|acl| named.as_ref().is_none_or(|named| named.contains(acl)));
                if to_delete.is_empty() && !if_exists {
                    let failure = format!("{} has no such ACL", grant.principal);
                    let hint = "`skidway acl list` shows the existing ones";
                    return Err(Failure::failed(failure).hint(hint));
                }
                if !yes && !to_delete.is_empty() {
                    let number = count(to_delete.len(), "ACL");
                    confirm(format!("Remove {number} of {}?", grant.principal))?;
                }
                report(out, ("Removed", "removed"), &admin.delete_acls(to_delete).await?)
            }
        }
    }
}

fn report(out: &mut Output, (verb, field): (&str, &str), acls: &[Acl]) -> Result {
    let sentence = format!("{verb} {}.", count(acls.len(), "ACL"));
    out.done(sentence, &json!({ field: described(acls) }))?;
    if out.is_json || acls.is_empty() { Ok(()) } else { out.table(&table(acls)) }
}

fn permission(acl: &Acl) -> &'static str {
    if acl.allows { "allow" } else { "deny" }
}

fn pattern(acl: &Acl) -> &'static str {
    if acl.is_prefixed { "prefixed" } else { "literal" }
}

fn described(acls: &[Acl]) -> Value {
    let described = |acl: &Acl| {
        json!({
            "principal": acl.principal, "permission": permission(acl),
            "operation": word(acl.operation), "resource_type": word(acl.resource_type),
            "name": acl.name, "pattern": pattern(acl), "host": acl.host,
        })
    };
    acls.iter().map(described).collect()
}

fn table(acls: &[Acl]) -> Table {
    let headings = ["PRINCIPAL", "PERMISSION", "OPERATION", "TYPE", "NAME", "PATTERN", "HOST"];
    let mut table = Table::new(&headings);
    for acl in acls {
        row!(
            table,
            &acl.principal,
            Cell::from(permission(acl)).red_if(!acl.allows),
            word(acl.operation),
            word(acl.resource_type),
            &acl.name,
            pattern(acl),
            &acl.host,
        );
    }
    table
}
