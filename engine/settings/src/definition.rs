//! The definition of one setting: its names, type, default and valid values.

use crate::value::{Parser, Value};

/// A setting's type, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum ConfigType {
    /// `true` or `false`.
    Boolean = 1,
    /// Text.
    String = 2,
    /// 32 bits.
    Int = 3,
    /// 16 bits.
    Short = 4,
    /// 64 bits.
    Long = 5,
    /// A fraction.
    Double = 6,
    /// Text, split at commas.
    List = 7,
    /// Text that is never shown.
    Password = 9,
}

pub(crate) const NO_LIMIT: &str = "9223372036854775807";

/// One entry of a catalogue.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    /// Its name: Kafka's, where Kafka has the setting.
    pub name: &'static str,
    /// Its type.
    pub kind: ConfigType,
    /// Its value when nothing sets it.
    pub default: Option<&'static str>,
    /// What happens when nothing sets it, where `default` doesn't say.
    pub unset: Option<&'static str>,
    /// Whether it can change while the node runs.
    pub dynamic: bool,
    /// Whether it is meant for tests, and so DescribeConfigs lists it only when it is set.
    pub internal: bool,
    aliases: &'static [&'static str],
    doc: &'static str,
    range: (i64, i64),
    only: Option<(&'static str, &'static str)>,
    check: Parser<()>,
}

const fn entry(name: &'static str, kind: ConfigType, range: (i64, i64)) -> Definition {
    Definition {
        name,
        kind,
        default: None,
        unset: None,
        dynamic: false,
        internal: false,
        aliases: &[],
        doc: "",
        range,
        only: None,
        check: |_| Ok(()),
    }
}

pub(crate) const fn boolean(name: &'static str) -> Definition {
    entry(name, ConfigType::Boolean, (0, 0))
}

pub(crate) const fn string(name: &'static str) -> Definition {
    entry(name, ConfigType::String, (0, 0))
}

pub(crate) const fn list(name: &'static str) -> Definition {
    entry(name, ConfigType::List, (0, 0))
}

pub(crate) const fn password(name: &'static str) -> Definition {
    entry(name, ConfigType::Password, (0, 0))
}

/// Any number from 0 up.
pub(crate) const fn double(name: &'static str) -> Definition {
    entry(name, ConfigType::Double, (0, i64::MAX))
}

/// A number from 0 to 1.
pub(crate) const fn ratio(name: &'static str) -> Definition {
    entry(name, ConfigType::Double, (0, 1))
}

pub(crate) const fn short(name: &'static str, min: i64) -> Definition {
    entry(name, ConfigType::Short, (min, i64::MAX))
}

pub(crate) const fn int(name: &'static str, min: i64) -> Definition {
    entry(name, ConfigType::Int, (min, i64::MAX))
}

pub(crate) const fn long(name: &'static str, min: i64) -> Definition {
    entry(name, ConfigType::Long, (min, i64::MAX))
}

impl Definition {
    pub(crate) const fn default(mut self, value: &'static str) -> Self {
        self.default = Some(value);
        self
    }

    pub(crate) const fn unset(mut self, meaning: &'static str) -> Self {
        self.unset = Some(meaning);
        self
    }

    pub(crate) const fn at_most(mut self, max: i64) -> Self {
        self.range.1 = max;
        self
    }

    pub(crate) const fn dynamic(mut self) -> Self {
        self.dynamic = true;
        self
    }

    pub(crate) const fn internal(mut self) -> Self {
        self.internal = true;
        self
    }

    /// Adds the names that set it on a node, highest precedence first.
    pub(crate) const fn or(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }

    /// Makes `value` the default and refuses any other, because of `reason`.
    pub(crate) const fn only(mut self, value: &'static str, reason: &'static str) -> Self {
        self.only = Some((value, reason));
        self.default(value)
    }

    pub(crate) const fn documented(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }

    /// Refuses the values for which `check` returns an error.
    pub(crate) const fn checked(mut self, check: Parser<()>) -> Self {
        self.check = check;
        self
    }

    /// What it does, in a sentence or two.
    pub fn doc(&self) -> &'static str {
        self.doc.trim()
    }

    /// Its other names on a node, highest precedence first.
    pub fn synonyms(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.aliases.iter().copied()
    }

    /// The names that set it on a node, highest precedence first. The own name of a config that is
    /// `for_topics` is not among them.
    pub(crate) fn names_on_node(&self, for_topics: bool) -> impl Iterator<Item = &'static str> {
        (!for_topics).then_some(self.name).into_iter().chain(self.synonyms())
    }

    /// Converts a number that is set under `name` to this setting's unit. An alias that is not in
    /// milliseconds ends in its unit.
    pub(crate) fn factor(&self, name: &str) -> i64 {
        match name.rsplit_once('.') {
            Some((_, "minutes")) if name != self.name => 60_000,
            Some((_, "hours")) if name != self.name => 3_600_000,
            _ => 1,
        }
    }

    /// Parses and checks `text`, which is set under `name`. The error says what is allowed.
    pub(crate) fn parse<'a>(&self, name: &str, text: &'a str) -> Result<Value<'a>, String> {
        let value = self.parse_kind(text.trim(), self.factor(name))?;
        (self.check)(value)?;
        let Some((only, reason)) = self.only else {
            return Ok(value);
        };
        if text.trim().eq_ignore_ascii_case(only) || self.parse_kind(only, 1) == Ok(value) {
            Ok(value)
        } else if only.is_empty() {
            Err(format!("It must be empty: {reason}"))
        } else {
            Err(format!("Only {only} is supported: {reason}"))
        }
    }

    fn parse_kind<'a>(&self, text: &'a str, factor: i64) -> Result<Value<'a>, String> {
        let not_a = |kind| format!("Not a number of type {kind}");
        let number = match self.kind {
            ConfigType::String | ConfigType::List | ConfigType::Password => {
                return Ok(Value::Text(text));
            }
            ConfigType::Boolean => {
                let flag = text.to_ascii_lowercase().parse().map(Value::Flag);
                return flag.map_err(|_| "Expected value to be either true or false".into());
            }
            ConfigType::Double => {
                let ratio = text.parse().ok().filter(|ratio: &f64| !ratio.is_nan());
                let ratio = ratio.ok_or_else(|| not_a("DOUBLE"))?;
                self.check_range(ratio < 0.0, self.range.1 == 1 && ratio > 1.0)?;
                return Ok(Value::Ratio(ratio));
            }
            ConfigType::Short => text.parse::<i16>().map_err(|_| not_a("SHORT"))?.into(),
            ConfigType::Int => text.parse::<i32>().map_err(|_| not_a("INT"))?.into(),
            ConfigType::Long => text.parse::<i64>().map_err(|_| not_a("LONG"))?,
        };
        self.check_range(number < self.range.0, number > self.range.1)?;
        // -1 means "no limit" in any unit.
        let factor = if number < 0 { 1 } else { factor };
        Ok(Value::Number(number.saturating_mul(factor)))
    }

    fn check_range(&self, below: bool, above: bool) -> Result<(), String> {
        match (below, above) {
            (true, _) => Err(format!("Value must be at least {}", self.range.0)),
            (_, true) => Err(format!("Value must be no more than {}", self.range.1)),
            _ => Ok(()),
        }
    }
}
