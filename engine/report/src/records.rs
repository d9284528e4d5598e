//! Some of a partition's records, for a person to look at.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::Query;

/// Asks a partition's leader for a page of its records. It takes `Read` on the topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordsQuery {
    /// The topic's name.
    pub topic: String,
    /// The partition's index.
    pub partition: i32,
    /// Where the page is.
    pub position: Position,
    /// Keeps the records whose key, value or headers contain this.
    pub filter: String,
    /// The most records wanted. The broker gives at most 1,000.
    pub limit: usize,
    /// The most bytes to show of all records together. Each may use an equal share. The broker shows
    /// at most 256 KiB.
    pub shown_bytes: usize,
    /// The broker ends the page early once it has read and inflated this much, or 16 MiB.
    pub scanned_bytes: usize,
}

impl Query for RecordsQuery {
    const NAME: &str = "records";
    type Report = RecordsReport;
}

/// Where a page of records is. An offset outside the log stands for the nearer end of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    /// It begins at this offset.
    Offset(i64),
    /// It begins at the first record whose timestamp is this or later.
    Time(i64),
    /// It ends just before this offset.
    Before(i64),
}

impl Default for Position {
    /// The newest records.
    fn default() -> Self {
        Self::Before(i64::MAX)
    }
}

/// A page of records: all that match, from offset `from` up to `to`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordsReport {
    /// The partition's first offset.
    pub start: i64,
    /// Its high watermark.
    pub end: i64,
    /// Where the page begins. The page before it is at [`Position::Before`] this.
    pub from: i64,
    /// Where the next page begins.
    pub to: i64,
    /// By offset.
    pub records: Vec<RecordReport>,
}

/// What is at one offset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordReport {
    /// Its offset.
    pub offset: i64,
    /// Its timestamp, or -1.
    pub time: i64,
    /// Whether it is data.
    pub kind: RecordKind,
    /// Its key.
    pub key: Option<Excerpt>,
    /// Its value. A record without one is a tombstone.
    pub value: Option<Excerpt>,
    /// Names and values.
    pub headers: Vec<(Excerpt, Option<Excerpt>)>,
    /// How many more headers it has.
    pub omitted_headers: u64,
    /// The codec of its batch, if that is compressed.
    pub compression: Option<String>,
    /// The id of its producer, if that is idempotent.
    pub producer_id: Option<i64>,
    /// Why an [unreadable](RecordKind::Unreadable) batch is not shown.
    pub problem: Option<String>,
}

/// Whether a record is data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKind {
    /// It is in no transaction, or in one that committed.
    #[default]
    Data,
    /// Its transaction was aborted.
    Aborted,
    /// It is in a transaction, and past the last stable offset.
    Pending,
    /// The marker of a commit.
    CommitMarker,
    /// The marker of an abort.
    AbortMarker,
    /// It stands for a whole batch that cannot be shown.
    Unreadable,
}

/// The start of a key, a value or a header. It has either `text` or `hex`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Excerpt {
    /// The bytes in the whole.
    pub size: usize,
    /// The bytes in the excerpt.
    pub shown: usize,
    /// Those bytes, if they are UTF-8 with no control character that text would lack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Any other bytes, with two digits for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hex: Option<String>,
}

impl Excerpt {
    /// At most `room` bytes of `whole`.
    pub fn new(whole: &[u8], room: usize) -> Self {
        let (size, start) = (whole.len(), &whole[..whole.len().min(room)]);
        let text = match str::from_utf8(start) {
            // The cut fell within a character.
            Err(error) if error.error_len().is_none() && start.len() < size => {
                str::from_utf8(&start[..error.valid_up_to()]).ok()
            }
            text => text.ok(),
        };
        let is_binary = |c: char| c < ' ' && !matches!(c, '\t' | '\n' | '\r' | '\x1b');
        if let Some(text) = text.filter(|it| !it.contains(is_binary)) {
            return Self { size, shown: text.len(), text: Some(text.into()), hex: None };
        }
        let mut hex = String::with_capacity(2 * start.len());
        for byte in start {
            write!(hex, "{byte:02x}").expect("a string takes anything");
        }
        Self { size, shown: start.len(), text: None, hex: Some(hex) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_wherever_it_is_cut() {
        let whole = "a\té€𝄞\n";
        for room in 0..=whole.len() + 1 {
            let excerpt = Excerpt::new(whole.as_bytes(), room);
            let start = &whole[..whole.floor_char_boundary(room)];
            assert_eq!((excerpt.text.as_deref(), excerpt.shown), (Some(start), start.len()));
        }
    }

    #[test]
    fn other_bytes_are_shown_in_hex() {
        for (whole, hex) in [(&b"\0\0\0\x07"[..], "00000007"), (b"a\xc3", "61c3"), (b"\xff", "ff")]
        {
            assert_eq!(Excerpt::new(whole, 8).hex.as_deref(), Some(hex));
        }
    }
}
