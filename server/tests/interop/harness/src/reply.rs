//! A decoded reply as a tree that can be compared with another, whatever its type.
//!
//! The message types offer no way to walk their fields but `Debug`, so the tree is parsed from that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug, Display};

/// The fields by which an array's elements are matched up. Their order in the array is ignored.
const IDENTIFYING: [&str; 15] = [
    "name",
    "topic",
    "topic_name",
    "topic_id",
    "resource_name",
    "transactional_id",
    "api_key",
    "node_id",
    "broker_id",
    "replica_id",
    "index",
    "partition",
    "partition_index",
    "partition_id",
    "batch_index",
];

/// Values of an identifying field that a version does not use.
const UNSET: [&str; 3] = ["\"\"", "None", "00000000-0000-0000-0000-000000000000"];

/// A field, a structure or an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Leaf(String),
    /// Keyed by `.field` or by `[identity]`.
    Branch(BTreeMap<String, Value>),
}

/// One place where two trees disagree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mismatch {
    pub(crate) path: String,
    pub(crate) kafka: String,
    pub(crate) skidway: String,
}

/// Given a field's name and its printed value, gives the text to compare.
pub(crate) type Mask<'a> = &'a dyn Fn(&str, &str) -> String;

impl Value {
    pub(crate) fn of(message: &impl Debug, mask: Mask<'_>) -> Self {
        let text = format!("{message:#?}");
        let mut lines = text.lines().map(str::trim);
        Self::parse("", lines.next().unwrap_or_default(), &mut lines, mask)
    }

    fn parse(
        field: &str,
        line: &str,
        lines: &mut dyn Iterator<Item = &str>,
        mask: Mask<'_>,
    ) -> Self {
        let Some(bracket @ ('{' | '[' | '(')) = line.chars().last() else {
            return match line.trim_end_matches(',') {
                "[]" | "{}" => Self::Branch(BTreeMap::new()),
                text => Self::Leaf(mask(field, text)),
            };
        };
        let mut children = Vec::new();
        while let Some(line) = lines.next().filter(|line| !line.starts_with(['}', ']', ')'])) {
            let named = line.split_once(": ").filter(|_| bracket == '{');
            let (name, line) = named.unwrap_or((field, line));
            children.push((name, Self::parse(name, line, lines, mask)));
        }
        if bracket == '{' {
            let keyed = children.into_iter().map(|(name, value)| (format!(".{name}"), value));
            return Self::Branch(keyed.collect());
        }
        let mut values: Vec<_> = children.into_iter().map(|(_, value)| value).collect();
        match (bracket, values.len()) {
            ('(', 1) => values.remove(0),
            _ => Self::array(values),
        }
    }

    /// An array of plain values is one value, in which order counts.
    fn array(elements: Vec<Self>) -> Self {
        if elements.iter().all(|element| matches!(element, Self::Leaf(_))) {
            let texts: Vec<_> = elements.iter().map(Self::to_string).collect();
            return Self::Leaf(format!("[{}]", texts.join(", ")));
        }
        let mut keyed = BTreeMap::new();
        for element in elements {
            let mut key = format!("[{}]", element.identity());
            while keyed.contains_key(&key) {
                key.push('+');
            }
            keyed.insert(key, element);
        }
        Self::Branch(keyed)
    }

    fn identity(&self) -> String {
        let Self::Branch(fields) = self else {
            return String::new();
        };
        let field = |name| Some(fields.get(&format!(".{name}"))?.to_string());
        let mut set = IDENTIFYING.iter().filter_map(field);
        let set = set.find(|text| !UNSET.contains(&text.as_str()));
        set.map(|text| text.trim_matches('"').to_owned()).unwrap_or_default()
    }

    /// Adds the places where `skidway` departs from `kafka`, each as high in the tree as it starts.
    pub(crate) fn compare(
        path: &str,
        kafka: Option<&Self>,
        skidway: Option<&Self>,
        found: &mut Vec<Mismatch>,
    ) {
        if let (Some(Self::Branch(theirs)), Some(Self::Branch(ours))) = (kafka, skidway) {
            for key in theirs.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
                Self::compare(&format!("{path}{key}"), theirs.get(key), ours.get(key), found);
            }
        } else if kafka != skidway {
            let show = |value: Option<&Self>| value.map_or("absent".into(), Self::to_string);
            found.push(Mismatch { path: path.into(), kafka: show(kafka), skidway: show(skidway) });
        }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(text) => f.write_str(text),
            Self::Branch(children) => {
                let is_omitted =
                    |key: &str| [".unknown_tagged_fields", ".throttle_time_ms"].contains(&key);
                let shown = children.iter().filter(|(key, _)| !is_omitted(key));
                let show =
                    |(key, value): (&String, _)| format!("{}={value}", key.trim_start_matches('.'));
                write!(f, "{{{}}}", shown.map(show).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use skidway_protocol::StrBytes;
    use skidway_protocol::messages::MetadataResponse;
    use skidway_protocol::messages::metadata_response::*;

    use super::*;

    fn topic(name: &'static str, replicas: [i32; 2]) -> MetadataResponseTopic {
        let partition = MetadataResponsePartition::default()
            .with_replica_nodes(replicas.map(Into::into).into());
        MetadataResponseTopic::default()
            .with_name(Some(StrBytes::from(name).into()))
            .with_partitions(vec![partition])
    }

    fn compare(
        kafka: Vec<MetadataResponseTopic>,
        skidway: Vec<MetadataResponseTopic>,
    ) -> Vec<Mismatch> {
        let [kafka, skidway] = [kafka, skidway].map(|topics| {
            Value::of(&MetadataResponse::default().with_topics(topics), &|_, text| text.into())
        });
        let mut found = Vec::new();
        Value::compare("", Some(&kafka), Some(&skidway), &mut found);
        found
    }

    #[test]
    fn structures_are_matched_by_name_not_position() {
        let (a, b) = (topic("a: [", [1, 2]), topic("}", [2, 1]));
        assert_eq!(compare(vec![a.clone(), b.clone()], vec![b, a]), []);
    }

    #[test]
    fn a_deep_difference_is_found_with_its_path() {
        let expected = Mismatch {
            path: ".topics[a].partitions[0].replica_nodes".into(),
            kafka: "[1, 2]".into(),
            skidway: "[2, 1]".into(),
        };
        assert_eq!(compare(vec![topic("a", [1, 2])], vec![topic("a", [2, 1])]), [expected]);
    }

    #[test]
    fn a_repeated_element_is_a_difference() {
        let found = compare(vec![topic("a", [1, 2])], vec![topic("a", [1, 2]); 2]);
        assert_eq!((found.len(), &*found[0].path, &*found[0].kafka), (1, ".topics[a]+", "absent"));
    }
}
