//! Reading text files, and escaping untrusted text for terminals and logs.
//!
//! Read [`TextFile`] first for input, and [`Printable`] for output.

mod decode;
mod escape;
pub mod properties;

pub use decode::{EncodingError, TextFile, TextLine};
pub use escape::{Printable, PrintableJson, needs_escape};

/// Whether `text` is in single or double quotes, which its author may not have meant as part of it.
pub fn is_quoted(text: &str) -> bool {
    matches!(text.as_bytes(), [b'"', .., b'"'] | [b'\'', .., b'\''])
}
