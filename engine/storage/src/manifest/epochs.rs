//! Where each leader epoch begins in a log.

use bytes::{Buf, BufMut, Bytes};
use skidway_records::{LeaderEpoch, Offset};

use crate::decode::{Malformed, decode_list};

/// Epochs and their first offsets, both strictly rising.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub(crate) fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    /// Notes that what follows `offset`, the log's end, is in `epoch`. Gives false if that is the
    /// last epoch already.
    #[inline]
    pub(crate) fn begin(&mut self, epoch: LeaderEpoch, offset: Offset) -> bool {
        if self.last() == Some(epoch) {
            return false;
        }
        self.truncate(offset);
        if self.last() < Some(epoch) {
            self.0.push((epoch, offset));
        }
        true
    }

    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.0.partition_point(|&(_, start)| start <= offset);
        Some(self.0[after.checked_sub(1)?].0)
    }

    pub(crate) fn entries(&self) -> &[(LeaderEpoch, Offset)] {
        &self.0
    }

    /// The latest epoch up to `epoch`, and where it ends, as OffsetForLeaderEpoch defines them.
    pub(crate) fn end_of(&self, epoch: LeaderEpoch, end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if self.last() == Some(epoch) {
            return Some((epoch, end));
        }
        let after = self.0.partition_point(|&(known, _)| known <= epoch);
        let &(_, next_start) = self.0.get(after)?;
        let found = after.checked_sub(1).map_or(epoch, |index| self.0[index].0);
        Some((found, next_start))
    }

    /// Forgets the epochs that begin at `end` or later. Says whether there were any.
    pub(crate) fn truncate(&mut self, end: Offset) -> bool {
        let before = self.0.len();
        self.0.truncate(self.0.partition_point(|&(_, start)| start < end));
        self.0.len() < before
    }

    /// Forgets the epochs that end at `start` or earlier.
    pub(crate) fn trim(&mut self, start: Offset) {
        let after = self.0.partition_point(|&(_, first)| first <= start);
        self.0.drain(..after.saturating_sub(1));
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.0.len() as u32);
        for (epoch, start) in &self.0 {
            out.put_i32_le(epoch.0);
            out.put_i64_le(start.0);
        }
    }

    pub(super) fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let entry = |bytes: &mut Bytes| {
            Ok((LeaderEpoch(bytes.try_get_i32_le()?), Offset(bytes.try_get_i64_le()?)))
        };
        decode_list(bytes, entry).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(entries: &[(i32, i64)]) -> Epochs {
        let mut epochs = Epochs::default();
        for &(epoch, offset) in entries {
            epochs.begin(LeaderEpoch(epoch), Offset(offset));
        }
        epochs
    }

    #[test]
    fn an_epoch_ends_where_the_next_known_one_begins() {
        let epochs = history(&[(2, 10), (4, 20), (5, 30)]);
        let end_of = |epoch| {
            epochs.end_of(LeaderEpoch(epoch), Offset(35)).map(|(epoch, end)| (epoch.0, end.0))
        };
        let answers = [1, 2, 3, 4, 5, 6].map(end_of);
        let expected = [(1, 10), (2, 20), (2, 20), (4, 30), (5, 35)].map(Some);
        assert_eq!((&answers[..5], answers[5]), (&expected[..], None));
    }

    #[test]
    fn an_epoch_without_records_is_replaced_by_the_next_one() {
        assert_eq!(history(&[(1, 0), (3, 9), (4, 9)]), history(&[(1, 0), (4, 9)]));
        assert_eq!(history(&[(1, 0), (3, 9), (2, 9)]), history(&[(1, 0), (2, 9)]));
        assert_eq!(history(&[(1, 0), (3, 9), (1, 9)]), history(&[(1, 0)]));
    }

    #[test]
    fn trimming_keeps_the_epoch_of_the_first_offset() {
        let mut epochs = history(&[(1, 0), (2, 10), (3, 20)]);
        epochs.trim(Offset(15));
        assert_eq!(epochs, history(&[(2, 10), (3, 20)]));
    }
}
