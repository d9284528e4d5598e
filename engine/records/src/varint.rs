//! The zigzag varints inside records.

/// Takes a varint of at most 32 bits off the front of `input`.
#[inline(always)]
pub(crate) fn take_i32(input: &mut &[u8]) -> Option<i32> {
    let zigzag = u32::try_from(take_unsigned::<5>(input)?).ok()?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

/// Takes a varint of at most 64 bits off the front of `input`.
#[inline(always)]
pub(crate) fn take_i64(input: &mut &[u8]) -> Option<i64> {
    let zigzag = take_unsigned::<10>(input)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
fn take_unsigned<const MAX_BYTES: usize>(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for index in 0..MAX_BYTES {
        let (&byte, rest) = input.split_first()?;
        *input = rest;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[inline]
pub(crate) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// How many bytes [`put`] writes.
#[inline]
pub(crate) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
