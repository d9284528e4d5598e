//! A record as a line of JSON. What `consume` writes, `produce` reads back to the byte.
//!
//! Bytes that are UTF-8 are a string under a field's name, and others are Base64 under that name
//! with `_base64` after it.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::ValueEnum;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use skidway_client::consumer::ConsumedRecord;

/// A name and its value.
pub(crate) type OwnedHeader = (String, Option<Vec<u8>>);

pub(crate) struct JsonRecord<'a>(pub(crate) &'a ConsumedRecord<'a>);

struct JsonHeader<'a>(&'a [u8], Option<&'a [u8]>);

impl Serialize for JsonRecord<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (record, mut map) = (self.0, serializer.serialize_map(None)?);
        map.serialize_entry("topic", record.topic())?;
        map.serialize_entry("partition", &record.partition())?;
        map.serialize_entry("offset", &record.offset())?;
        map.serialize_entry("timestamp", &record.timestamp())?;
        write_bytes(&mut map, "key", record.key())?;
        write_bytes(&mut map, "value", record.value())?;
        let headers = record.headers().map(|(name, value)| JsonHeader(name, value));
        map.serialize_entry("headers", &Vec::from_iter(headers))?;
        map.end()
    }
}

impl Serialize for JsonHeader<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        // Kafka's protocol defines a header's name as a string.
        map.serialize_entry("key", &String::from_utf8_lossy(self.0))?;
        write_bytes(&mut map, "value", self.1)?;
        map.end()
    }
}

fn write_bytes<M: SerializeMap>(
    map: &mut M,
    name: &str,
    bytes: Option<&[u8]>,
) -> Result<(), M::Error> {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
        Ok(text) => map.serialize_entry(name, &text),
        Err(bytes) => {
            map.serialize_entry(&format!("{name}_base64"), &BASE64_STANDARD.encode(bytes))
        }
    }
}

/// A record to send, as far as the input describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct InputRecord {
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<OwnedHeader>,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
}

/// What the numbers in `"timestamp"` count.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
}

/// A record's `time` in milliseconds. With no `unit`, it must not look like a date in another.
pub(crate) fn in_millis(time: i64, unit: Option<TimeUnit>) -> Result<i64, String> {
    // Seconds from 1973 on, or milliseconds before then.
    const SECONDS: Range<i64> = 100_000_000..100_000_000_000;
    let likely = match unit {
        Some(TimeUnit::S) => {
            return time.checked_mul(1000).ok_or(format!("its \"timestamp\" {time} is too large"));
        }
        Some(TimeUnit::Ms) => return Ok(time),
        Some(TimeUnit::Us) => return Ok(time / 1000),
        Some(TimeUnit::Ns) => return Ok(time / 1_000_000),
        None if SECONDS.contains(&time) => "seconds: as milliseconds, it is before 1974",
        None if time / 1000 >= SECONDS.end => {
            "microseconds or nanoseconds: as milliseconds, it is after the year 5000"
        }
        None => return Ok(time),
    };
    Err(format!("its \"timestamp\" {time} may be in {likely}"))
}

/// A field's original JSON text, if it is present.
type Field<'a> = Option<&'a RawValue>;

fn present<'de, D: Deserializer<'de>>(field: D) -> Result<Field<'de>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonLine<'a> {
    #[serde(borrow)]
    key: Field<'a>,
    #[serde(borrow, default, deserialize_with = "present")]
    value: Field<'a>,
    #[serde(borrow)]
    headers: Field<'a>,
    key_base64: Option<String>,
    value_base64: Option<String>,
    #[serde(borrow)]
    partition: Field<'a>,
    #[serde(borrow)]
    timestamp: Field<'a>,
    /// `consume` prints the topic and the offset. They are accepted here, and ignored.
    #[serde(borrow, rename = "topic")]
    _topic: Field<'a>,
    #[serde(borrow, rename = "offset")]
    _offset: Field<'a>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header<'a> {
    #[serde(alias = "name")]
    key: String,
    #[serde(borrow)]
    value: Field<'a>,
    value_base64: Option<String>,
}

/// Reads one line, or says what is wrong with it.
pub(crate) fn parse(line: &[u8]) -> Result<InputRecord, String> {
    let text = str::from_utf8(line).map_err(|error| {
        format!("byte {} is not UTF-8, as JSON must be", error.valid_up_to() + 1)
    })?;
    if text.trim_start().starts_with('[') {
        return Err("it is an array, which `jq -c '.[]'` turns into JSON Lines".into());
    }
    if !text.trim_start().starts_with('{') {
        return Err(r#"expected an object, such as {"key":"a","value":"b"}"#.into());
    }
    let line: JsonLine<'_> = serde_json::from_str(text).map_err(describe_error)?;
    if line.value.is_none() && line.value_base64.is_none() {
        return Err(r#"it has no "value"; a tombstone has "value":null"#.into());
    }
    Ok(InputRecord {
        key: read_bytes("key", line.key, line.key_base64)?,
        value: read_bytes("value", line.value, line.value_base64)?,
        headers: line.headers.map_or(Ok(Vec::new()), read_headers)?,
        partition: read_number("partition", line.partition)?,
        timestamp: read_number("timestamp", line.timestamp)?,
    })
}

/// Describes the error without serde's line number, which is always 1.
fn describe_error(error: serde_json::Error) -> String {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let cause = cause.replace("EOF", "the line ends");
    format!("{cause} (column {})", error.column())
}

/// A string is its text. Any other JSON is sent as it was written, so no number loses a digit.
fn read_bytes(
    name: &str,
    field: Field<'_>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>, String> {
    match (field.map(RawValue::get).filter(|&it| it != "null"), base64) {
        (None, None) => Ok(None),
        (Some(json), None) if json.starts_with('"') => match serde_json::from_str::<String>(json) {
            Ok(text) => Ok(Some(text.into())),
            Err(_) => Err(format!("its \"{name}\" has half of a surrogate pair")),
        },
        (Some(json), None) => Ok(Some(json.into())),
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map(Some)
            .map_err(|error| format!("its \"{name}_base64\" is not Base64: {error}")),
        (Some(_), Some(_)) => Err(format!("it has both \"{name}\" and \"{name}_base64\"")),
    }
}

/// Exports also write a whole number as `7.0` or as `"7"`.
fn read_number<N: TryFrom<u64>>(name: &str, field: Field<'_>) -> Result<Option<N>, String> {
    let read = |json: &str| {
        let text = json.trim_matches('"');
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        // In some places "1.000" is a thousand.
        let whole = whole.parse::<u64>().ok().filter(|_| matches!(fraction, "" | "0"));
        let number = whole.and_then(|whole| N::try_from(whole).ok());
        number.ok_or_else(|| format!("its \"{name}\" must be a whole number from 0 up, not {json}"))
    };
    field.map(|field| read(field.get())).transpose()
}

fn read_headers(json: &RawValue) -> Result<Vec<OwnedHeader>, String> {
    let from_entry = |(key, value)| Header { key, value, value_base64: None };
    let headers: Vec<_> = match serde_json::from_str::<BTreeMap<String, Field<'_>>>(json.get()) {
        Ok(map) => map.into_iter().map(from_entry).collect(),
        Err(_) => serde_json::from_str(json.get())
            .map_err(|_| r#"its "headers" are neither {"a":"b"} nor [{"key":"a","value":"b"}]"#)?,
    };
    let read = |it: Header<'_>| Ok((it.key, read_bytes("value", it.value, it.value_base64)?));
    headers.into_iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn some(text: &str) -> Option<Vec<u8>> {
        Some(text.into())
    }

    #[test]
    fn a_document_is_sent_as_it_was_written() {
        let document = r#"{"z": 1.10, "a": 12345678901234567890123}"#;
        let line = format!(r#" {{"key": 7, "value": {document} , "headers": {{"h": "\u00e9"}}}}"#);
        let record = parse(line.as_bytes()).unwrap();
        assert_eq!((record.key, record.value), (some("7"), some(document)));
        assert_eq!(record.headers, [("h".into(), some("é"))]);
    }

    #[test]
    fn whole_numbers_are_read_as_exports_write_them() {
        let record = parse(br#"{"value":1,"partition":"3","timestamp":1700000000000.0}"#).unwrap();
        assert_eq!((record.partition, record.timestamp), (Some(3), Some(1_700_000_000_000)));
    }

    #[test]
    fn a_timestamp_that_looks_like_another_unit_needs_its_unit_stated() {
        const NOW: i64 = 1_700_000_000_000;
        for (time, unit) in
            [(NOW / 1000, TimeUnit::S), (NOW * 1000, TimeUnit::Us), (NOW * 1_000_000, TimeUnit::Ns)]
        {
            assert!(in_millis(time, None).unwrap_err().contains("seconds"));
            assert_eq!(in_millis(time, Some(unit)), Ok(NOW));
            assert_eq!(in_millis(time, Some(TimeUnit::Ms)), Ok(time));
        }
        for time in [0, 1000, NOW] {
            assert_eq!(in_millis(time, None), Ok(time));
        }
        assert!(in_millis(i64::MAX, Some(TimeUnit::S)).is_err());
    }

    #[test]
    fn only_a_stated_null_is_a_tombstone() {
        assert_eq!(parse(br#"{"key":"a","value":null}"#).unwrap().value, None);
        assert_eq!(parse(br#"{"value":""}"#).unwrap().value, some(""));
        assert!(parse(br#"{"key":"a"}"#).unwrap_err().contains("no \"value\""));
    }

    #[test]
    fn a_bad_line_names_its_error() {
        for (line, fault) in [
            (&br#"{"vaule":"a"}"#[..], "unknown field `vaule`"),
            (br#"{"value":"a","value":"b"}"#, "duplicate field"),
            (br#"{"value":"a"} {"value":"b"}"#, "trailing characters (column 15)"),
            (br#"{"value":"a"#, "the line ends"),
            (br#"["a","b"]"#, "an array"),
            (b"# a comment", "expected an object"),
            (br#"{"value":1,"timestamp":1.5}"#, "not 1.5"),
            (br#"{"value":1,"partition":-1}"#, "not -1"),
            (br#"{"value_base64":"*"}"#, "not Base64"),
            (br#"{"value":"a","value_base64":"YQ=="}"#, "both"),
            (br#"{"value":"\ud800"}"#, "surrogate"),
            (br#"{"value":"a","headers":"b"}"#, "\"headers\""),
            (b"{\"value\":\"\xe9\"}", "byte 11 is not UTF-8"),
        ] {
            let message = parse(line).unwrap_err();
            assert!(message.contains(fault), "{message}");
        }
    }

    proptest! {
        #[test]
        fn any_bytes_come_back(name: String, value: Option<Vec<u8>>, text: String, is_text: bool) {
            let value = if is_text { some(&text) } else { value };
            let header = serde_json::to_string(&JsonHeader(name.as_bytes(), value.as_deref())).unwrap();
            let alone = parse(header.as_bytes()).unwrap();
            prop_assert_eq!((&alone.key, &alone.value), (&some(&name), &value));
            let line = format!(r#"{{"value":null,"headers":[{header}]}}"#);
            prop_assert_eq!(parse(line.as_bytes()).unwrap().headers, [(name, value)]);
        }
    }
}
