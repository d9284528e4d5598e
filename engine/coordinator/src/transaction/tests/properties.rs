//! Rival producers of one id, whose requests are lost, repeated and delayed, under coordinators that
//! crash. Partitions are modelled as far as markers and verifications go.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::Round;

const PARTITIONS: usize = 3;

/// Orders verifications and markers: the coordinator's number, and its serial.
type Stamp = (u32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ask {
    Init(Option<Producer>),
    Write(Producer, usize),
    End(Producer, Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Request {
    client: usize,
    protocol: Protocol,
    /// The number of the client's transaction, which no other has.
    transaction: u32,
    /// Counts the client's requests, so that it knows a late reply.
    step: u32,
    ask: Ask,
}

struct Client {
    current: Request,
    instance: u32,
}

#[derive(Default)]
struct Partition {
    open: BTreeMap<ProducerId, BTreeSet<u32>>,
    marked: Stamp,
}

struct World {
    bench: Bench,
    rng: Rng,
    term: u32,
    numbers: u32,
    clients: Vec<Client>,
    delayed: Vec<Request>,
    in_flight: Option<(Round, Vec<Entry>)>,
    committed: Round,
    replies: Vec<(Round, Request, Result<Producer, TransactionError>, Stamp)>,
    marking: Option<(Decision, Vec<usize>)>,
    partitions: [Partition; PARTITIONS],
    owners: BTreeMap<(ProducerId, ProducerEpoch), u32>,
    /// By transaction: its outcome, whether a commit was asked for, and what the client heard.
    outcomes: BTreeMap<u32, Outcome>,
    asked_to_commit: BTreeSet<u32>,
    told: BTreeMap<u32, Outcome>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let clients = (0..rng.usize(1..=2)).map(|client| Client {
            current: Request {
                client,
                protocol: [Protocol::Old, Protocol::Bumping][rng.usize(..2)],
                transaction: 0,
                step: 0,
                ask: Ask::Init(None),
            },
            instance: client as u32,
        });
        Self {
            clients: clients.collect(),
            bench: Bench::at_epoch(i16::MAX - rng.i16(1..20)),
            rng,
            term: 1,
            numbers: 2,
            delayed: Vec::new(),
            in_flight: None,
            committed: Round::default(),
            replies: Vec::new(),
            marking: None,
            partitions: Default::default(),
            owners: BTreeMap::new(),
            outcomes: BTreeMap::new(),
            asked_to_commit: BTreeSet::new(),
            told: BTreeMap::new(),
        }
    }

    fn step(&mut self) {
        match self.rng.u8(..100) {
            0..20 => {
                // The second producer sends seldom, or the two would only fence each other.
                let client = usize::from(self.rng.u8(..8) == 0) % self.clients.len();
                let request = self.clients[client].current;
                // The old protocol has no defence against a late request.
                if request.protocol == Protocol::Bumping && self.rng.u8(..4) == 0 {
                    self.delayed.push(request);
                }
                self.serve(request);
            }
            20..23 if !self.delayed.is_empty() => {
                let request = self.delayed.swap_remove(self.rng.usize(..self.delayed.len()));
                self.serve(request);
            }
            23..55 => self.write_log(),
            55..80 => self.reply(),
            80..98 => self.mark(),
            98 => drop(self.bench.pass(self.rng.u32(..15) * SECOND)),
            _ => self.crash(),
        }
    }

    fn serve(&mut self, request: Request) {
        let (bench, mut serial) = (&mut self.bench, 0);
        let result = match request.ask {
            Ask::Init(claimed) => bench.init(claimed),
            Ask::End(producer, outcome) => {
                if outcome == Outcome::Commit {
                    self.asked_to_commit.insert(request.transaction);
                }
                bench.end(producer, outcome, request.protocol)
            }
            Ask::Write(producer, index) => bench.add(producer, index as i32).map(|()| {
                let verified = bench.rules.verify(ID, producer, &[("a".into(), index as i32)]);
                let (at, included) = verified.unwrap();
                assert_eq!(included, [true]);
                serial = at;
                producer
            }),
        };
        let round = bench.rules.last_write(ID);
        self.replies.push((round, request, result, (self.term, serial)));
    }

    fn write_log(&mut self) {
        if let Some((round, entries)) = self.in_flight.take() {
            self.bench.log.extend(entries);
            self.bench.rules.on_committed(round);
            self.committed = round;
        } else if self.bench.rules.backlog() > 0 {
            let (round, batches) = self.bench.rules.take_batches();
            let entries = entries(&batches);
            let (key, value) = entries.last().unwrap();
            let (_, read) = TransactionRecord::decode(key, value.as_deref()).unwrap().unwrap();
            assert_eq!(read.as_ref(), self.bench.rules.describe(ID));
            self.in_flight = Some((round, entries));
        }
    }

    fn reply(&mut self) {
        let ready = (0..self.replies.len()).filter(|&it| self.replies[it].0 <= self.committed);
        let Some(position) = self.rng.choice(Vec::from_iter(ready)) else {
            return;
        };
        let (_, request, result, stamp) = self.replies.swap_remove(position);
        if let (Ask::Write(producer, index), Ok(_)) = (request.ask, result) {
            let partition = &mut self.partitions[index];
            if stamp <= partition.marked {
                return;
            }
            let open = partition.open.entry(producer.id).or_default();
            open.insert(request.transaction);
        }
        if self.clients[request.client].current == request && self.rng.u8(..8) > 0 {
            self.hear(request, result);
        }
    }

    /// A client acts on the reply to its request.
    fn hear(&mut self, request: Request, result: Result<Producer, TransactionError>) {
        let (client, rng) = (&mut self.clients[request.client], &mut self.rng);
        self.numbers += 1;
        client.current.ask = match (request.ask, result) {
            (_, Err(TransactionError::Completing)) => return,
            (_, Err(TransactionError::Error(ResponseError::ConcurrentTransactions))) => return,
            (Ask::Init(_), Err(_)) => {
                client.instance = self.numbers;
                Ask::Init(None)
            }
            (Ask::Write(producer, _) | Ask::End(producer, _), Err(_)) => Ask::Init(Some(producer)),
            (Ask::Write(producer, _), Ok(_)) => match rng.u8(..6) {
                0 => Ask::End(producer, Outcome::Abort),
                1 | 2 => Ask::End(producer, Outcome::Commit),
                _ => Ask::Write(producer, rng.usize(..PARTITIONS)),
            },
            (ask, Ok(producer)) => {
                if let Ask::End(_, outcome) = ask {
                    self.told.insert(request.transaction, outcome);
                }
                assert!(producer.epoch.0 < i16::MAX);
                let owner = self.owners.entry((producer.id, producer.epoch));
                assert_eq!(*owner.or_insert(client.instance), client.instance, "two owners");
                client.current.transaction = self.numbers;
                Ask::Write(producer, rng.usize(..PARTITIONS))
            }
        };
        client.current.step += 1;
    }

    /// Writes one marker, or completes the transaction if none is left.
    fn mark(&mut self) {
        let Some((decision, unmarked)) = &mut self.marking else {
            self.marking = self.bench.rules.next_decision().map(|decision| {
                let indexes = decision.partitions.iter().map(|(_, it)| it as usize).collect();
                (decision, indexes)
            });
            return;
        };
        let Some(index) = unmarked.pop() else {
            self.bench.rules.on_markers_written(self.bench.cx(), ID);
            self.marking = None;
            return;
        };
        let partition = &mut self.partitions[index];
        partition.marked = (self.term, decision.serial);
        for transaction in partition.open.remove(&decision.producer.id).unwrap_or_default() {
            let outcome = self.outcomes.entry(transaction).or_insert(decision.outcome);
            assert_eq!(*outcome, decision.outcome, "half of transaction {transaction}");
        }
    }

    fn crash(&mut self) {
        if let Some((_, entries)) = self.in_flight.take().filter(|_| self.rng.bool()) {
            self.bench.log.extend(entries);
        }
        // Replies that had left the coordinator may still arrive.
        self.replies.retain(|reply| reply.0 <= self.committed);
        self.replies.iter_mut().for_each(|it| it.0 = Round::default());
        (self.committed, self.marking) = (Round::default(), None);
        self.term += 1;
        self.bench.fail_over();
    }

    /// Lets everything end, and checks how it did.
    fn settle(&mut self) {
        for _ in 0..3 {
            self.bench.pass(2 * TIMEOUT);
            for _ in 0..self.replies.len() + 10 {
                self.write_log();
                self.reply();
                self.mark();
            }
        }
        assert!(self.partitions.iter().all(|it| it.open.is_empty()), "one hangs");
        for (transaction, outcome) in &self.told {
            assert_eq!(self.outcomes.get(transaction), Some(outcome), "{transaction}");
        }
        for (transaction, &outcome) in &self.outcomes {
            assert!(outcome == Outcome::Abort || self.asked_to_commit.contains(transaction));
        }
        self.bench.pass(2 * CONFIG.id_expiration);
        assert_eq!(self.bench.memory.used(), 0);
    }
}

#[test]
fn every_transaction_ends_whole_and_as_its_producer_was_told() {
    let (mut commits, mut rotations) = (0, 0);
    for seed in 0..300 {
        let run = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..1500).for_each(|_| world.step());
            world.settle();
            let commits = world.told.values().filter(|&&it| it == Outcome::Commit);
            (commits.count(), world.bench.ids - 1)
        });
        let (committed, rotated) = run.unwrap_or_else(|_| panic!("seed {seed}"));
        (commits, rotations) = (commits + committed, rotations + rotated);
    }
    assert!(commits > 1000 && rotations > 100, "{commits} {rotations}");
}
