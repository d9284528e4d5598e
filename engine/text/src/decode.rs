//! From the bytes of a file to its text.

use std::borrow::Cow;

use encoding_rs::UTF_8;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A line has bytes that are not text. The error never quotes them: they may be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not valid UTF-8 or UTF-16; save the file as UTF-8")]
pub struct EncodingError {
    /// Its number, from 1.
    pub line: usize,
}

/// A file in UTF-8, or in UTF-16 with a byte-order mark.
///
/// Invalid bytes are an error only where they are used, so they are allowed in a comment.
pub struct TextFile<'a> {
    /// With U+FFFD in place of invalid bytes.
    text: Cow<'a, str>,
    has_errors: bool,
}

/// One line of a [`TextFile`], without its line end.
#[derive(Clone, Copy)]
pub struct TextLine<'a> {
    /// From 1, as an editor shows it.
    pub number: usize,
    /// With U+FFFD in place of invalid bytes. Use [`TextLine::checked`] to take a value from it.
    pub lossy: &'a str,
    is_valid: bool,
}

impl<'a> TextFile<'a> {
    /// Decodes a whole file.
    pub fn decode(bytes: &'a [u8]) -> Self {
        let (text, _, has_errors) = UTF_8.decode(bytes);
        Self { text, has_errors }
    }

    /// All of its text, if every line is valid.
    pub fn checked(&self) -> Result<&str, EncodingError> {
        self.lines().try_for_each(|line| line.checked().map(drop))?;
        Ok(self.text.trim_start_matches(BYTE_ORDER_MARK))
    }

    /// Its lines, which may end in LF, CRLF or CR.
    pub fn lines(&self) -> impl Iterator<Item = TextLine<'_>> {
        let lines = self.text.split('\n');
        let lines = lines.flat_map(|it| it.strip_suffix('\r').unwrap_or(it).split('\r'));
        (1..).zip(lines).map(|(number, line)| TextLine {
            number,
            // Files that were joined may have a mark on any line.
            lossy: line.trim_start_matches(BYTE_ORDER_MARK),
            is_valid: !(self.has_errors && line.contains(char::REPLACEMENT_CHARACTER)),
        })
    }
}

impl<'a> TextLine<'a> {
    /// Its text, if it had no invalid bytes.
    pub fn checked(self) -> Result<&'a str, EncodingError> {
        self.is_valid.then_some(self.lossy).ok_or(EncodingError { line: self.number })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_bytes_are_named_by_their_line_and_never_replaced() {
        for (bytes, line) in [
            (&b"a\r\nb\r\xe9\n"[..], 3),
            // Half of a surrogate pair, and half of a code unit.
            (b"\xff\xfea\0\n\0\x00\xd8b\0", 2),
            (b"\xfe\xff\0a\0", 1),
        ] {
            let file = TextFile::decode(bytes);
            assert_eq!(file.checked(), Err(EncodingError { line }));
        }
    }

    #[test]
    fn a_replacement_character_that_the_file_really_has_is_text() {
        let file = TextFile::decode("a\u{fffd}".as_bytes());
        assert_eq!(file.checked(), Ok("a\u{fffd}"));
    }
}
