//! Logging what a check of retention has deleted.

use std::collections::BTreeMap;

use crate::log::Expiry;

/// Up to this many partitions of one check get a line each.
const MAX_LINES: usize = 20;
/// How many partitions a summary names.
const EXAMPLES: usize = 5;

pub(super) fn log_expiries(mut expiries: Vec<Expiry>) {
    // The largest matter most.
    expiries.sort_by_key(|it| std::cmp::Reverse(it.bytes));
    let mut others = BTreeMap::<_, Vec<_>>::new();
    for (rank, expiry) in expiries.iter().enumerate() {
        let Expiry { partition, offsets, bytes, cause } = expiry;
        let (first_offset, last_offset) = (offsets.start.0, offsets.end.0 - 1);
        const MESSAGE: &str = "retention deleted records";
        if rank < MAX_LINES {
            tracing::info!(partition, first_offset, last_offset, bytes, cause, "{MESSAGE}");
        } else {
            tracing::debug!(partition, first_offset, last_offset, bytes, cause, "{MESSAGE}");
            others.entry(cause).or_default().push(expiry);
        }
    }
    for (cause, expiries) in others {
        let examples = Vec::from_iter(expiries.iter().take(EXAMPLES).map(|it| &*it.partition));
        tracing::info!(
            partitions = expiries.len(),
            examples = examples.join(","),
            bytes = expiries.iter().map(|it| it.bytes).sum::<u64>(),
            cause,
            "retention deleted records of more partitions"
        );
    }
}
