//! The syntax of Java's `.properties` files.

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
#[error("line {line}: \\u must be followed by four hex digits; write a backslash as \\\\")]
pub struct SyntaxError {
    line: usize,
}

/// The properties in a file, in order.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, SyntaxError> {
    let text = decode(bytes).replace("\r\n", "\n");
    let lines = text.split(['\r', '\n']);
    // Files that were joined may have a byte-order mark on any line.
    let lines = lines.map(|line| {
        line.trim_start_matches('\u{feff}')
            .trim_start_matches(BLANK)
    });
    let mut lines = (1..).zip(lines);
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut last) = (first.to_owned(), first);
        while continues(last) {
            whole.pop();
            last = lines.next().map_or("", |(_, next)| next);
            whole.push_str(last);
        }
        if !whole.is_empty() {
            let (key, value) = split(&whole);
            let (key, value) = unescape(key)
                .zip(unescape(value))
                .ok_or(SyntaxError { line })?;
            properties.push(Property { line, key, value });
        }
    }
    Ok(properties)
}

/// UTF-16 if it is marked so, as Windows tools write it; else UTF-8 if it is that; else Latin-1,
/// as Kafka reads it.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map_or_else(
            |_| bytes.iter().copied().map(char::from).collect(),
            String::from,
        ),
    }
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
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn pairs(bytes: impl AsRef<[u8]>) -> Vec<String> {
        let pair = |property: Property| format!("{}|{}", property.key, property.value);
        parse(bytes.as_ref())
            .unwrap()
            .into_iter()
            .map(pair)
            .collect()
    }

    #[test]
    fn a_key_ends_at_an_equals_sign_a_colon_or_a_blank() {
        let text = "a=1\n  b : 2\nc\t3\nd\ne==5 \nf\\=\\ g=h:6";
        assert_eq!(
            pairs(text),
            ["a|1", "b|2", "c|3", "d|", "e|=5 ", "f= g|h:6"]
        );
    }

    #[test]
    fn a_comment_takes_a_whole_line_and_never_continues() {
        assert_eq!(pairs("# a\\\nb=1 # c\n ! d\n\n"), ["b|1 # c"]);
    }

    #[test]
    fn an_odd_backslash_continues_the_line() {
        let text = "a=1,\\\r\n   #2\r\nb=\\\\\rc=3\\\n\nd=4\\";
        assert_eq!(pairs(text), ["a|1,#2", "b|\\", "c|3", "d|4"]);
        let lines: Vec<_> = (parse(text.as_bytes()).unwrap().iter().map(|it| it.line)).collect();
        assert_eq!(lines, [1, 3, 4, 6]);
    }

    #[test]
    fn escapes_are_read_and_a_broken_one_names_its_line() {
        assert_eq!(pairs(r"a=\t\q\u00e9\ud83d\ude00"), ["a|\tqé😀"]);
        assert_eq!(parse(b"\na=C:\\users"), Err(SyntaxError { line: 2 }));
    }

    #[test]
    fn every_usual_encoding_reads_the_same() {
        let marked = || "\u{feff}a=é\r\n".encode_utf16();
        for bytes in [
            "a=é".into(),
            "\u{feff}a=é".into(),
            b"a=\xe9".to_vec(),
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
