//! Reading callgrind's profiles.

use std::path::Path;
use std::{fs, mem};

use anyhow::{Context, Result, ensure};
use skidway_benches::ROUND;

use crate::counts::{Count, Counts};

/// The count of one operation of each workload, from the first part of its profile.
pub(crate) fn read_all(directory: &Path) -> Result<Counts> {
    let mut counts = Counts::new();
    for entry in fs::read_dir(directory).with_context(|| format!("cannot list {directory:?}"))? {
        let entry = entry?;
        let id = entry.file_name().to_string_lossy().into_owned();
        let path = entry.path().join(format!("callgrind.{id}.t1.p1.out"));
        let read = || parse(&fs::read_to_string(&path)?);
        let round = read().with_context(|| format!("cannot read {path:?}"))?;
        let count = Count {
            own: round.own.div_ceil(ROUND),
            copying: round.copying.div_ceil(ROUND),
            allocations: round.allocations.div_ceil(ROUND),
        };
        counts.insert(id.trim_start_matches("round.").into(), count);
    }
    ensure!(!counts.is_empty(), "{directory:?} holds no profile");
    Ok(counts)
}

/// Sums a profile whose names and positions are not compressed, and whose first event is `Ir`.
fn parse(profile: &str) -> Result<Count> {
    let (mut count, mut library, mut allocator, mut total) = (Count::default(), 0, 0, None);
    let (mut in_library, mut calls_library, mut callee) = (false, false, "");
    let mut lines = profile.lines();
    while let Some(line) = lines.next() {
        match line.split_once('=') {
            Some(("ob", object)) => in_library = is_library(object),
            Some(("cob", object)) => calls_library = is_library(object),
            Some(("cfn", function)) => callee = function,
            Some(("calls", calls)) => {
                // The next line has the cost of these calls, with all that they called in turn.
                let cost = field(lines.next().unwrap_or_default(), 1)?;
                if !mem::take(&mut calls_library) || in_library {
                    continue;
                }
                if callee.contains("alloc") || callee.contains("memalign") {
                    count.allocations += field(calls, 0)?;
                    allocator += cost;
                } else if callee.contains("free") {
                    allocator += cost;
                }
            }
            _ if line.starts_with("totals:") => total = Some(field(line, 1)?),
            _ if line.starts_with(|it: char| it.is_ascii_digit()) => {
                if in_library {
                    library += field(line, 1)?;
                } else {
                    count.own += field(line, 1)?;
                }
            }
            _ => {}
        }
    }
    ensure!(count.own > 0, "nothing was counted");
    ensure!(
        total == Some(count.own + library) && allocator <= library,
        "its lines don't add up to its total"
    );
    count.copying = library - allocator;
    Ok(count)
}

fn is_library(object: &str) -> bool {
    object.rsplit('/').next().is_some_and(|name| name.contains(".so"))
}

/// A cost of 0 may be left out.
fn field(line: &str, index: usize) -> Result<u64> {
    Ok(line.split_whitespace().nth(index).unwrap_or("0").parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: &str = "events: Ir\nsummary: 152\n\n\
        ob=/home/a.sousa/instructions\nfn=round\n12 30\n\
        cob=/lib/libc.so.6\ncfn=memcpy\ncalls=2 0\n13 7\n14 10\n\
        cfn=reallocate_topics\ncalls=1 0\n15 105\n\
        fn=reallocate_topics\n20 5\ncob=/lib/libc.so.6\ncfn=realloc\ncalls=3 0\n21 100\n\n\
        ob=/lib/libc.so.6\nfn=realloc\n0 60\ncfn=memcpy\ncalls=1 0\n0 40\n\
        fn=memcpy\n0 47\n\ntotals: 152\n";

    #[test]
    fn the_allocator_counts_by_its_calls_alone_even_when_it_copies() {
        let count = Count { own: 45, copying: 7, allocations: 3 };
        assert_eq!(parse(PROFILE).unwrap(), count);
    }

    #[test]
    fn a_profile_that_is_empty_or_misread_passes_for_no_count() {
        assert!(parse("events: Ir\ntotals: 0\n").is_err());
        assert!(parse(&PROFILE.replace("14 10", "+1 10")).is_err());
    }
}
