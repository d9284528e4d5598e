//! The files that hold a node's secrets, so that none is on a command line or among its settings.

mod rotation;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use skidway_linux::read_small_file;
use skidway_security::Secret;
use skidway_settings::{PeerSecrets, Secrets, Settings};
use skidway_text::{TextFile, is_quoted};

pub(crate) use self::rotation::follow_in_background;

/// Anyone who records a handshake between two nodes can test guesses offline.
const MIN_PEER_SECRET_LEN: usize = 16;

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
    let peer = peer.as_deref().map(PeerFiles::read).transpose()?;
    Ok(Secrets {
        peer: peer.map(|files| PeerSecrets::new(files.current, files.next)),
        first_users: users
            .as_deref()
            .map(|path| read("sasl.first.users.file", path, first_users))
            .transpose()?
            .unwrap_or_default(),
    })
}

/// What `peer.secret.file` holds, and the file beside it that has the next secret during a rotation.
#[derive(Clone, Debug, PartialEq, Eq)]
struct PeerFiles {
    current: Secret,
    next: Option<Secret>,
}

impl PeerFiles {
    fn read(path: &str) -> Result<Self, SecretError> {
        // In this order, the new secret is seen even if one file is moved over the other meanwhile.
        let next_path = format!("{path}.next");
        let next = match read("the next peer secret", &next_path, peer_secret) {
            Err(_) if !Path::new(&next_path).exists() => None,
            next => Some(next?),
        };
        Ok(Self { current: read("peer.secret.file", path, peer_secret)?, next })
    }
}

fn read<T>(
    setting: &'static str,
    path: &str,
    parse: fn(&[u8]) -> Result<T, String>,
) -> Result<T, SecretError> {
    let bytes = read_small_file(path.as_ref()).map_err(|error| error.to_string());
    let parsed = bytes.and_then(|bytes| parse(&bytes));
    parsed.map_err(|reason| SecretError { setting, path: path.into(), reason })
}

/// Nodes compare bytes, which need not be text, so the secret is never decoded.
fn peer_secret(file: &[u8]) -> Result<Secret, String> {
    let (encoding, mark_len) = Encoding::for_bom(file).unwrap_or((UTF_8, 0));
    match file[mark_len..].trim_ascii() {
        _ if encoding != UTF_8 => Err("it is UTF-16; save it as UTF-8".into()),
        secret if secret.len() >= MIN_PEER_SECRET_LEN => Ok(Secret::new(secret)),
        _ => Err(format!(
            "it has fewer than {MIN_PEER_SECRET_LEN} bytes; `openssl rand -hex 32` makes a secret"
        )),
    }
}

/// A line is `NAME=PASSWORD`, and the password is all the rest of it.
fn first_users(file: &[u8]) -> Result<BTreeMap<String, Secret>, String> {
    let mut users = BTreeMap::new();
    for line in TextFile::decode(file).lines() {
        if line.lossy.trim_start().chars().next().is_none_or(|c| c == '#') {
            continue;
        }
        let number = line.number;
        let line = line.checked().map_err(|it| it.to_string())?.trim_start();
        let (name, password) = user(line).map_err(|fault| format!("line {number} {fault}"))?;
        if users.insert(name.into(), Secret::new(password)).is_some() {
            return Err(format!("line {number} repeats a name"));
        }
    }
    match users.len() {
        1..=100 => Ok(users),
        _ => Err("it must name from 1 to 100 users, each on a line of NAME=PASSWORD".into()),
    }
}

/// Refuses anything that may or may not be meant as part of the password. The file is used only
/// once, so reading it wrongly would lock the operator out.
fn user(line: &str) -> Result<(&str, &str), String> {
    let (name, password) = line.split_once('=').ok_or("is not NAME=PASSWORD")?;
    if !(1..=255).contains(&name.len()) {
        return Err("needs a name of 1 to 255 bytes before its =".into());
    }
    let doubt = if password.trim().is_empty() {
        return Err("has no password".into());
    } else if name != name.trim_end() || password != password.trim_start() {
        "a blank beside its ="
    } else if password != password.trim_end() {
        "a blank at its end"
    } else if is_quoted(password) {
        "quotes around its password"
    } else if password.contains(" #") || password.contains("\t#") {
        "what looks like a comment after its password"
    } else {
        return Ok((name, password));
    };
    Err(format!(
        "has {doubt}; write only NAME=PASSWORD, or set such a password later with `skidway user set`"
    ))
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
    fn no_kind_of_line_end_mark_or_indent_becomes_part_of_a_user() {
        let users = [("a", "x"), ("b", "y")].map(|(name, it)| (name.into(), Secret::new(it)));
        for file in ["a=x\rb=y\r", "a=x\n\u{feff}b=y", "  # c\n  a=x\n \n\tb=y"] {
            assert_eq!(first_users(file.as_bytes()), Ok(users.clone().into()));
        }
    }

    #[test]
    fn a_bad_or_doubtful_line_is_named_by_its_number_and_its_fault_alone() {
        for (line, fault) in [
            ("hunter2", "NAME=PASSWORD"),
            ("=hunter2", "needs a name"),
            ("hunter2=", "no password"),
            ("a=hunter2", "repeats"),
            ("b = hunter2", "blank beside"),
            ("b= hunter2", "blank beside"),
            ("b=hunter2 ", "blank at its end"),
            ("b=hunter2\u{a0}", "blank at its end"),
            ("b=\"hunter2\"", "quotes"),
            ("b='hunter2'", "quotes"),
            ("b=hunter2  # for billing", "comment"),
        ] {
            let error = first_users(format!("a=x\r\n{line}").as_bytes()).unwrap_err();
            assert!(error.starts_with("line 2 ") && error.contains(fault), "{error}");
            assert!(!error.contains("hunter2"));
        }
    }

    #[test]
    fn users_may_be_in_utf16_but_not_in_latin_1() {
        let wide = "\u{feff}a=é".encode_utf16().flat_map(u16::to_le_bytes);
        let expected = [("a".into(), Secret::new("é"))];
        assert_eq!(first_users(&Vec::from_iter(wide)), Ok(expected.into()));
        let error = first_users(b"# \xe9\nb=hunter\xe9").unwrap_err();
        assert!(error.starts_with("line 2 ") && !error.contains("hunter"));
    }

    #[test]
    fn a_peer_secret_need_not_be_text() {
        assert_eq!(peer_secret(&[0xe9; 16]), Ok(Secret::new([0xe9; 16])));
    }

    #[test]
    fn a_peer_secret_that_was_saved_on_windows_is_the_same_or_is_refused() {
        let secret = "0123456789abcdef";
        let file = format!("\u{feff}{secret}\r\n");
        assert_eq!(peer_secret(file.as_bytes()), Ok(Secret::new(secret)));
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let file = Vec::from_iter(file.encode_utf16().flat_map(unit));
            assert!(peer_secret(&file).unwrap_err().contains("UTF-16"));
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
