//! Getting a password from somewhere that `ps` and a shell's history don't see.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use console::Term;
use skidway_linux::read_small_file;
use skidway_security::Secret;
use skidway_text::{Printable, TextFile};

use crate::failure::{Failure, Result};
use crate::output::print_notice;

/// Far more than any password. A longer input is some other file.
const MAX_LEN: usize = 8 << 10;

#[derive(Debug)]
pub(crate) enum Password {
    Given(Secret),
    File(PathBuf),
    StandardInput,
}

impl Password {
    pub(crate) fn read(&self) -> Result<String> {
        let (bytes, source) = match self {
            Self::Given(text) => return Ok(String::from_utf8_lossy(text.expose()).into()),
            Self::File(path) => (read_small_file(path), format!("{path:?}")),
            Self::StandardInput => {
                let mut bytes = Vec::new();
                let read = io::stdin().take(MAX_LEN as u64 + 1).read_to_end(&mut bytes);
                (read.map(|_| bytes), "standard input".into())
            }
        };
        let bytes = bytes.map_err(|error| error.to_string());
        let line = bytes.and_then(|bytes| only_line(&bytes));
        let unread = |why| Failure::invalid(format!("cannot read a password from {source}: {why}"));
        let line = line.map_err(unread)?;
        if line != line.trim() {
            print_notice(format!(
                "warning: the password from {source} begins or ends with a blank, which is part of it"
            ));
        }
        Ok(line)
    }
}

/// The line without its end. Blanks at its start or end are part of it.
fn only_line(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_LEN {
        return Err("it is over 8 KiB".into());
    }
    let file = TextFile::decode(bytes);
    let text = file.checked().map_err(|error| error.to_string())?;
    match text.split_once(['\r', '\n']).unwrap_or((text, "")) {
        (_, rest) if !rest.trim().is_empty() => Err("it has more than one line".into()),
        ("", _) => Err("it is empty".into()),
        (line, _) => Ok(line.into()),
    }
}

/// Whether there is a terminal to ask at. The answer is read from it, even if standard input is a
/// pipe.
pub(crate) fn can_ask() -> bool {
    io::stderr().is_terminal()
}

/// Shows nothing of what is typed.
pub(crate) fn ask(prompt: &str) -> Result<String> {
    let terminal = Term::stderr();
    let shown = terminal.write_str(&format!("{}: ", Printable(prompt.as_bytes())));
    let typed = shown.and_then(|()| terminal.read_secure_line());
    typed.map_err(|error| Failure::invalid(format!("cannot ask for a password: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_one_line_with_its_blanks() {
        assert_eq!(only_line("\u{feff} é= \r\n\n".as_bytes()), Ok(" é= ".into()));
        assert_eq!(only_line(b"a\n  \n"), Ok("a".into()));
        assert_eq!(only_line(b"\xff\xfea\0"), Ok("a".into()));
        for bad in [&b"\n"[..], b"a\nb", b"\xe9", b"\xff\xfea\0b", &[b'a'; MAX_LEN + 1]] {
            assert!(only_line(bad).is_err());
        }
    }
}
