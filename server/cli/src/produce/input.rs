//! Reading records from a file or a pipe, on a thread that may block for as long as it likes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::thread;

use indicatif::ProgressBar;
use tokio::sync::mpsc;

use super::lines::{LineError, Lines};
use crate::failure::{Failure, Result};
use crate::format::Format;
use crate::json_record::{self, InputRecord};

/// Records that are read ahead.
const READ_AHEAD: usize = 256;

/// A record and the number of its line, or why the input ends early.
pub(super) type Item = Result<(u64, InputRecord)>;

pub(super) struct Input {
    /// Its length, if it is a plain file.
    pub(super) size: Option<u64>,
    bytes: Box<dyn Read + Send>,
}

/// How bytes become records.
pub(super) struct Syntax {
    pub(super) format: Format,
    pub(super) key_separator: Option<String>,
    pub(super) is_verbatim: bool,
    pub(super) time_unit: Option<json_record::TimeUnit>,
    /// The largest record.
    pub(super) limit: usize,
}

impl Input {
    /// Standard input, without a path or with `-`.
    pub(super) fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|&path| path != "-") else {
            return Ok(Self { size: None, bytes: Box::new(io::stdin()) });
        };
        let unreadable = |error| Failure::invalid(format!("cannot read {path:?}: {error}"));
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if metadata.is_dir() {
            return Err(unreadable(io::ErrorKind::IsADirectory.into()));
        }
        Ok(Self { size: metadata.is_file().then_some(metadata.len()), bytes: Box::new(file) })
    }

    /// Starts to read, and shows on `bar` how far it is.
    pub(super) fn start(self, syntax: Syntax, bar: &ProgressBar) -> Result<mpsc::Receiver<Item>> {
        let (sender, items) = mpsc::channel(READ_AHEAD);
        let input = BufReader::with_capacity(64 << 10, bar.wrap_read(self.bytes));
        let read = move || {
            let give = |number, record| sender.blocking_send(Ok((number, record))).is_ok();
            if let Err(failure) = syntax.read(input, give) {
                let _ = sender.blocking_send(Err(failure));
            }
        };
        let started = thread::Builder::new().spawn(read);
        started.map_err(|error| Failure::failed(format!("cannot start: {error}")))?;
        Ok(items)
    }
}

impl Syntax {
    /// Gives each record until `give` wants no more.
    fn read(&self, input: impl BufRead, give: impl Fn(u64, InputRecord) -> bool) -> Result {
        let unreadable = |error| Failure::failed(format!("cannot read the input: {error}"));
        if self.format == Format::Raw {
            let mut value = Vec::new();
            input.take(self.limit as u64 + 1).read_to_end(&mut value).map_err(unreadable)?;
            if value.len() > self.limit {
                return Err(too_large(format!("the input is over {} bytes long", self.limit)));
            }
            give(1, InputRecord { value: Some(value), ..InputRecord::default() });
            return Ok(());
        }
        // One byte can take six in JSON, as `\u0000`.
        let limit = self.limit * if self.format == Format::Json { 6 } else { 1 };
        let mut lines = Lines::new(input, self.is_verbatim, limit).map_err(unreadable)?;
        loop {
            let line = lines.next().map_err(|fault| match fault {
                LineError::Io(error) => unreadable(error),
                LineError::TooLong(_) => too_large(fault),
                LineError::NotUtf16 => Failure::invalid(fault)
                    .hint("save text as UTF-8; for other bytes, use --verbatim or --format raw"),
            });
            let record = line.and_then(|line| line.map(|line| self.parse(line)).transpose());
            let number = lines.number();
            let record = record.map_err(|failure| failure.about(format!("line {number}")))?;
            if !record.is_some_and(|record| give(number, record)) {
                return Ok(());
            }
        }
    }

    fn parse(&self, mut line: Vec<u8>) -> Result<InputRecord> {
        if self.format == Format::Json {
            let mut record = json_record::parse(&line).map_err(|message| {
                Failure::invalid(message).hint(
                    "each line must describe one record; to send lines as they are, use --format lines",
                )
            })?;
            let millis = record.timestamp.map(|time| json_record::in_millis(time, self.time_unit));
            record.timestamp = millis.transpose().map_err(|message| {
                Failure::invalid(message)
                    .hint("state the unit with --timestamp-unit s, ms, us or ns")
            })?;
            return Ok(record);
        }
        let mut key = None;
        if let Some(separator) = &self.key_separator {
            let at = line.windows(separator.len()).position(|it| it == separator.as_bytes());
            let at =
                at.ok_or_else(|| Failure::invalid(format!("it has no {separator:?} after a key")))?;
            key = (at > 0).then(|| line[..at].to_vec());
            line.drain(..at + separator.len());
        }
        Ok(InputRecord { key, value: Some(line), ..InputRecord::default() })
    }
}

pub(super) fn too_large(message: impl std::fmt::Display) -> Failure {
    Failure::invalid(message)
        .hint("the limit is the topic's max.message.bytes, which `skidway topic alter` can raise")
}
