//! `skidway user`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Subcommand, value_parser};
use serde_json::json;
use skidway_client::admin::{NewUser, User};
use skidway_client::{Admin, Mechanism};

use crate::deletion::Deletion;
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::password::{self, Password};
use crate::phrases;
use crate::table::{Table, row};
use crate::target::Target;

pub(crate) const EXAMPLES: &str = "Examples:
  skidway user set billing
  skidway user set billing --new-password-file billing.password
  skidway user list --tls --user admin";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List the users who have a password
    #[command(alias = "ls")]
    List,
    /// Create a user, or replace a user's password
    #[command(alias = "create")]
    Set {
        /// The user's name
        name: String,
        /// A file with the new password [default: a prompt, or else standard input]
        #[arg(long, value_name = "FILE")]
        new_password_file: Option<PathBuf>,
        /// Allow just SCRAM-SHA-256 or SCRAM-SHA-512 [default: both]
        #[arg(long, value_name = "MECHANISM")]
        only: Option<Mechanism>,
        /// SCRAM's iteration count; more makes the password slower to guess
        #[arg(long, value_name = "N", default_value_t = 4096)]
        #[arg(value_parser = value_parser!(u32).range(4096..=16384))]
        iterations: u32,
    },
    /// Delete users' passwords; their ACLs stay
    #[command(alias = "rm")]
    Delete {
        /// Their names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        /// Succeed if one does not exist
        #[arg(long)]
        if_exists: bool,
        /// Don't ask first, even at a terminal
        #[arg(short, long)]
        yes: bool,
    },
}

impl Command {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let admin = &target.admin().await?;
        match self {
            Self::List => list(admin, out).await,
            Self::Set { name, new_password_file, only, iterations } => {
                let user = NewUser::new(&name, new_password(&name, new_password_file)?);
                let user = only.into_iter().fold(user, NewUser::only);
                admin.set_user(&user.iterations(iterations)).await?;
                let sentence = format!("Set the password of user {name}.");
                out.done(sentence, &json!({ "user": name }))
            }
            Self::Delete { mut names, if_exists, yes } => {
                names.sort();
                names.dedup();
                let names = existing(admin, names, if_exists).await?;
                let deletion = Deletion { noun: "user", also_deleted: None };
                deletion.run(out, &names, yes, async |name| admin.delete_user(name).await).await
            }
        }
    }
}

fn new_password(name: &str, file: Option<PathBuf>) -> Result<String> {
    if let Some(file) = file {
        return Password::File(file).read();
    }
    if !io::stdin().is_terminal() {
        return Password::StandardInput.read();
    }
    if !password::can_ask() {
        let failure = Failure::invalid("there is no terminal to ask for the new password");
        return Err(failure.hint("give it with --new-password-file FILE"));
    }
    let password = password::ask(&format!("New password of {name}"))?;
    if password::ask("The same again")? == password {
        Ok(password)
    } else {
        Err(Failure::invalid("the two passwords differ, so nothing was changed"))
    }
}

async fn list(admin: &Admin, out: &mut Output) -> Result {
    let users = admin.users().await?;
    if out.is_json {
        let described = |user: &User| {
            let credentials = user.credentials.iter().map(
                |it| json!({ "mechanism": it.mechanism.to_string(), "iterations": it.iterations }),
            );
            json!({ "user": user.name, "credentials": Vec::from_iter(credentials) })
        };
        return out.json(&Vec::from_iter(users.iter().map(described)));
    }
    let mut table = Table::new(&["USER", "MECHANISMS", "ITERATIONS"]);
    for user in &users {
        let mechanisms = phrases::list(user.credentials.iter().map(|it| it.mechanism));
        let iterations = phrases::list(user.credentials.iter().map(|it| it.iterations));
        row!(table, &user.name, mechanisms, iterations);
    }
    out.table_or_tip(&table, "There are no users yet. `skidway user set NAME` makes one.")
}

/// Those of `names` that are users. One misspelt name fails it, before anything is deleted.
async fn existing(admin: &Admin, names: Vec<String>, is_lenient: bool) -> Result<Vec<String>> {
    let users = admin.users().await?;
    let known = Vec::from_iter(users.iter().map(|it| it.name.as_str()));
    let (found, unknown): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|it| known.contains(&it.as_str()));
    match unknown.first() {
        Some(name) if !is_lenient => Err(Failure::no_such("user", name, &known)),
        _ => Ok(found),
    }
}
