//! Reading a file of settings, certificates or secrets.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

const MAX_SIZE: u64 = 1 << 20;

/// Blocks to read a whole file, which may be a pipe. One over 1 MiB fails with
/// [`ErrorKind::FileTooLarge`], so that a wrong path cannot fill the memory.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    match file.take(MAX_SIZE + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_SIZE => Ok(bytes),
        _ => Err(io::Error::new(ErrorKind::FileTooLarge, "it is over 1 MiB")),
    }
}
