//! The syntax of Java's `.properties` files.

use crate::{EncodingError, TextFile, TextLine};

/// What Java counts as white space here.
const BLANK: [char; 3] = [' ', '\t', '\x0c'];

/// A key and its value.
#[derive(Debug, PartialEq, Eq)]
pub struct Property {
    /// The line that it starts on, from 1.
    pub line: usize,
    /// Its key, with the escapes resolved.
    pub key: String,
    /// Its value, likewise. Blanks at the end are part of it.
    pub value: String,
}

/// Why a file cannot be read. It never quotes the file, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    /// A line that is no comment has bytes that are not text.
    #[error(transparent)]
    Encoding(#[from] EncodingError),
    /// A `\u` escape stands for no character.
    #[error(
        "line {line}: \\u must be followed by four hex digits that stand for a character; \
         write a backslash as \\\\"
    )]
    Escape {
        /// The line that its property starts on.
        line: usize,
    },
}

/// The properties in a [`TextFile`], in order.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, SyntaxError> {
    let file = TextFile::decode(bytes);
    let (mut lines, mut properties) = (file.lines(), Vec::new());
    while let Some(first) = lines.next() {
        if first.lossy.trim_start_matches(BLANK).starts_with(['#', '!']) {
            continue;
        }
        let mut last = first.checked()?.trim_start_matches(BLANK);
        let mut whole = last.to_owned();
        while continues(last) {
            whole.pop();
            let next = lines.next().map_or(Ok(""), TextLine::checked)?;
            last = next.trim_start_matches(BLANK);
            whole.push_str(last);
        }
        if !whole.is_empty() {
            let (line, (key, value)) = (first.number, split(&whole));
            let (key, value) =
                unescape(key).zip(unescape(value)).ok_or(SyntaxError::Escape { line })?;
            properties.push(Property { line, key, value });
        }
    }
    Ok(properties)
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

/// A key ends at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANK.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANK);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    (key, value.trim_start_matches(BLANK))
}

fn unescape(text: &str) -> Option<String> {
    // A character past U+FFFF is escaped as two surrogates, so collect UTF-16.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                'u' => {
                    let digit = |unit: u16, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16);
                    units.push((0..4).try_fold(0, digit)?);
                    continue;
                }
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pairs(bytes: impl AsRef<[u8]>) -> Vec<String> {
        let pair = |property: Property| format!("{}|{}", property.key, property.value);
        parse(bytes.as_ref()).unwrap().into_iter().map(pair).collect()
    }

    #[test]
    fn a_key_ends_at_an_equals_sign_a_colon_or_a_blank() {
        let text = "a=1\n  b : 2\nc\t3\nd\ne==5 \nf\\=\\ g=h:6";
        assert_eq!(pairs(text), ["a|1", "b|2", "c|3", "d|", "e|=5 ", "f= g|h:6"]);
    }

    #[test]
    fn a_comment_takes_a_whole_line_and_never_continues() {
        assert_eq!(pairs("# a\\\nb=1 # c\n ! d\n\n"), ["b|1 # c"]);
    }

    #[test]
    fn an_odd_backslash_continues_the_line() {
        let text = "a=1,\\\r\n   #2\r\nb=\\\\\rc=3\\\n\nd=4\\";
        assert_eq!(pairs(text), ["a|1,#2", "b|\\", "c|3", "d|4"]);
        let lines: Vec<_> = parse(text.as_bytes()).unwrap().iter().map(|it| it.line).collect();
        assert_eq!(lines, [1, 3, 4, 6]);
    }

    #[test]
    fn escapes_are_read_and_a_broken_one_names_its_line() {
        assert_eq!(pairs(r"a=\t\q\u00e9\ud83d\ude00"), ["a|\tqé😀"]);
        for broken in [&b"\na=C:\\users"[..], b"\na=\\ud83d"] {
            assert_eq!(parse(broken), Err(SyntaxError::Escape { line: 2 }));
        }
    }

    #[test]
    fn latin_1_passes_in_a_comment_and_is_refused_by_its_line_in_a_property() {
        assert_eq!(pairs(b"# Gr\xf6\xdfe\na=1"), ["a|1"]);
        for file in [&b"a=1\nb=hunter\xe9"[..], b"a=1,\\\n  hunter\xe9"] {
            let error = parse(file).unwrap_err().to_string();
            assert!(error.starts_with("line 2 is not valid UTF-8"), "{error}");
            assert!(!error.contains("hunter"));
        }
    }

    #[test]
    fn every_usual_encoding_reads_the_same() {
        let marked = || "\u{feff}a=é\r\n".encode_utf16();
        for bytes in [
            Vec::from("a=é"),
            "\u{feff}a=é".into(),
            marked().flat_map(u16::to_le_bytes).collect(),
            marked().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(pairs(bytes), ["a|é"]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_is_escaped_reads_back(key in ".+", value in ".*") {
            let escape = |text: &str| -> String {
                text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect()
            };
            let line = format!("{} = \\\n {}", escape(&key), escape(&value));
            prop_assert_eq!(pairs(line), [format!("{key}|{value}")]);
        }

        #[test]
        fn only_a_unicode_escape_can_be_wrong(text in "[a0é=: #\\\\\r\n]{0,40}") {
            prop_assert!(parse(text.as_bytes()).is_ok());
        }
    }
}
