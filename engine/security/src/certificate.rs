//! What a certificate says: its dates, and its subject as Java spells it, so that ACLs written for
//! Kafka keep their meaning.

use std::fmt::Write;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::{Any, AnyRef};
use x509_cert::der::{Decode, Encode, Reader, SliceReader, Tag, Tagged};
use x509_cert::time::Time;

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

/// When a certificate is valid, in seconds of Unix time. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    /// Its first second.
    pub not_before: u64,
    /// Its last second.
    pub not_after: u64,
}

/// The subject of a certificate in DER, in the form of RFC 2253: `CN=alice,O=Shop`.
pub fn subject_of(certificate: &[u8]) -> Option<String> {
    let [.., subject] = leading_fields(certificate)?;
    let parts: Vec<AnyRef> = subject.decode_as().ok()?;
    let parts: Option<Vec<_>> = parts.into_iter().rev().map(relative_name).collect();
    Some(parts?.join(","))
}

/// The dates of a certificate in DER.
pub fn validity_of(certificate: &[u8]) -> Option<Validity> {
    let [.., validity, _] = leading_fields(certificate)?;
    let [not_before, not_after] = validity.decode_as::<Vec<AnyRef>>().ok()?[..] else {
        return None;
    };
    let seconds = |time: AnyRef| {
        let time = Time::from_der(&time.to_der().ok()?).ok()?;
        Some(time.to_unix_duration().as_secs())
    };
    Some(Validity {
        // Some tools write a year before 1970 for "always", which `Time` can't hold.
        not_before: seconds(not_before).unwrap_or(0),
        not_after: seconds(not_after)?,
    })
}

/// The serial number, the algorithm, the issuer, the validity and the subject. The whole is not read
/// as an `x509_cert::Certificate`, which refuses serial numbers and extensions that TLS accepts.
fn leading_fields(certificate: &[u8]) -> Option<[AnyRef<'_>; 5]> {
    let signed = *Vec::<AnyRef>::from_der(certificate).ok()?.first()?;
    let fields: Vec<AnyRef> = signed.decode_as().ok()?;
    let has_version = fields.first()?.tag().is_context_specific();
    fields[usize::from(has_version)..].first_chunk().copied()
}

/// Java keeps the attributes in their order, while decoding them as a set would sort them.
fn relative_name(set: AnyRef) -> Option<String> {
    let (mut reader, mut attributes) = (SliceReader::new(set.value()).ok()?, Vec::new());
    while !reader.is_finished() {
        attributes.push(attribute(&reader.decode().ok()?)?);
    }
    Some(attributes.join("+"))
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> Option<String> {
    let kind = oid.to_string();
    let keyword = KEYWORDS.iter().find(|it| it.0 == kind).map(|it| it.1);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return Some(format!("{keyword}={}", escape(&text)));
    }
    let mut hex = format!("{}=#", keyword.unwrap_or(&kind));
    for byte in value.to_der().ok()? {
        write!(hex, "{byte:02x}").ok()?;
    }
    Some(hex)
}

fn text(value: &Any) -> Option<String> {
    match value.tag() {
        Tag::BmpString => {
            let (units, []) = value.value().as_chunks() else {
                return None;
            };
            let units = Vec::from_iter(units.iter().copied().map(u16::from_be_bytes));
            String::from_utf16(&units).ok()
        }
        Tag::Utf8String
        | Tag::PrintableString
        | Tag::TeletexString
        | Tag::Ia5String
        | Tag::GeneralString => str::from_utf8(value.value()).ok().map(String::from),
        _ => None,
    }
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
