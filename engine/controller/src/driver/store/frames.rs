//! A log file is a run of frames. Each is whole blocks, so no flushed block is ever written again.
//!
//! A frame's body is the head's salt, its own position, and then Raft's writes, each after its length.

use bytes::{Buf, BufMut, Bytes};
use skidway_host::BLOCK;
use skidway_host::document::Format;

use super::head::Head;

const FORMAT: Format = Format { magic: *b"SKIDMLOG", version: 1 };

/// What [`Format`] puts before a body.
const HEADER: usize = 24;

pub(super) fn encode(salt: u64, position: u64, writes: &[Bytes]) -> Bytes {
    let mut body = Vec::new();
    body.put_u64_le(salt);
    body.put_u64_le(position);
    for write in writes {
        body.put_u64_le(write.len() as u64);
        body.put_slice(write);
    }
    FORMAT.encode(&body)
}

/// The writes in a log file, up to a torn tail; `None` if any that were flushed are missing.
///
/// Sound frames past the head's mark count too: the head that marked them may be the damaged one.
pub(super) fn decode(head: &Head, contents: &Bytes) -> Option<Vec<Bytes>> {
    let (mut writes, mut position) = (Vec::new(), 0);
    while let Some(document) = FORMAT.decode(contents.slice(position.min(contents.len())..)) {
        let size = (HEADER + document.body.len()).next_multiple_of(BLOCK);
        let mut body = document.body;
        // What lies past the log is left from an earlier one, and may be a client's bytes.
        let stamp = [body.try_get_u64_le().ok(), body.try_get_u64_le().ok()];
        if stamp != [head.salt, position as u64].map(Some) {
            break;
        }
        // A later version comes with a later head, which is refused first.
        if document.version != 1 {
            return None;
        }
        while !body.is_empty() {
            let len = usize::try_from(body.try_get_u64_le().ok()?).ok()?;
            writes.push((len <= body.len()).then(|| body.split_to(len))?);
        }
        position += size;
    }
    (position as u64 >= head.flushed).then_some(writes)
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn stale_bytes_that_look_like_a_short_frame_end_the_log() {
        let head = Head { salt: 7, flushed: BLOCK as u64, ..Head::default() };
        let writes = vec![Bytes::from("write")];
        for size in [0, 8, 15, 16] {
            let file = [encode(7, 0, &writes), FORMAT.encode(&vec![1; size])].concat();
            assert_eq!(decode(&head, &file.into()).as_ref(), Some(&writes));
        }
    }
}
