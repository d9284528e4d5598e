//! Keeps the highest of any number of items.

use std::cmp::Reverse;

use super::MOST_KEPT;

/// Keeps [`MOST_KEPT`] items. Of those with the same rank, it keeps the first.
pub(super) struct Highest<R, T> {
    items: Vec<(R, T)>,
    /// Enough items have at least this rank.
    floor: Option<R>,
    offered: usize,
}

impl<R: Copy + Ord, T> Highest<R, T> {
    pub(super) fn new() -> Self {
        Self { items: Vec::new(), floor: None, offered: 0 }
    }

    /// How many were offered, whether or not they are kept.
    pub(super) fn offered(&self) -> usize {
        self.offered
    }

    /// Calls `make` only if the item may be kept.
    pub(super) fn offer(&mut self, rank: R, make: impl FnOnce() -> T) {
        self.offered += 1;
        if self.floor.is_none_or(|floor| rank > floor) {
            self.items.push((rank, make()));
        }
        if self.items.len() == 2 * MOST_KEPT {
            self.trim();
            self.floor = self.items.last().map(|&(rank, _)| rank);
        }
    }

    fn trim(&mut self) {
        self.items.sort_by_key(|&(rank, _)| Reverse(rank));
        self.items.truncate(MOST_KEPT);
    }

    /// The highest first.
    pub(super) fn into_vec(mut self) -> Vec<T> {
        self.trim();
        self.items.into_iter().map(|(_, item)| item).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_sorting_everything_would() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, ranks) = (rng.usize(..6 * MOST_KEPT), 1 << rng.u32(..16));
            let mut all = Vec::from_iter((0..count).map(|place| (rng.u32(..ranks), place)));
            let mut highest = Highest::new();
            all.iter().for_each(|&item| highest.offer(item.0, || item));
            all.sort_by_key(|&(rank, _)| Reverse(rank));
            all.truncate(MOST_KEPT);
            assert_eq!((highest.offered(), highest.into_vec()), (count, all), "seed {seed}");
        }
    }
}
