//! Every state that a producer can be in, and every way to misstate who it is.

use anyhow::{Result, ensure};

use super::Protocol::{self, New, Old};
use super::{Producer, TIMEOUT_MS, coordinator};
use crate::scripts::setup::Topic;
use crate::session::Session;

/// What a producer has done, or has had done to it.
#[derive(Clone, Copy, Debug)]
enum ProducerState {
    Unknown,
    Fresh,
    /// It has had its own epoch bumped with InitProducerId.
    Bumped,
    Ongoing(Protocol),
    Committed(Protocol),
    Aborted(Protocol),
    /// It has committed one transaction of the new protocol, and begun the next.
    InItsSecond,
    /// Another instance started in the middle of its transaction.
    Fenced(Protocol),
    TimedOut(Protocol),
}

const STATES: [ProducerState; 14] = {
    use ProducerState::*;
    [
        Unknown,
        Fresh,
        Bumped,
        Ongoing(Old),
        Ongoing(New),
        Committed(Old),
        Committed(New),
        Aborted(Old),
        Aborted(New),
        InItsSecond,
        Fenced(Old),
        Fenced(New),
        TimedOut(Old),
        TimedOut(New),
    ]
};

type StatedIdentity = fn(&Producer) -> Producer;

/// The true identity is last, as it is the likeliest to change the state.
const IDENTITIES: [(&str, StatedIdentity); 4] = [
    ("another id", |it| Producer { id: (it.id.0 + (1 << 40)).into(), ..it.clone() }),
    ("the next epoch", |it| it.at(it.epoch + 1)),
    ("the last epoch", |it| it.at(it.epoch - 1)),
    ("itself", Producer::clone),
];

impl ProducerState {
    /// A new producer in this state, as it knows itself.
    fn reach(self, s: &mut Session, name: &str, topic: &Topic) -> Result<Producer> {
        let mut producer = s.producer(name)?;
        match self {
            Self::Unknown => producer.name = s.transactional_id(&format!("{name}, unknown"))?,
            Self::Fresh => {}
            Self::Bumped => {
                let reply = s.call(4, &coordinator::bump(&producer))?;
                ensure!(reply.error_code == 0, "{reply:?}");
                producer.epoch = reply.producer_epoch;
            }
            Self::Ongoing(protocol) => s.write(&mut producer, protocol, topic)?,
            Self::Committed(protocol) | Self::Aborted(protocol) => {
                s.write(&mut producer, protocol, topic)?;
                s.end(&mut producer, protocol, matches!(self, Self::Committed(_)))?;
            }
            Self::InItsSecond => {
                s.write(&mut producer, New, topic)?;
                s.end(&mut producer, New, true)?;
                s.write(&mut producer, New, topic)?;
            }
            Self::Fenced(protocol) => {
                s.write(&mut producer, protocol, topic)?;
                s.init(&producer.name, TIMEOUT_MS)?;
            }
            Self::TimedOut(protocol) => {
                producer = s.init(&producer.name, 1)?;
                // A record would race with the timeout, so the partition is only added.
                let version = if let New = protocol { 5 } else { 3 };
                let add = coordinator::add_partitions(version, &producer, &[(topic, &[0])]);
                s.call(version, &add)?;
                s.wait_until("the transaction times out", |s| {
                    Ok(&*s.settled(&producer.name)?.transaction_state == "CompleteAbort")
                })?;
            }
        }
        s.alias("transactional_id", &producer.name, "its name");
        s.alias("producer_id", producer.id, "its id");
        Ok(producer)
    }
}

/// Has `ask` send a request from each state with each identity. Where that changes what the
/// coordinator says of the producer, records the change, and has `ask` repeat the request.
///
/// That takes long, so a version that is not in `thorough` gets only two states.
pub(super) fn ask_from_each(
    s: &mut Session,
    what: &str,
    topic: &Topic,
    thorough: &[i16],
    mut ask: impl FnMut(&mut Session, &str, &Producer) -> Result<()>,
) -> Result<()> {
    let states = if thorough.contains(&s.version) {
        &STATES[..]
    } else {
        &[ProducerState::Fresh, ProducerState::Ongoing(Old)]
    };
    for &state in states {
        let mut unchanged = None;
        for (identity, make) in IDENTITIES {
            if matches!(state, ProducerState::TimedOut(_)) && identity == "the next epoch" {
                // That would begin a transaction, which would race with its own timeout.
                continue;
            }
            let step = format!("{what} when {state:?}, as {identity}");
            let producer = match unchanged.take() {
                Some(producer) => producer,
                None => state.reach(s, &step, topic)?,
            };
            let before = s.settled(&producer.name)?;
            ask(s, &step, &make(&producer))?;
            let after = s.settled(&producer.name)?;
            if after == before {
                unchanged = Some(producer);
                continue;
            }
            if after.producer_id != producer.id {
                s.alias("producer_id", after.producer_id, "a new id");
            }
            s.note(&format!("{step}, leaves"), &after);
            ask(s, &format!("{step}, again"), &make(&producer))?;
        }
    }
    Ok(())
}
