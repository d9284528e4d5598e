//! Other people's text, made safe for a terminal, and a few turns of phrase.

use std::fmt::{self, Display, Write};

use indicatif::HumanCount;

/// Shows any bytes on one line, with escapes for all that could steer a terminal or is not UTF-8.
pub(super) struct Printable<'a>(pub(super) &'a [u8]);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for letter in chunk.valid().chars() {
                match letter {
                    _ if !steers(letter) => f.write_char(letter)?,
                    '\0'..='\x7f' => (letter as u8).escape_ascii().fmt(f)?,
                    _ => letter.escape_unicode().fmt(f)?,
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

/// Controls, and the marks that break or reorder a line.
pub(super) fn steers(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// As in "1 record" and "1,200 records".
pub(super) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", HumanCount(number))
}

/// As in "1,2,3".
pub(super) fn list(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

/// The one of `known` of which `name` could be a misspelling.
pub(super) fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |&it: &&'a str| (strsim::osa_distance(&name, &it.to_lowercase()), it);
    let (distance, nearest) = known.iter().map(distance).min()?;
    (distance <= name.len().div_ceil(4)).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_stays_and_the_rest_is_escaped() {
        let bytes = [
            "é \"a\\b\"\t\x1b[2J\n\u{9b}\u{202e}".as_bytes(),
            b"\xff\x7f",
        ]
        .concat();
        let shown = Printable(&bytes).to_string();
        assert_eq!(shown, r#"é "a\b"\t\x1b[2J\n\u{9b}\u{202e}\xff\x7f"#);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("odrers", &["audit", "orders"]), Some("orders"));
        assert_eq!(nearest("payments", &["audit", "orders"]), None);
    }

    proptest! {
        #[test]
        fn no_bytes_reach_a_terminal_as_controls(bytes: Vec<u8>) {
            prop_assert!(!Printable(&bytes).to_string().chars().any(steers));
        }
    }
}
