//! What a certificate says: its dates, and its subject as Java spells it, so that ACLs written for
//! Kafka keep their meaning.

use std::fmt::Write;

use encoding_rs::UTF_16BE;
use x509_parser::asn1_rs::{Any, Class, Tag, ToDer};
use x509_parser::certificate::{X509Certificate, X509CertificateParser};
use x509_parser::nom::Parser;
use x509_parser::time::ASN1Time;
use x509_parser::x509::{AttributeTypeAndValue, RelativeDistinguishedName};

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
    let certificate = parse(certificate)?;
    let parts: Option<Vec<_>> = certificate.subject().iter().map(relative_name).collect();
    Some(Vec::from_iter(parts?.into_iter().rev()).join(","))
}

/// The dates of a certificate in DER.
pub fn validity_of(certificate: &[u8]) -> Option<Validity> {
    let dates = parse(certificate)?.validity().clone();
    // Some tools write a year before 1970 for "always".
    let seconds = |time: ASN1Time| time.timestamp().max(0) as u64;
    Some(Validity { not_before: seconds(dates.not_before), not_after: seconds(dates.not_after) })
}

fn parse(certificate: &[u8]) -> Option<X509Certificate<'_>> {
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
    Some(parser.parse(certificate).ok()?.1)
}

fn relative_name(set: &RelativeDistinguishedName) -> Option<String> {
    let attributes: Option<Vec<_>> = set.iter().map(attribute).collect();
    Some(attributes?.join("+"))
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let (kind, value) = (attribute.attr_type().to_id_string(), attribute.attr_value());
    let keyword = KEYWORDS.iter().find(|it| it.0 == kind).map(|it| it.1);
    if let Some((keyword, text)) = keyword.zip(text(value)) {
        return Some(format!("{keyword}={}", escape(&text)));
    }
    let mut hex = format!("{}=#", keyword.unwrap_or(&kind));
    for byte in value.to_der_vec().ok()? {
        write!(hex, "{byte:02x}").ok()?;
    }
    Some(hex)
}

fn text(value: &Any) -> Option<String> {
    match value.tag() {
        _ if value.class() != Class::Universal => None,
        Tag::BmpString => UTF_16BE
            .decode_without_bom_handling_and_without_replacement(value.data)
            .map(String::from),
        Tag::Utf8String
        | Tag::PrintableString
        | Tag::TeletexString
        | Tag::Ia5String
        | Tag::GeneralString => str::from_utf8(value.data).ok().map(String::from),
        _ => None,
    }
}

/// Escapes as in RFC 2253, so that one value cannot be read as several attributes.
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
