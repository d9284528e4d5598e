//! Converts a checked value to the type of its field.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use skidway_records::{Codec, NodeId, TimestampType};
use skidway_security::Secret;

/// A value that has its setting's type and lies in its range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Unset,
    Flag(bool),
    Number(i64),
    Ratio(f64),
    Text(&'a str),
}

impl<'a> Value<'a> {
    pub(crate) fn text(self) -> Result<&'a str, String> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err("Expected text".into()),
        }
    }

    /// The items of a list, trimmed.
    pub(crate) fn items(self) -> Result<impl Iterator<Item = &'a str>, String> {
        let text = self.text()?;
        Ok(text.split(',').map(str::trim).filter(|_| !text.is_empty()))
    }

    fn number<T: TryFrom<i64>>(self) -> Result<T, String> {
        match self {
            Self::Number(number) => T::try_from(number).map_err(|_| "Out of range".into()),
            _ => Err("Expected a number".into()),
        }
    }
}

/// As Kafka prints it.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => Ok(()),
            Self::Flag(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Ratio(ratio) => write!(f, "{ratio:?}"),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// Converts a value, or returns an error that says what is allowed.
pub(crate) type Parser<T> = fn(Value<'_>) -> Result<T, String>;

/// The type of a field in a catalogue.
pub(crate) trait FromValue: Sized {
    /// The typed value, or an error that says what is allowed.
    fn read(value: Value<'_>) -> Result<Self, String>;
}

/// The choice called `name`, or an error that lists the choices.
pub(crate) fn one_of<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|&&(known, _)| known == name);
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("String must be one of: {}", names.join(", "))
    })
}

/// Whether each of two `names` is among `items`, which may hold nothing else.
pub(crate) fn which_listed<'a>(
    items: impl Iterator<Item = &'a str>,
    names: [&str; 2],
) -> Result<[bool; 2], String> {
    let mut listed = [false; 2];
    for item in items {
        listed[one_of(item, &[(names[0], 0), (names[1], 1)])?] = true;
    }
    Ok(listed)
}

/// Unset, empty and -1 all mean `None`.
impl<T: FromValue> FromValue for Option<T> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        match value {
            Value::Unset | Value::Text("") | Value::Number(-1) => Ok(None),
            value => T::read(value).map(Some),
        }
    }
}

impl FromValue for bool {
    fn read(value: Value<'_>) -> Result<Self, String> {
        Ok(value == Value::Flag(true))
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl FromValue for $integer {
            fn read(value: Value<'_>) -> Result<Self, String> {
                value.number()
            }
        }
    )*};
}

integers!(i32, i64, u64, usize);

impl FromValue for f64 {
    fn read(value: Value<'_>) -> Result<Self, String> {
        match value {
            Value::Ratio(ratio) => Ok(ratio),
            _ => Err("Expected a ratio".into()),
        }
    }
}

impl FromValue for NodeId {
    fn read(value: Value<'_>) -> Result<Self, String> {
        value.number().map(Self)
    }
}

impl FromValue for Duration {
    fn read(value: Value<'_>) -> Result<Self, String> {
        value.number().map(Self::from_millis)
    }
}

/// Refuses quotes, which would become part of the value: `"/data"` would be a relative path, and
/// `"a"` a different rack from `a`.
fn unquoted(text: &str) -> Result<&str, String> {
    if text.starts_with(['"', '\'']) {
        return Err("Write it without quotes".into());
    }
    Ok(text)
}

impl FromValue for String {
    fn read(value: Value<'_>) -> Result<Self, String> {
        unquoted(value.text()?).map(Self::from)
    }
}

impl FromValue for Secret {
    fn read(value: Value<'_>) -> Result<Self, String> {
        value.text().map(Self::new)
    }
}

/// Data directories.
impl FromValue for Vec<PathBuf> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        /// Shards exchange sets of directories as 64-bit masks.
        const MAX_DIRS: usize = u64::BITS as usize;
        let paths = value.items()?.map(|it| unquoted(it).map(PathBuf::from));
        let paths: Self = paths.collect::<Result<_, _>>()?;
        if !(1..=MAX_DIRS).contains(&paths.len()) || paths.contains(&PathBuf::new()) {
            return Err(format!("Expected 1 to {MAX_DIRS} directories, with commas between them"));
        }
        match (1..paths.len()).find(|&index| paths[..index].contains(&paths[index])) {
            Some(index) => Err(format!("The directory {:?} is listed twice", paths[index])),
            None => Ok(paths),
        }
    }
}

impl FromValue for TimestampType {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let choices = [("CreateTime", Self::CreateTime), ("LogAppendTime", Self::LogAppendTime)];
        one_of(value.text()?, &choices)
    }
}

/// `None` keeps the producer's codec.
impl FromValue for Option<Codec> {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let choices = [
            ("uncompressed", Some(Codec::None)),
            ("zstd", Some(Codec::Zstd)),
            ("lz4", Some(Codec::Lz4)),
            ("snappy", Some(Codec::Snappy)),
            ("gzip", Some(Codec::Gzip)),
            ("producer", None),
        ];
        one_of(value.text()?, &choices)
    }
}

/// Reads bytes written with a unit, as in `512MiB`. `K`, `KB` and `KiB` all mean 1024.
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.to_ascii_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let shift = match unit.trim() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    text.strip_suffix(unit)?.parse::<usize>().ok()?.checked_mul(1 << shift)
}

/// A setting that [`parse_size`] reads.
pub(crate) fn memory_size(value: Value<'_>) -> Result<usize, String> {
    const MIN_BYTES: usize = 1 << 20;
    match parse_size(value.text()?) {
        Some(bytes) if bytes >= MIN_BYTES => Ok(bytes),
        Some(_) => Err("Value must be at least 1MiB".into()),
        None => Err("Expected a whole number and a unit, such as 512MiB or 4GiB".into()),
    }
}

pub(crate) fn optional_memory_size(value: Value<'_>) -> Result<Option<usize>, String> {
    (value != Value::Unset).then(|| memory_size(value)).transpose()
}

/// Whether `replica.selector.class` names the rack-aware selector.
pub(crate) fn is_rack_aware_selector(value: Value<'_>) -> Result<bool, String> {
    const BY_RACK: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    match value {
        Value::Unset | Value::Text("") => Ok(false),
        value => one_of(value.text()?, &[(BY_RACK, true)]),
    }
}

/// zlib's levels except 0, which would not compress.
pub(crate) fn gzip_level(value: Value<'_>) -> Result<i32, String> {
    match value.number()? {
        level @ (-1 | 1..=9) => Ok(level),
        _ => Err("Value must be between 1 and 9 or equal to -1".into()),
    }
}

/// Connection limits for specific IP addresses.
pub(crate) fn connection_overrides(value: Value<'_>) -> Result<BTreeMap<IpAddr, usize>, String> {
    let read = |item: &str| {
        let (ip, max) = item.rsplit_once(':')?;
        let ip: IpAddr = ip.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((ip.to_canonical(), max.trim().parse().ok()?))
    };
    let overrides = value.items()?.map(|item| {
        let expected = "an IP address (not a host name), a colon and a number";
        read(item).ok_or_else(|| format!("Expected {expected}, but found {item:?}"))
    });
    overrides.collect()
}
