//! Taking a DER sequence apart, and putting one together.

use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Encode, Tag, TagNumber};

/// The encoded elements of an encoded sequence.
pub(crate) fn elements(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    let found = Vec::<AnyRef>::from_der(sequence).ok()?;
    found.iter().map(|it| it.to_der().ok()).collect()
}

/// What is inside an encoded value.
pub(crate) fn contents(value: &[u8]) -> Option<&[u8]> {
    Some(AnyRef::from_der(value).ok()?.value())
}

pub(crate) fn encode(tag: Tag, contents: &[u8]) -> Option<Vec<u8>> {
    AnyRef::new(tag, contents).ok()?.to_der().ok()
}

pub(crate) fn sequence(elements: &[Vec<u8>]) -> Option<Vec<u8>> {
    encode(Tag::Sequence, &elements.concat())
}

/// The tag `[number]`, around another value if it is `constructed`.
pub(crate) fn context(number: u32, constructed: bool) -> Tag {
    TagNumber(number).context_specific(constructed)
}
