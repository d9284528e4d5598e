//! Text on its way in from people's files, and on its way out to terminals and logs.
//!
//! Read [`TextFile`] first for the way in, and [`Printable`] for the way out.

mod decode;
mod escape;
pub mod properties;

pub use decode::{EncodingError, TextFile, TextLine};
pub use escape::{Printable, PrintableJson, needs_escape};

/// Whether `text` is in single or double quotes, which its author may not have meant as part of it.
pub fn is_quoted(text: &str) -> bool {
    matches!(text.as_bytes(), [b'"', .., b'"'] | [b'\'', .., b'\''])
}
