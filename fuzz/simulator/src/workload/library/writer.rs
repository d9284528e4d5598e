//! An idempotent producer. Unless it is given little time, every record must be acknowledged.

use std::collections::{BTreeMap, VecDeque};

use futures::FutureExt;
use skidway_client::ErrorKind;
use skidway_client::producer::{Delivery, Record};

use super::{INPUT, LibraryUser, unexpected};
use crate::check::require;
use crate::plan::one_in;
use crate::{Check, Violation};

/// A run's cost grows with its records.
const MAX_RECORDS: usize = 600;

struct Writer {
    user: LibraryUser,
    has_short_timeout: bool,
    pending: VecDeque<(usize, Delivery)>,
    /// The last offset acknowledged in each partition.
    last: BTreeMap<i32, i64>,
}

pub(super) async fn run(mut user: LibraryUser) -> Result<(), Violation> {
    let (program, has_short_timeout) = (user.program(), one_in(&mut user.actor.rng, 3));
    let mut builder = user.producer(&program);
    if has_short_timeout {
        builder = builder.delivery_timeout(user.session);
    }
    let producer = builder.build().map_err(unexpected)?;
    let mut writer =
        Writer { user, has_short_timeout, pending: VecDeque::new(), last: BTreeMap::new() };
    let mut sent = 0;
    while writer.user.actor.env.has_faults() && sent < MAX_RECORDS {
        let LibraryUser { actor, history, .. } = &mut writer.user;
        let fault_is_near = actor.think_up_to(actor.env.plan.session).await;
        for _ in 0..actor.rng.usize(1..if fault_is_near { 25 } else { 5 }) {
            let ((number, value), key) = (history.borrow_mut().make(), [actor.rng.u8(..)]);
            let record =
                if actor.rng.bool() { Record::to(INPUT).key(&key) } else { Record::to(INPUT) };
            let delivery = producer.send(record.value(&value)).await;
            writer.pending.push_back((number, delivery.map_err(unexpected)?));
            sent += 1;
        }
        writer.collect()?;
    }
    if let Err(error) = producer.close().await
        && !has_short_timeout
    {
        return Err(unexpected(error));
    }
    writer.collect()?;
    let left = writer.pending.len();
    require!(Check::Recovers, left == 0, "{left} records are pending after close");
    Ok(())
}

impl Writer {
    /// Takes the outcomes that have come, in the order of sending.
    fn collect(&mut self) -> Result<(), Violation> {
        while let Some((number, delivery)) = self.pending.front_mut()
            && let Some(outcome) = delivery.now_or_never()
        {
            let number = *number;
            self.pending.pop_front();
            let (index, offset) = match outcome {
                Ok(receipt) => (receipt.partition, receipt.offset.unwrap_or(-1)),
                Err(error) if self.has_short_timeout && error.kind() == ErrorKind::TimedOut => {
                    self.user.count("client: records given up", 1);
                    continue;
                }
                Err(error) => return Err(unexpected(error)),
            };
            let before = self.last.insert(index, offset).unwrap_or(-1);
            require!(
                Check::SendOrder,
                before < offset,
                "record {number} is at {offset} of partition {index}, after one at {before}"
            );
            self.user.history.borrow_mut().acknowledge(number, (index, offset))?;
            self.user.count("client: records acknowledged", 1);
        }
        Ok(())
    }
}
