//! The files that hold a node's secrets, so that none is on a command line or among its settings.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use skidway_security::Secret;
use skidway_settings::{Secrets, Settings};

const LARGEST_FILE: u64 = 1 << 20;

/// Whoever overhears two nodes can try guesses at leisure.
const SHORTEST_PEER_SECRET: usize = 16;

/// Why a file can't be used. It never quotes the file.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} as {setting}: {reason}")]
pub(crate) struct SecretError {
    setting: &'static str,
    path: PathBuf,
    reason: String,
}

/// Reads the files that `settings` name.
pub(crate) fn load(settings: &Settings) -> Result<Secrets, SecretError> {
    let (peer, users) = (&settings.peer_secret_file, &settings.first_users_file);
    Ok(Secrets {
        peer: read("peer.secret.file", peer.as_deref(), peer_secret)?,
        first_users: read("sasl.first.users.file", users.as_deref(), first_users)?
            .unwrap_or_default(),
    })
}

pub(crate) fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    match file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 {
        ..=LARGEST_FILE => Ok(bytes),
        _ => Err(io::Error::other("it is over 1 MiB")),
    }
}

fn read<T>(
    setting: &'static str,
    path: Option<&str>,
    parse: fn(&[u8]) -> Result<T, String>,
) -> Result<Option<T>, SecretError> {
    let read = |path: &str| {
        let bytes = read_small_file(path.as_ref()).map_err(|error| error.to_string());
        let parsed = bytes.and_then(|bytes| parse(&bytes));
        parsed.map_err(|reason| SecretError {
            setting,
            path: path.into(),
            reason,
        })
    };
    path.map(read).transpose()
}

fn peer_secret(file: &[u8]) -> Result<Secret, String> {
    match file.trim_ascii() {
        secret if secret.len() >= SHORTEST_PEER_SECRET => Ok(Secret::new(secret)),
        _ => Err(format!(
            "it has fewer than {SHORTEST_PEER_SECRET} bytes; `openssl rand -hex 32` makes a secret"
        )),
    }
}

/// A line is `NAME=PASSWORD`, and the password is all the rest of it.
fn first_users(file: &[u8]) -> Result<BTreeMap<String, Secret>, String> {
    let text = str::from_utf8(file).or(Err("it is not UTF-8"))?;
    let mut users = BTreeMap::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if line.trim().is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, password) = (line.split_once('='))
            .filter(|(name, password)| is_name(name) && !password.is_empty())
            .ok_or(format!("line {number} is not NAME=PASSWORD"))?;
        if users.insert(name.into(), Secret::new(password)).is_some() {
            return Err(format!("line {number} repeats a name"));
        }
    }
    match users.len() {
        1..=100 => Ok(users),
        _ => Err("it must name from 1 to 100 users, each on a line of NAME=PASSWORD".into()),
    }
}

fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && name == name.trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_rest_of_its_line() {
        let users = first_users("\u{feff}# x\r\n\r\nadmin=a=b \\#\r\n".as_bytes()).unwrap();
        assert_eq!(users, [("admin".into(), Secret::new("a=b \\#"))].into());
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_alone() {
        for line in [
            "hunter2",
            "=hunter2",
            "b = hunter2",
            "hunter2=",
            "a=hunter2",
        ] {
            let error = first_users(format!("a=x\n{line}").as_bytes()).unwrap_err();
            assert!(error.starts_with("line 2 ") && !error.contains("hunter2"));
        }
    }

    #[test]
    fn a_peer_secret_is_long_and_ends_before_its_newline() {
        let secret = "0123456789abcdef";
        let file = format!("{secret}\n");
        assert_eq!(peer_secret(file.as_bytes()), Ok(Secret::new(secret)));
        assert!(peer_secret(&file.as_bytes()[1..]).is_err());
    }
}
