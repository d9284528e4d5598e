//! The forms in which `produce` reads records and `consume` prints them.

use clap::ValueEnum;
use skidway_client::consumer::ConsumedRecord;

use crate::failure::{Failure, Result};
use crate::json_record::JsonRecord;
use crate::output::Output;
use crate::values::show_time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// A value on each line
    Lines,
    /// A JSON object on each line, with key, value and headers; any bytes survive it
    #[value(alias = "jsonl")]
    Json,
    /// Bytes as they are: all input is one value, and values are printed with nothing between
    Raw,
}

impl Format {
    pub(crate) fn chosen(stated: Option<Self>, out: &Output) -> Self {
        stated.unwrap_or(if out.is_json { Self::Json } else { Self::Lines })
    }

    /// Fails if `flag` is given with any format but lines.
    pub(crate) fn require_lines(self, flag: &str, is_given: bool) -> Result {
        if is_given && self != Self::Lines {
            Err(Failure::invalid(format!("{flag} works only with --format lines")))
        } else {
            Ok(())
        }
    }
}

pub(crate) enum Printer {
    Lines { key_separator: Option<String> },
    Verbose,
    Json,
    Raw,
}

impl Printer {
    pub(crate) fn new(
        format: Format,
        key_separator: Option<String>,
        verbose: bool,
    ) -> Result<Self> {
        format.require_lines("--key-separator", key_separator.is_some())?;
        Ok(match format {
            Format::Json => Self::Json,
            _ if verbose => Self::Verbose,
            Format::Lines => Self::Lines { key_separator },
            Format::Raw => Self::Raw,
        })
    }

    pub(crate) fn print(&self, record: &ConsumedRecord<'_>, out: &mut Output) -> Result {
        let value = record.value().unwrap_or_default();
        match self {
            Self::Json => return out.json_line(&JsonRecord(record)),
            Self::Raw if !out.is_terminal => return out.bytes(value),
            Self::Verbose => verbose(record, out)?,
            Self::Lines { key_separator: Some(separator) } => {
                out.data(record.key().unwrap_or_default())?;
                out.bytes(separator.as_bytes())?;
                out.data(value)?;
            }
            Self::Lines { .. } | Self::Raw => out.data(value)?,
        }
        out.bytes(b"\n")
    }
}

/// This format is only for people, so it is escaped even when the output is not a terminal.
fn verbose(record: &ConsumedRecord<'_>, out: &mut Output) -> Result {
    const NULL: &[u8] = b"(null)";
    let time = record.timestamp().map_or("-".into(), show_time);
    let place = format!("{time} {}@{}", record.topic_partition(), record.offset());
    out.printable(place.as_bytes())?;
    if let Some(key) = record.key() {
        out.printable(&[b" key=", key].concat())?;
    }
    for (name, value) in record.headers() {
        out.printable(&[b" [", name, b"=", value.unwrap_or(NULL), b"]"].concat())?;
    }
    out.bytes(b"  ")?;
    out.printable(record.value().unwrap_or(NULL))
}
