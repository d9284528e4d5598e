//! The transfers that clients began, and what is known of each.

use std::collections::BTreeMap;

use skidway_protocol::StrBytes;
use skidway_records::{Offset, PartitionId};

use crate::check::require;
use crate::{Check, Violation};

/// The topic whose records move money. Nothing is ever removed from it.
pub(crate) const LEDGER: &str = "ledger";
/// The topic that may be compacted, or cut by retention.
pub(crate) const RECEIPTS: &str = "receipts";

/// A transfer's index in [`Bank::transfers`].
pub(crate) type TransferId = usize;

/// How far a client has got with a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// It has not asked for a commit, or only after it was fenced.
    Uncommitted,
    CommitSent,
    CommitAcknowledged,
}

/// One record of a transfer.
#[derive(Debug)]
pub(crate) struct Leg {
    pub(crate) partition: PartitionId,
    /// The record's key: an account, or the slot of a receipt.
    pub(crate) key: String,
    /// What the account gains; 0 for a receipt.
    pub(crate) amount: i64,
    /// Where it was acknowledged or read.
    pub(crate) offset: Option<Offset>,
    pub(crate) was_read: bool,
}

/// One attempt, in one transaction, at the order with this `number`.
#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) owner: StrBytes,
    pub(crate) number: i64,
    pub(crate) legs: Vec<Leg>,
    pub(crate) progress: Progress,
}

#[derive(Default)]
pub(crate) struct Bank {
    pub(crate) ids: Vec<StrBytes>,
    pub(crate) transfers: Vec<Transfer>,
    /// How far the auditor has read.
    pub(crate) audited: BTreeMap<PartitionId, Offset>,
}

impl Bank {
    /// The value of a leg's record, padded with `padding` spaces.
    pub(crate) fn value(&self, id: TransferId, leg: usize, padding: usize) -> String {
        let amount = self.transfers[id].legs[leg].amount;
        format!("{id} {leg} {amount}") + &" ".repeat(padding)
    }

    /// Records the offset of a leg.
    pub(crate) fn place(
        &mut self,
        id: TransferId,
        leg: usize,
        offset: Offset,
    ) -> Result<(), Violation> {
        let known = *self.transfers[id].legs[leg].offset.get_or_insert(offset);
        require!(
            Check::NoDuplicate,
            known == offset,
            "leg {leg} of transfer {id} is at {known} and {offset}"
        );
        Ok(())
    }

    /// Finds the leg that a `read_committed` reader got as `value`, and checks that it may get it.
    pub(crate) fn identify(
        &mut self,
        partition: PartitionId,
        (offset, value): &(Offset, String),
    ) -> Result<(TransferId, usize), Violation> {
        let mut numbers = value.split(' ').map_while(|it| it.parse::<usize>().ok());
        let named = numbers.next().zip(numbers.next()).filter(|&(id, leg)| {
            let sent = self.transfers.get(id).and_then(|it| it.legs.get(leg));
            sent.is_some_and(|it| it.partition == partition)
                && self.value(id, leg, 0) == value.trim_end()
        });
        let forged =
            || Check::OnlyWhatWasSent.fails(format!("{value:?} is at {offset} of {partition:?}"));
        let (id, leg) = named.ok_or_else(forged)?;
        let transfer = &self.transfers[id];
        require!(
            Check::OnlyCommitted,
            transfer.progress != Progress::Uncommitted,
            "offset {offset} was read, which is leg {leg} of transfer {id}: {transfer:?}"
        );
        self.place(id, leg, *offset).map(|()| (id, leg))
    }
}
