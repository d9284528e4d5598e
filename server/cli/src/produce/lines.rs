//! Cutting a file into lines, however it was saved.
//!
//! A line is bytes, and need not be text. Line ends of any system, byte-order marks and blank
//! lines are no part of the data, and UTF-16 becomes UTF-8.

use std::collections::VecDeque;
use std::io::{self, BufRead, Cursor, Read};

const MARK: &[u8] = "\u{feff}".as_bytes();

/// How DOS ended a file.
const END_OF_FILE: &[u8] = b"\x1a";

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
    #[error("it is over {0} bytes long")]
    TooLong(usize),
    #[error("the input starts as UTF-16, but this is not")]
    NotUtf16,
}

/// Turns two bytes of UTF-16 into their number.
type ByteOrder = fn([u8; 2]) -> u16;

pub(super) struct Lines<R> {
    /// What was read to learn the encoding, and then the rest.
    input: io::Chain<Cursor<Vec<u8>>, R>,
    /// Whether only a line feed means anything.
    is_verbatim: bool,
    limit: usize,
    utf16: Option<ByteOrder>,
    /// Lines that were read together.
    ready: VecDeque<Vec<u8>>,
    number: u64,
    /// A terminal would take another read as a reason to wait for more.
    has_ended: bool,
}

impl<R: BufRead> Lines<R> {
    /// Waits for the first line.
    pub(super) fn new(mut input: R, is_verbatim: bool, limit: usize) -> io::Result<Self> {
        let mut start = read_bytes(&mut input, limit)?;
        let utf16 = match is_verbatim {
            true => None,
            false => detect_utf16(&mut start, &mut input)?,
        };
        Ok(Self {
            has_ended: start.is_empty(),
            input: Cursor::new(start).chain(input),
            is_verbatim,
            limit,
            utf16,
            ready: VecDeque::new(),
            number: 0,
        })
    }

    /// Of the line, or the fault, that came last. Blank lines count.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn next(&mut self) -> Result<Option<Vec<u8>>, Fault> {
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

    fn read(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        if let Some(line) = self.ready.pop_front() {
            return Ok(Some(line));
        }
        let is_first = self.number == 1 && !self.is_verbatim;
        if self.has_ended {
            return Ok(None);
        }
        let mut line = match self.utf16 {
            Some(order) => self.read_utf16(order)?,
            None => read_bytes(&mut self.input, self.limit)?,
        };
        if line.is_empty() {
            return Ok(None);
        }
        self.has_ended = line.pop_if(|byte| *byte == b'\n').is_none();
        if line.len() > self.limit {
            return Err(Fault::TooLong(self.limit));
        }
        // Text without any line feed is from an old Mac, whose lines end in carriage returns.
        if is_first && self.has_ended && str::from_utf8(&line).is_ok() {
            self.ready = line.split(|&byte| byte == b'\r').map(Vec::from).collect();
            return Ok(self.ready.pop_front());
        }
        Ok(Some(line))
    }

    fn read_utf16(&mut self, order: ByteOrder) -> Result<Vec<u8>, Fault> {
        let mut units = Vec::new();
        while units.last() != Some(&0x0a)
            && units.len() < self.limit + 2
            && !self.input.fill_buf()?.is_empty()
        {
            let mut unit = [0; 2];
            self.input
                .read_exact(&mut unit)
                .map_err(|error| match error.kind() {
                    io::ErrorKind::UnexpectedEof => Fault::NotUtf16,
                    _ => error.into(),
                })?;
            units.push(order(unit));
        }
        String::from_utf16(&units)
            .map(Vec::from)
            .or(Err(Fault::NotUtf16))
    }
}

/// Up to and with a line feed, or a little past the limit.
fn read_bytes(input: &mut impl BufRead, limit: usize) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(limit as u64 + 2).read_until(b'\n', &mut line)?;
    Ok(line)
}

/// Whether an input whose first line is `start` is UTF-16. It may add one byte to that.
///
/// A binary value may start like a byte-order mark, so what follows must look like text too.
fn detect_utf16(start: &mut Vec<u8>, rest: &mut impl Read) -> io::Result<Option<ByteOrder>> {
    let order: ByteOrder = match start[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return Ok(None),
    };
    rest.take(start.len() as u64 % 2).read_to_end(start)?;
    let (units, odd) = start[2..].as_chunks();
    let mut units = units.iter().map(|&unit| order(unit));
    let is_text = odd.is_empty()
        && units
            .clone()
            .all(|unit| matches!(unit, 0x09 | 0x0a | 0x0d | 0x20..))
        && (units.len() == 0 || units.any(|unit| unit < 0x80));
    Ok(is_text.then_some(order))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(input: &[u8], is_verbatim: bool) -> Result<Vec<(u64, Vec<u8>)>, String> {
        // One byte at a time, as a slow pipe may give them.
        let input = io::BufReader::with_capacity(1, input);
        let (mut lines, mut found) = (Lines::new(input, is_verbatim, 200).unwrap(), Vec::new());
        while let Some(line) = lines
            .next()
            .map_err(|it| format!("{}: {it}", lines.number()))?
        {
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
        assert_eq!(
            read(&long, false),
            Err("2: it is over 200 bytes long".into())
        );
        assert!(
            read(b"\xff\xfea\0\n\0b", false)
                .unwrap_err()
                .starts_with("2: ")
        );
    }

    #[test]
    fn binary_that_starts_like_utf16_stays_binary() {
        for value in [
            &b"\xff\xfe"[..],
            b"\xff\xfe\x00binary",
            b"\xff\xfe\x01\x00\x02",
            b"\xfe\xff\x80",
        ] {
            assert_eq!(
                values(&[value, b"\nnext\n"].concat(), false),
                [value, b"next"]
            );
        }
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
