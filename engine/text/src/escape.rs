//! Showing text that somebody else chose, in a terminal or a log.

use std::fmt::{self, Display, Write};

/// Whether a character breaks a line, controls a terminal or reorders the text around it.
pub fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows any bytes on one line. What [needs an escape](needs_escape), or is not UTF-8, gets one of
/// Rust's: `\n`, `\x1b`, `\u{202e}` or `\xff`.
pub struct Printable<'a>(pub &'a [u8]);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            write_escaped(f, chunk.valid(), |f, c| match c {
                '\0'..='\x7f' => (c as u8).escape_ascii().fmt(f),
                _ => c.escape_unicode().fmt(f),
            })?;
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

/// Like [`Printable`], but with JSON's escapes, so that a line of JSON keeps its meaning.
///
/// A JSON encoder is not enough: it leaves most of these characters as they are.
pub struct PrintableJson<'a>(pub &'a str);

impl Display for PrintableJson<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_escaped(f, self.0, |f, c| match c {
            '\n' => f.write_str("\\n"),
            _ => write!(f, "\\u{:04x}", u32::from(c)),
        })
    }
}

fn write_escaped<W: Write>(
    out: &mut W,
    mut text: &str,
    escape: impl Fn(&mut W, char) -> fmt::Result,
) -> fmt::Result {
    while let Some((at, c)) = text.char_indices().find(|&(_, c)| needs_escape(c)) {
        out.write_str(&text[..at])?;
        escape(out, c)?;
        text = &text[at + c.len_utf8()..];
    }
    out.write_str(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_stays_and_the_rest_is_escaped() {
        let text = "é \"a\\b\"\t\x1b[2J\n\u{9b}\u{202e}";
        let shown = Printable(&[text.as_bytes(), b"\xff\x7f"].concat()).to_string();
        assert_eq!(shown, r#"é "a\b"\t\x1b[2J\n\u{9b}\u{202e}\xff\x7f"#);
    }

    #[test]
    fn direction_marks_are_escaped_in_both_notations() {
        let marks = "\u{61c}\u{200e}\u{200f}";
        let shown = Printable(marks.as_bytes()).to_string();
        assert_eq!(shown, r"\u{61c}\u{200e}\u{200f}");
        assert_eq!(PrintableJson(marks).to_string(), r"\u061c\u200e\u200f");
    }

    proptest! {
        #[test]
        fn no_bytes_reach_a_terminal_as_controls(bytes: Vec<u8>) {
            prop_assert!(!Printable(&bytes).to_string().chars().any(needs_escape));
        }
    }
}
