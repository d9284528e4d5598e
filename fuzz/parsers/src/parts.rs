//! An input of several messages. Unlike a length, a separator stays valid when bytes are inserted.

const SEPARATOR: [u8; 4] = *b"\xf5~|\xfa";

pub(crate) fn join<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Vec<u8> {
    let parts = Vec::from_iter(parts.into_iter().map(|part| part.as_ref().to_vec()));
    parts.join(&SEPARATOR[..])
}

pub(crate) fn split(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.array_windows().position(|it| *it == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}
