//! The name in a certificate, spelled as Java does, so that ACLs written for Kafka keep their meaning.

use std::fmt::Write;

const VERSION: u8 = 0xa0;
const OBJECT_ID: u8 = 0x06;
const BMP_STRING: u8 = 0x1e;
/// UTF8String, PrintableString, TeletexString, IA5String and GeneralString.
const BYTE_STRINGS: [u8; 5] = [0x0c, 0x13, 0x14, 0x16, 0x1b];

/// The attributes that RFC 2253 has a keyword for.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// The subject of a certificate in DER, in the form of RFC 2253: `CN=alice,O=Shop`.
pub fn subject_of(mut certificate: &[u8]) -> Option<String> {
    let mut signed = Element::take(&mut certificate)?.contents;
    let fields = Element::take(&mut signed)?.children()?;
    // The serial number, the algorithm, the issuer and the validity come first.
    let subject = fields.iter().filter(|it| it.tag != VERSION).nth(4)?;
    let part = |part: &Element| {
        let attributes: Option<Vec<_>> = part.children()?.iter().map(attribute).collect();
        Some(attributes?.join("+"))
    };
    let parts: Option<Vec<_>> = subject.children()?.iter().rev().map(part).collect();
    Some(parts?.join(","))
}

/// One value in DER.
struct Element<'a> {
    tag: u8,
    contents: &'a [u8],
    whole: &'a [u8],
}

impl<'a> Element<'a> {
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (&[tag, first], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match first {
            ..=0x7f => (first.into(), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked((first & 0x7f).into())?;
                let length = (digits.iter()).fold(0, |sum, &digit| sum << 8 | usize::from(digit));
                (length, rest)
            }
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length)?;
        let whole = &bytes[..bytes.len() - rest.len()];
        *bytes = rest;
        Some(Self {
            tag,
            contents,
            whole,
        })
    }

    fn children(&self) -> Option<Vec<Self>> {
        let (mut rest, mut children) = (self.contents, Vec::new());
        while !rest.is_empty() {
            children.push(Self::take(&mut rest)?);
        }
        Some(children)
    }

    fn text(&self) -> Option<String> {
        if self.tag == BMP_STRING {
            let (units, []) = self.contents.as_chunks() else {
                return None;
            };
            let units = Vec::from_iter(units.iter().copied().map(u16::from_be_bytes));
            return String::from_utf16(&units).ok();
        }
        let text = str::from_utf8(self.contents).ok()?;
        BYTE_STRINGS.contains(&self.tag).then(|| text.into())
    }
}

fn attribute(pair: &Element) -> Option<String> {
    let [kind @ Element { tag: OBJECT_ID, .. }, value] = &pair.children()?[..] else {
        return None;
    };
    let kind = dotted(kind.contents)?;
    let keyword = KEYWORDS.iter().find(|it| it.0 == kind).map(|it| it.1);
    if let Some((keyword, text)) = keyword.zip(value.text()) {
        return Some(format!("{keyword}={}", escape(&text)));
    }
    let mut hex = format!("{}=#", keyword.unwrap_or(&kind));
    for byte in value.whole {
        write!(hex, "{byte:02x}").ok()?;
    }
    Some(hex)
}

fn dotted(id: &[u8]) -> Option<String> {
    let mut numbers = id.split_inclusive(|&byte| byte < 0x80).map(|digits| {
        let next = |sum: u128, digit: &u8| Some(sum.checked_mul(128)? | u128::from(digit & 0x7f));
        digits.iter().try_fold(0, next)
    });
    // The first number holds two.
    let both = numbers.next()??;
    let first = (both / 40).min(2);
    let mut text = format!("{first}.{}", both - 40 * first);
    for number in numbers {
        write!(text, ".{}", number?).ok()?;
    }
    Some(text)
}

/// Keeps a value from passing for several.
fn escape(value: &str) -> String {
    let blank = [' ', '\r'];
    let start = value.len() - value.trim_start_matches(blank).len();
    let inner = start..value.trim_end_matches(blank).len();
    let mut escaped = String::new();
    for (at, c) in value.char_indices() {
        if c == '\0' {
            escaped.push_str("\\00");
            continue;
        }
        if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
