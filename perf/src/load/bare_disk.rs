//! How long small appends would wait for a broker that took no time itself.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use skidway_test_kit::system::interrupt;

use super::histogram;
use super::pace::Pace;

const BLOCK: usize = 4096;
/// The file is written round and round, as a journal is.
const BLOCKS: usize = 2048;

/// Microseconds from when each of `rate` appends a second is due until a direct write in
/// `directory` has completed it. One block stands for all that are due together.
pub fn bare_disk_latency(
    directory: &Path,
    is_flushed: bool,
    rate: u32,
    length: Duration,
) -> Result<Histogram<u64>> {
    let name = tempfile::NamedTempFile::new_in(directory)?;
    name.as_file().write_all_at(&vec![1; BLOCKS * BLOCK], 0)?;
    name.as_file().sync_all()?;
    let flags = libc::O_DIRECT | if is_flushed { libc::O_DSYNC } else { 0 };
    let file = File::options().write(true).custom_flags(flags).open(&name);
    let file = file.with_context(|| format!("opening a file in {directory:?} for direct I/O"))?;
    let room = [2; 2 * BLOCK];
    let block = &room[room.as_ptr().align_offset(BLOCK)..][..BLOCK];

    let (start, streams) = (Instant::now(), 1);
    let pace = Pace { start, rate, streams };
    let dues = (0..).map(|number| pace.due(pace.slot(number)));
    let mut dues = dues.take_while(|due| *due < start + length).peekable();
    let (mut latency, mut writes) = (histogram(), 0);
    while let Some(next) = dues.peek() {
        interrupt::check()?;
        thread::sleep(next.saturating_duration_since(Instant::now()));
        let began = Instant::now();
        file.write_all_at(block, (writes % BLOCKS * BLOCK) as u64)?;
        writes += 1;
        let done = Instant::now();
        while let Some(due) = dues.next_if(|due| *due <= began) {
            latency.saturating_record((done - due).as_micros() as u64);
        }
    }
    Ok(latency)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_append_is_timed_once_even_if_the_disk_cannot_keep_up() {
        let beside_this_binary = std::env::current_exe().unwrap().with_file_name("");
        let length = Duration::from_millis(20);
        let latency = bare_disk_latency(&beside_this_binary, true, 1_000_000, length).unwrap();
        assert_eq!(latency.len(), 20_000);
    }
}
