//! A queue against a model of a broker, over a connection that breaks and a network that delays.

use futures::FutureExt;
use skidway_records::{CheckedBatch, Codecs, Compression, ProducerId};

use super::*;

const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: ProducerEpoch(0) };

/// A batch as it travels: its stamp, and the numbers that its records hold.
type Sent = (Stamp, Vec<u32>);

#[derive(Default)]
struct Broker {
    log: Vec<u32>,
    /// The stamp, size and offset of the last five batches.
    recent: VecDeque<(Stamp, usize, usize)>,
    max_records: usize,
}

impl Broker {
    fn append(&mut self, (stamp, values): &Sent) -> Result<Stored> {
        let refuse = |error: ResponseError| Err(Error::broker(error.code(), None));
        let stored = |offset: usize| Stored {
            partition: 0,
            base_offset: Some(offset as i64),
            append_time: None,
        };
        if values.len() > self.max_records {
            return refuse(ResponseError::MessageTooLarge);
        }
        if let Some(&(last, size, _)) = self.recent.back() {
            let is_same = |it: &&(Stamp, usize, usize)| (it.0, it.1) == (*stamp, values.len());
            if stamp.0.epoch < last.0.epoch {
                return refuse(ResponseError::InvalidProducerEpoch);
            } else if let Some(&(_, _, offset)) = self.recent.iter().find(is_same) {
                return Ok(stored(offset));
            } else if stamp.0.epoch > last.0.epoch && stamp.1 == Sequence(0) {
                self.recent.clear();
            } else if *stamp != advanced(last, size as u32) {
                return refuse(ResponseError::OutOfOrderSequenceNumber);
            }
        }
        self.recent.push_back((*stamp, values.len(), self.log.len()));
        if self.recent.len() > 5 {
            self.recent.pop_front();
        }
        self.log.extend(values);
        Ok(stored(self.log.len() - values.len()))
    }
}

fn put_on_the_wire(taken: InFlightBatch) -> (InFlightBatch, Sent) {
    let codecs = &mut Codecs::default();
    let mut batch = taken.body.close(Compression::None, codecs, &mut Vec::new());
    batch.stamp(taken.stamp, false);
    let whole = CheckedBatch::parse(batch.bytes().to_vec().into()).unwrap();
    let values = whole.records(codecs).unwrap().map(|it| it.unwrap().value.unwrap().try_into());
    let values = values.map(|it| u32::from_be_bytes(it.unwrap())).collect();
    (InFlightBatch { body: Body::Closed(batch), ..taken }, (taken.stamp.unwrap(), values))
}

/// With `gives_up`, batches also expire. Without, every record must be stored.
fn run(seed: u64, gives_up: bool) {
    let (random, config) = (&mut fastrand::Rng::with_seed(seed), Config::default());
    let (mut queue, tracker) = (PartitionQueue::new(120), &mut BatchTracker::new(1 << 20));
    queue.restart_sequence(Some(PRODUCER));
    if random.bool() {
        queue.next_stamp = Some((PRODUCER, Sequence(i32::MAX - 20)));
    }
    let mut broker = Broker {
        max_records: if random.bool() { random.usize(1..8) } else { usize::MAX },
        ..Broker::default()
    };
    let mut requests = VecDeque::<(InFlightBatch, Sent, Option<Result<Stored>>)>::new();
    let (mut deliveries, mut strays) = (Vec::new(), Vec::<Sent>::new());
    let lost = Error::new(ErrorKind::Disconnected, "lost");
    for step in 0.. {
        let calm = step > 600;
        assert!(step < 100_000, "seed {seed}: the queue is stuck");
        if calm && queue.is_idle() {
            break;
        }
        queue.recover_sequence(tracker);
        match random.u8(..100) {
            0..30 if !calm => {
                let value = (deliveries.len() as u32).to_be_bytes();
                let record = Record::to("t").value(&value);
                let creation = |tracker: &BatchTracker| tracker.creation(Instant::default());
                deliveries.push(queue.push(&record, record.bound(), creation, tracker));
            }
            30..55 if queue.next(&config).is_some() => {
                let (taken, sent) = put_on_the_wire(queue.take_next().unwrap());
                requests.push_back((taken, sent, None));
            }
            55..72 => {
                if let Some((_, sent, reply)) = requests.iter_mut().find(|it| it.2.is_none()) {
                    *reply = Some(match random.u8(..20) {
                        0 => Err(Error::broker(ResponseError::NotEnoughReplicas.code(), None)),
                        1 => broker.append(sent).and(Err(Error::broker(7, None))),
                        _ => broker.append(sent),
                    });
                }
            }
            72..90 => {
                if let Some((taken, _, Some(reply))) = requests.pop_front_if(|it| it.2.is_some()) {
                    queue.answer(taken, reply, &config, tracker);
                }
            }
            90..92 if !calm => {
                for (taken, sent, reply) in requests.drain(..) {
                    strays.extend(reply.is_none().then_some(sent));
                    queue.answer(taken, Err(lost.clone()), &config, tracker);
                }
            }
            92..96 if !strays.is_empty() => drop(broker.append(&strays.remove(0))),
            96 if gives_up && !calm => queue.fail_oldest(lost.clone(), tracker),
            _ => {}
        }
    }
    assert!(broker.log.is_sorted_by(|a, b| a < b), "seed {seed}: {:?}", broker.log);
    assert_eq!(tracker.used, 0, "seed {seed}");
    for (value, delivery) in (0..).zip(deliveries) {
        match delivery.now_or_never().expect("every record is settled") {
            Ok(receipt) => {
                assert_eq!(broker.log[receipt.offset.unwrap() as usize], value, "seed {seed}")
            }
            Err(error) => assert!(gives_up, "seed {seed}: {error}"),
        }
    }
}

#[test]
fn every_record_is_stored_once_and_in_order() {
    (0..300).for_each(|seed| run(seed, false));
}

#[test]
fn giving_batches_up_neither_repeats_nor_reorders_the_others() {
    (0..300).for_each(|seed| run(seed, true));
}
