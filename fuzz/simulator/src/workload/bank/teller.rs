//! A transactional producer that commits, aborts, vanishes, is replaced, and sends requests late.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join;
use skidway_records::{
    BatchBuilder, CheckedBatch, Outcome, PartitionId, Producer, Sequence, Timestamp,
};

use super::counter::{Counter, Desk, Setback};
use crate::check::require;
use crate::history::{LEDGER, Leg, Progress, Transfer, TransferId};
use crate::plan::{one_in, one_of};
use crate::workload::{Actor, Stage};
use crate::{Check, Coordinator, Protocol, Transactor, Violation};

const TRANSACTIONS: Desk = Desk::Coordinator(Coordinator::Transaction);
const GROUPS: Desk = Desk::Coordinator(Coordinator::Group);

const ACCOUNTS: usize = 12;

/// What becomes of a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Course {
    Commit,
    /// Its last batch races the abort.
    Abort,
    /// A successor takes the id, and then the zombie tries to finish.
    Replaced,
    /// Nobody uses the id again.
    Abandoned,
}

/// A producer between two InitProducerIds.
struct Shift {
    transactor: Transactor,
    /// The order to do next.
    number: i64,
    sequences: BTreeMap<PartitionId, i32>,
}

/// Batches of one record for one partition, and which legs they are.
struct Delivery {
    partition: PartitionId,
    legs: Vec<usize>,
    batches: Vec<CheckedBatch>,
}

/// Requests that will arrive in the middle of a later transaction.
struct Late {
    from: Transactor,
    outcome: Outcome,
    /// What a zombie had yet to send.
    unsent: Option<Delivery>,
}

struct Teller {
    counter: Counter,
    stage: Rc<Stage>,
    protocol: Protocol,
    timeout: Duration,
    late: Option<Late>,
}

/// Works while faults last, and then until one more transfer has committed.
pub(super) async fn run(mut actor: Actor, protocol: Protocol) -> Result<(), Violation> {
    let stage = Rc::clone(&actor.stage);
    let timeout = stage.plan.session * one_of(&mut actor.rng, &[1, 2, 3]);
    let mut teller = Teller {
        counter: Counter::new(actor),
        stage,
        protocol,
        timeout,
        late: None,
    };
    let mut claimed = None;
    loop {
        match teller.work_a_shift(&mut claimed).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(Setback::Lost) => teller.stage.count("bank: tellers fenced or timed out", 1),
            Err(Setback::Broken(violation)) => return Err(violation),
        }
    }
}

impl Teller {
    /// Says whether its work is done. It leaves in `claimed` what the next shift may claim to be.
    async fn work_a_shift(&mut self, claimed: &mut Option<Producer>) -> Result<bool, Setback> {
        let mut shift = self.begin_shift(claimed.take()).await?;
        loop {
            let is_last = !self.stage.has_faults();
            let course = match self.counter.actor.rng.u32(..40) {
                _ if is_last => Course::Commit,
                0 => Course::Abandoned,
                1..4 => Course::Replaced,
                4..14 => Course::Abort,
                _ => Course::Commit,
            };
            let is_owner = matches!(course, Course::Commit | Course::Abort);
            *claimed = Some(shift.transactor.producer).filter(|_| is_owner);
            self.transact(&mut shift, course).await?;
            // In the old protocol, only a new epoch keeps a stray request out of the next transaction.
            if is_last || !is_owner || self.protocol == Protocol::Old && self.counter.has_strays {
                return Ok(is_last);
            }
            self.counter
                .actor
                .think_up_to(2 * self.stage.plan.session)
                .await;
        }
    }

    async fn begin_shift(&mut self, claimed: Option<Producer>) -> Result<Shift, Setback> {
        let (id, timeout, protocol) = (self.counter.id.clone(), self.timeout, self.protocol);
        let init = self.counter.persist(TRANSACTIONS, async |client, node| {
            client.init_transactions(node, &id, timeout, claimed).await
        });
        let producer = init.await?;
        self.counter.has_strays = false;
        let resumed = self.counter.persist(GROUPS, async |client, node| {
            client.stable_offset(node, &id, LEDGER).await
        });
        Ok(Shift {
            number: resumed.await?.unwrap_or(0),
            transactor: Transactor {
                id,
                producer,
                protocol,
            },
            sequences: BTreeMap::new(),
        })
    }

    async fn transact(&mut self, shift: &mut Shift, course: Course) -> Result<(), Setback> {
        let (by, id) = (shift.transactor.clone(), self.draw_transfer(shift.number));
        tracing::debug!("{by:?} begins transfer {id}");
        let mut deliveries = self.pack(shift, id);
        if self.protocol == Protocol::Old {
            self.enlist(&by, &deliveries).await?;
        }
        let last = deliveries.pop().expect("a transfer has legs");
        for delivery in &deliveries {
            self.deliver(&by, id, delivery).await?;
        }
        self.send_late(&by).await?;
        let next = shift.number + 1;
        self.counter
            .persist(GROUPS, async |client, node| {
                client.commit_offset_in(node, &by, (LEDGER, 0), next).await
            })
            .await?;
        if one_in(&mut self.counter.actor.rng, 4) {
            self.counter
                .actor
                .think_up_to(self.stage.plan.session)
                .await;
        }
        let outcome = match course {
            Course::Commit => {
                self.deliver(&by, id, &last).await?;
                self.note(id, Progress::CommitSent);
                Outcome::Commit
            }
            Course::Abort => {
                self.race_abort(&by, &last).await;
                Outcome::Abort
            }
            Course::Replaced => {
                self.late = Some(Late {
                    from: by,
                    outcome: Outcome::Commit,
                    unsent: Some(last),
                });
                return Ok(());
            }
            Course::Abandoned => {
                self.stage.count("bank: transactions abandoned", 1);
                self.late = None;
                self.counter.take_new_id();
                return Ok(());
            }
        };
        let ended = self.counter.persist(TRANSACTIONS, async |client, node| {
            client.end_transaction(node, &by, outcome).await
        });
        shift.transactor.producer = ended.await?;
        if self.protocol == Protocol::Bumping {
            shift.sequences.clear();
        }
        if outcome == Outcome::Commit {
            self.note(id, Progress::CommitAcknowledged);
            shift.number = next;
        }
        if one_in(&mut self.counter.actor.rng, 3) {
            self.late = Some(Late {
                from: by,
                outcome,
                unsent: None,
            });
        }
        Ok(())
    }

    fn note(&self, id: TransferId, progress: Progress) {
        self.stage.history.borrow_mut().bank.transfers[id].progress = progress;
    }

    /// One account pays one or two others, and there may be a receipt.
    fn draw_transfer(&mut self, number: i64) -> TransferId {
        let (actor, teller) = (&mut self.counter.actor, self.counter.id.clone());
        let all = actor.bank_partitions().into_iter();
        let (ledger, receipts): (Vec<_>, Vec<_>) =
            all.partition(|&it| actor.topic_name(it) == LEDGER);
        let leg = |partition, key, amount| Leg {
            partition,
            key,
            amount,
            offset: None,
            was_read: false,
        };
        let rng = &mut actor.rng;
        let mut amounts = Vec::from_iter((0..rng.usize(1..=2)).map(|_| rng.i64(1..1000)));
        amounts.push(-amounts.iter().sum::<i64>());
        let mut legs = Vec::from_iter(amounts.into_iter().map(|amount| {
            let account = rng.usize(..ACCOUNTS);
            leg(
                ledger[account % ledger.len()],
                format!("account{account}"),
                amount,
            )
        }));
        for _ in 0..rng.usize(..3) {
            legs.push(leg(
                one_of(rng, &receipts),
                format!("slot{}", rng.u8(..6)),
                0,
            ));
        }
        let transfers = &mut self.stage.history.borrow_mut().bank.transfers;
        transfers.push(Transfer {
            teller,
            number,
            legs,
            progress: Progress::Uncommitted,
        });
        transfers.len() - 1
    }

    /// Makes the batches of a transfer.
    fn pack(&mut self, shift: &mut Shift, id: TransferId) -> Vec<Delivery> {
        let (actor, bank) = (&mut self.counter.actor, &self.stage.history.borrow().bank);
        let now = Timestamp(actor.client.host().clock.unix_millis());
        let mut deliveries = BTreeMap::new();
        for (place, Leg { partition, key, .. }) in bank.transfers[id].legs.iter().enumerate() {
            let sequence = shift.sequences.entry(*partition).or_default();
            let mut batch = BatchBuilder::new()
                .producer(shift.transactor.producer, Sequence(*sequence))
                .transactional();
            *sequence += 1;
            let value = bank.value(
                id,
                place,
                one_of(&mut actor.rng, &[0, 0, 0, 200, 200, 2500]),
            );
            batch.push(now, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
            let empty = || Delivery {
                partition: *partition,
                legs: Vec::new(),
                batches: Vec::new(),
            };
            let delivery = deliveries.entry(*partition).or_insert_with(empty);
            delivery.legs.push(place);
            delivery.batches.push(batch.finish());
        }
        let mut deliveries: Vec<_> = deliveries.into_values().collect();
        actor.rng.shuffle(&mut deliveries);
        deliveries
    }

    async fn enlist(&mut self, by: &Transactor, deliveries: &[Delivery]) -> Result<(), Setback> {
        let name = |it: &Delivery| {
            (
                self.counter.actor.topic_name(it.partition),
                it.partition.index,
            )
        };
        let mut names: Vec<_> = deliveries.iter().map(name).collect();
        names.sort();
        let named: Vec<_> = names
            .iter()
            .map(|(topic, index)| (&**topic, *index))
            .collect();
        self.counter
            .persist(TRANSACTIONS, async |client, node| {
                client.add_to_transaction(node, by, &named).await
            })
            .await?;
        self.counter
            .persist(TRANSACTIONS, async |client, node| {
                client.add_group_to_transaction(node, by).await
            })
            .await
    }

    /// Sends the batches together, and again from the first that failed.
    async fn deliver(
        &mut self,
        by: &Transactor,
        id: TransferId,
        delivery: &Delivery,
    ) -> Result<(), Setback> {
        let Delivery {
            partition,
            legs,
            batches,
        } = delivery;
        let (topic, mut offsets) = (self.counter.actor.topic_name(*partition), Vec::new());
        let sent = self
            .counter
            .persist(Desk::Leader(*partition), async |client, node| {
                let answers = client
                    .produce_in(
                        node,
                        by,
                        (&topic, partition.index),
                        &batches[offsets.len()..],
                    )
                    .await?;
                answers
                    .into_iter()
                    .try_for_each(|answer| answer.map(|it| offsets.push(it)))
            });
        sent.await?;
        let bank = &mut self.stage.history.borrow_mut().bank;
        let mut placed = legs.iter().zip(offsets);
        Ok(placed.try_for_each(|(&leg, offset)| bank.place(id, leg, offset))?)
    }

    /// Sends a delivery once, and says how many of its batches were accepted.
    async fn try_once(&self, by: &Transactor, delivery: &Delivery) -> usize {
        let Some(node) = self.counter.known(Desk::Leader(delivery.partition)) else {
            return 0;
        };
        let actor = &self.counter.actor;
        let named = (
            &*actor.topic_name(delivery.partition),
            delivery.partition.index,
        );
        let answers = actor
            .client
            .produce_in(node, by, named, &delivery.batches)
            .await;
        answers.iter().flatten().flatten().count()
    }

    /// Asks once to end a transaction, and says whether that was accepted.
    async fn end_once(&self, by: &Transactor, outcome: Outcome) -> bool {
        let Some(node) = self.counter.known(TRANSACTIONS) else {
            return false;
        };
        self.counter
            .actor
            .client
            .end_transaction(node, by, outcome)
            .await
            .is_ok()
    }

    /// A batch that comes after its marker must not open a transaction that nothing would end.
    async fn race_abort(&mut self, by: &Transactor, delivery: &Delivery) {
        let pause = Duration::from_micros(self.counter.actor.rng.u64(..3000));
        let straggle = async {
            self.counter.actor.client.host().sleep(pause).await;
            self.try_once(by, delivery).await == delivery.batches.len()
        };
        let (accepted, ended) = join(straggle, self.end_once(by, Outcome::Abort)).await;
        self.stage.count(
            "bank: batches that lost a race with an abort",
            usize::from(!accepted),
        );
        // The partition's sequence is in doubt then, too.
        self.counter.has_strays |= !accepted || !ended;
    }

    async fn send_late(&mut self, current: &Transactor) -> Result<(), Violation> {
        // The old protocol cannot tell two transactions of one epoch apart.
        let Some(Late {
            from,
            outcome,
            unsent,
        }) = self.late.take_if(|it| it.from.producer != current.producer)
        else {
            return Ok(());
        };
        let Some(unsent) = unsent else {
            self.stage.count("bank: delayed EndTxn", 1);
            self.end_once(&from, outcome).await;
            return Ok(());
        };
        self.stage.count("bank: zombies", 1);
        let wrote = self.try_once(&from, &unsent).await > 0;
        let ended = self.end_once(&from, outcome).await;
        require!(
            Check::Fencing,
            !wrote && !ended,
            "{from:?} wrote ({wrote}) or committed ({ended}) after {current:?} began"
        );
        Ok(())
    }
}
