//! Phrases that many messages have: counts, lists and suggestions.

use std::fmt::Display;

use indicatif::HumanCount;

/// How every `--dry-run` ends.
pub(crate) const DRY_RUN: &str = "This was a dry run: nothing has changed.";

/// As in "1 record" and "1,200 records".
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", HumanCount(number))
}

/// As in "1,2,3".
pub(crate) fn list(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

/// The one of `known` of which `name` could be a misspelling.
pub(crate) fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |&it: &&'a str| (strsim::osa_distance(&name, &it.to_lowercase()), it);
    let (distance, nearest) = known.iter().map(distance).min()?;
    (distance <= name.len().div_ceil(4)).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("odrers", &["audit", "orders"]), Some("orders"));
        assert_eq!(nearest("payments", &["audit", "orders"]), None);
    }
}
