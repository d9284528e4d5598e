//! `skidway acl apply`: making the cluster's ACLs those of a file.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanCount;
use serde_json::json;
use skidway_client::Admin;
use skidway_client::admin::{Acl, Resource, ResourceType};

use super::file::{self, Faults, Lines};
use super::lockout::{Caller, governs_acls};
use super::{described, rules, table};
use crate::brokers::live;
use crate::failure::{Failure, Result};
use crate::output::{Output, print_notice, require_consent};
use crate::phrases::{DRY_RUN, count};
use crate::target::Target;

/// Far more than the ACLs that a cluster holds take up, at any usual length of names.
const MAX_FILE_BYTES: u64 = 128 << 20;

/// What a cluster of Skidway holds.
const MAX_ACLS: usize = 100_000;

/// How many faults, and how many ACLs of each kind, are shown. A dry run shows all ACLs.
const MAX_ROWS: usize = 20;

#[derive(Debug, Args)]
pub struct Arguments {
    /// A file as `acl export` prints it, or - for standard input
    file: PathBuf,
    /// Also remove every ACL that the file does not have
    #[arg(long)]
    prune: bool,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Don't ask before removing ACLs, or before losing the right to change them
    #[arg(short, long)]
    yes: bool,
}

impl Arguments {
    pub(super) async fn run(&self, target: &Target, out: &mut Output) -> Result {
        let wanted = file::read(&self.read()?).map_err(|faults| self.refuse(&faults))?;
        let admin = &target.admin().await?;
        let present = BTreeSet::from_iter(admin.acls().await?);
        let added = Vec::from_iter(wanted.keys().filter(|it| !present.contains(it)).cloned());
        let extra = Vec::from_iter(present.iter().filter(|it| !wanted.contains_key(it)).cloned());
        let (removed, kept) = if self.prune { (extra, Vec::new()) } else { (Vec::new(), extra) };
        self.check(&added, &wanted)?;
        if present.len() + added.len() > MAX_ACLS && admin.versions().await?.is_some() {
            let total = count(present.len() + added.len(), "ACL");
            let message = format!("that makes {total} at once, and a cluster holds {MAX_ACLS}");
            return Err(Failure::failed(message).hint("remove some first"));
        }
        let caller = caller(admin, target).await;
        let locked_out = caller.locked_out(present.iter(), wanted.keys().chain(&kept));

        if !out.is_json {
            self.show(out, "To add", &added)?;
            self.show(out, "To remove", &removed)?;
        }
        if let [first, others @ ..] = &locked_out[..] {
            let who = match (&caller.principal, others.len()) {
                (Some(_), _) => format!("you are {first}, who"),
                (None, 0) => format!("you may be {first}, who"),
                (None, more) => format!("you may be {first} or one of {more} more, who"),
            };
            print_notice(format!(
                "warning: {who} would lose Alter on the cluster; without that, only a super user \
                 can change ACLs"
            ));
        }
        let (adding, removing) = (count(added.len(), "ACL"), HumanCount(removed.len() as u64));
        if !self.dry_run {
            if !removed.is_empty() || !locked_out.is_empty() {
                require_consent(self.yes, format!("Add {adding} and remove {removing}?"))?;
            }
            let changed = change(admin, &caller, !locked_out.is_empty(), &added, &removed).await;
            let note = "some of the changes may have been made; applying the file again is safe";
            changed.map_err(|failure| failure.note(note))?;
        }

        let mut sentence = if added.is_empty() && removed.is_empty() {
            "Nothing needs to change.".into()
        } else if self.dry_run {
            format!("That would add {adding} and remove {removing}. {DRY_RUN}")
        } else {
            format!("Added {adding} and removed {removing}.")
        };
        if !kept.is_empty() {
            let number = count(kept.len(), "other ACL");
            sentence += &format!(" The cluster has {number}, which --prune removes.");
        }
        let value = json!({
            "dry_run": self.dry_run, "added": described(&added), "removed": described(&removed),
            "extra": described(&kept), "unchanged": wanted.len() - added.len(),
            "locked_out": locked_out,
        });
        out.done(sentence, &value)
    }

    fn read(&self) -> Result<Vec<u8>> {
        let path = &self.file;
        let unreadable = |error| Failure::invalid(format!("cannot read {path:?}: {error}"));
        let source: Box<dyn Read> = if path == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(unreadable)?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(Failure::invalid(format!("{path:?} is larger than {limit} MiB")));
        }
        Ok(bytes)
    }

    fn refuse(&self, faults: &Faults) -> Failure {
        let first = Failure::invalid(&faults[0]).about(self.file.display());
        let failure = faults.iter().take(MAX_ROWS).skip(1).fold(first, Failure::note);
        match faults.len().saturating_sub(MAX_ROWS) {
            0 => failure.note("nothing was changed"),
            more => failure.note(format!("and {more} more; nothing was changed")),
        }
    }

    /// Only new ACLs are checked, so that whatever a cluster exports can be applied to it. One that
    /// has no effect gets only a warning, since Kafka's tools make such ACLs.
    fn check(&self, added: &[Acl], lines: &Lines) -> Result {
        let mut added = Vec::from_iter(added.iter().map(|acl| (lines[acl], acl)));
        added.sort_unstable();
        let on_lines = |fault: &dyn Fn(&Acl) -> Option<String>| {
            let each = added.iter();
            Vec::from_iter(
                each.filter_map(|(line, acl)| Some(format!("line {line}: {}", fault(acl)?))),
            )
        };
        let faults = on_lines(&file::refusal);
        if !faults.is_empty() {
            return Err(self.refuse(&faults));
        }
        let doubts = on_lines(&|acl| {
            let is_usual =
                !matches!(acl.resource_type, ResourceType::User | ResourceType::DelegationToken);
            let doubt = rules::check(acl).err().filter(|_| is_usual).map(|it| it.message().into());
            doubt.or_else(|| rules::host(&acl.host).err().map(|it| format!("its host: {it}")))
        });
        doubts.iter().take(MAX_ROWS).for_each(|it| print_notice(format!("warning: {it}")));
        if doubts.len() > MAX_ROWS {
            print_notice(format!("warning: and {} more such lines", doubts.len() - MAX_ROWS));
        }
        Ok(())
    }

    fn show(&self, out: &mut Output, title: &str, acls: &[Acl]) -> Result {
        if acls.is_empty() {
            return Ok(());
        }
        let shown = if self.dry_run { acls.len() } else { acls.len().min(MAX_ROWS) };
        out.line(format!("{title}:"))?;
        out.table(&table(&acls[..shown]))?;
        if acls.len() > shown {
            out.line(format!("and {} more, which --dry-run shows", acls.len() - shown))?;
        }
        out.line("")?;
        out.flush()
    }
}

/// If the caller may not read a broker's configs, it assumes the worst.
async fn caller(admin: &Admin, target: &Target) -> Caller {
    let broker = admin.cluster().await.ok().and_then(|cluster| live(&cluster).next());
    let configs = match broker {
        Some(id) => admin.configs(&Resource::Broker(id)).await.unwrap_or_default(),
        None => Vec::new(),
    };
    let value = |name| configs.iter().find(|it| it.name == name)?.value.as_deref();
    let super_users = value("super.users").unwrap_or_default().split(';');
    Caller {
        principal: target.access.principal.clone(),
        super_users: super_users.map(|it| it.trim().into()).collect(),
        is_open_by_default: value("allow.everyone.if.no.acl.found").map(|it| it == "true"),
    }
}

/// Adds before it removes, so that no client loses a right that both the cluster and the file give
/// it. Denials come first and go last, so that none gains a right which neither gives.
async fn change(
    admin: &Admin,
    caller: &Caller,
    locks_out: bool,
    added: &[Acl],
    removed: &[Acl],
) -> Result {
    let is_own = |acl: &Acl| acl.allows && governs_acls(acl) && caller.may_be_bound_by(acl);
    let (mut added, mut removed) = (added.to_vec(), removed.to_vec());
    // The caller needs its own right until the end.
    added.sort_by_key(|acl| (!is_own(acl), acl.allows));
    removed.sort_by_key(|acl| (is_own(acl), !acl.allows));
    let may_lock_out = |acl: &mut Acl| {
        let is_denial = !acl.allows && governs_acls(acl) && caller.may_be_bound_by(acl);
        let closes =
            caller.is_open_by_default != Some(false) && acl.resource_type == ResourceType::Cluster;
        locks_out && !is_own(acl) && (is_denial || closes)
    };
    let added_last = Vec::from_iter(added.extract_if(.., may_lock_out));
    let removed_last = Vec::from_iter(removed.extract_if(.., |acl| is_own(acl)));
    admin.create_acls(added).await?;
    admin.delete_acls(removed).await?;
    admin.create_acls(added_last).await?;
    admin.delete_acls(removed_last).await?;
    Ok(())
}
