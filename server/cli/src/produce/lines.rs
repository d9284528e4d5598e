//! Cutting a file into lines, however it was saved.
//!
//! A line is bytes, and need not be text. Line ends of any system, byte-order marks and blank
//! lines are no part of the data, and UTF-16 with a mark becomes UTF-8.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MARK: &[u8] = "\u{feff}".as_bytes();

/// How DOS ended a file.
const END_OF_FILE: &[u8] = b"\x1a";

#[derive(Debug, thiserror::Error)]
pub(super) enum LineError {
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("it is over {0} bytes long")]
    TooLong(usize),
    #[error(
        "the input starts with the byte-order mark of UTF-16, but this line is not valid UTF-16"
    )]
    NotUtf16,
}

pub(super) struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    /// Whether only a line feed means anything.
    is_verbatim: bool,
    limit: usize,
    is_utf16: bool,
    /// Lines that were read together.
    ready: VecDeque<Vec<u8>>,
    number: u64,
    /// After the end, nothing more may be read: a terminal would wait for more input.
    has_ended: bool,
}

impl<'a> Lines<'a> {
    /// Waits for the first line.
    pub(super) fn new(
        mut input: impl BufRead + 'a,
        is_verbatim: bool,
        limit: usize,
    ) -> io::Result<Self> {
        // The decoder could find the mark by itself, but it would wait for three bytes, and a first
        // line that is typed may have two.
        let start = read_bytes(&mut input, limit)?;
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let utf16 = marked.filter(|&it| it != UTF_8 && !is_verbatim);
        let has_ended = start.is_empty();
        let mut input: Box<dyn BufRead> = Box::new(Cursor::new(start).chain(input));
        if utf16.is_some() {
            let decoded = DecodeReaderBytesBuilder::new().encoding(utf16).build(input);
            input = Box::new(BufReader::new(decoded));
        }
        Ok(Self {
            input,
            is_verbatim,
            limit,
            is_utf16: utf16.is_some(),
            has_ended,
            ready: VecDeque::new(),
            number: 0,
        })
    }

    /// The number of the latest line or error. Blank lines count.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn next(&mut self) -> Result<Option<Vec<u8>>, LineError> {
        loop {
            self.number += 1;
            let Some(mut line) = self.read()? else {
                return Ok(None);
            };
            if self.is_verbatim {
                return Ok(Some(line));
            }
            while line.pop_if(|byte| *byte == b'\r').is_some() {}
            // Files that were joined have marks further down too.
            while line.starts_with(MARK) {
                line.drain(..MARK.len());
            }
            if line != END_OF_FILE && !line.iter().all(|byte| b" \t".contains(byte)) {
                return Ok(Some(line));
            }
        }
    }

    fn read(&mut self) -> Result<Option<Vec<u8>>, LineError> {
        if let Some(line) = self.ready.pop_front() {
            return Ok(Some(line));
        }
        let is_first = self.number == 1 && !self.is_verbatim;
        if self.has_ended {
            return Ok(None);
        }
        let mut line = read_bytes(&mut self.input, self.limit)?;
        if line.is_empty() {
            return Ok(None);
        }
        self.has_ended = line.pop_if(|byte| *byte == b'\n').is_none();
        if line.len() > self.limit {
            return Err(LineError::TooLong(self.limit));
        }
        // The decoder reports invalid input only by putting this character in its place.
        if self.is_utf16 && String::from_utf8_lossy(&line).contains(char::REPLACEMENT_CHARACTER) {
            return Err(LineError::NotUtf16);
        }
        // Text without any line feed is from an old Mac, whose lines end in carriage returns.
        if is_first && self.has_ended && str::from_utf8(&line).is_ok() {
            self.ready = line.split(|&byte| byte == b'\r').map(Vec::from).collect();
            return Ok(self.ready.pop_front());
        }
        Ok(Some(line))
    }
}

/// Up to and with a line feed, or a little past the limit.
fn read_bytes(input: &mut impl BufRead, limit: usize) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(limit as u64 + 2).read_until(b'\n', &mut line)?;
    Ok(line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(input: &[u8], is_verbatim: bool) -> Result<Vec<(u64, Vec<u8>)>, String> {
        // One byte at a time, as a slow pipe may give them.
        let input = BufReader::with_capacity(1, input);
        let (mut lines, mut found) = (Lines::new(input, is_verbatim, 200).unwrap(), Vec::new());
        while let Some(line) = lines.next().map_err(|it| format!("{}: {it}", lines.number()))? {
            found.push((lines.number(), line));
        }
        Ok(found)
    }

    fn values(input: &[u8], is_verbatim: bool) -> Vec<Vec<u8>> {
        let lines = read(input, is_verbatim).unwrap();
        lines.into_iter().map(|(_, line)| line).collect()
    }

    #[test]
    fn lines_have_the_numbers_that_an_editor_shows() {
        let expected = vec![(2, b" a ".to_vec()), (5, b"b\rc".to_vec())];
        assert_eq!(read(b"\n a \r\n\r\n \t\nb\rc\n\x1a", false), Ok(expected));
        let long = [&b"a\n"[..], &[b'b'; 201]].concat();
        assert_eq!(read(&long, false), Err("2: it is over 200 bytes long".into()));
        assert!(read(b"\xff\xfea\0\n\0b", false).unwrap_err().starts_with("2: "));
    }

    #[test]
    fn bytes_that_are_not_text_are_sent_as_they_are() {
        let lines = [&b"\xe9\x00\x80"[..], b"\xff\xfe\x00binary", b"\xef\xbf\xbd"];
        assert_eq!(values(&lines.join(&b'\n'), false), lines);
        assert_eq!(values(b"\xef\xbb\xbf\xe9\n", false), [b"\xe9"]);
    }

    #[test]
    fn verbatim_binary_that_starts_like_utf16_stays_binary() {
        for value in
            [&b"\xff\xfe"[..], b"\xff\xfe\x00binary", b"\xff\xfe\x01\x00\x02", b"\xfe\xff\x80"]
        {
            let input = [value, b"\nnext\n"].concat();
            assert_eq!(values(&input, true), [value, b"next"]);
        }
    }

    #[test]
    fn half_of_a_surrogate_pair_is_refused_and_not_replaced() {
        let error = read(b"\xff\xfea\0\n\0\x00\xd8b\0\n\0", false).unwrap_err();
        assert!(error.starts_with("2: ") && error.contains("UTF-16"));
    }

    #[test]
    fn a_short_first_line_is_given_without_a_wait_for_more() {
        let unreadable = std::fs::File::open("/").unwrap();
        let input = BufReader::new(b"a\n".chain(unreadable));
        let mut lines = Lines::new(input, false, 200).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), b"a");
    }

    proptest! {
        #[test]
        fn every_way_to_save_a_text_gives_the_same_lines(
            lines in prop::collection::vec("[a-z][ a-zé上😀]{0,5}", 0..5),
            end in "\n|\r\n|\r|\n\n|\r\n \r\n",
            last_has_end: bool,
            encoding in 0..4,
        ) {
            let text = lines.join(&end) + if last_has_end { &end } else { "" };
            let marked = format!("\u{feff}{text}");
            let file: Vec<u8> = match encoding {
                0 => text.into(),
                1 => marked.into(),
                2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            };
            prop_assert_eq!(values(&file, false), Vec::from_iter(lines.into_iter().map(Vec::from)));
        }

        #[test]
        fn verbatim_lines_are_the_file_itself(mut file in prop::collection::vec(0..16_u8, 0..99)) {
            file.push(b'\n');
            let mut joined = values(&file, true).join(&b'\n');
            joined.push(b'\n');
            prop_assert_eq!(joined, file);
        }
    }
}
