//! Seeded members that join, stall, lose replies and die, under failovers and compaction.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use skidway_coordinator::classic::{Join, Joined};
use skidway_coordinator::consumer::{self, Heartbeat, Partitions};
use skidway_coordinator::{Answer, Description, MemberRef, Text, Topic, Waiter};
use skidway_protocol::ResponseError::*;

use crate::bench::*;

const TOPICS: [&str; 3] = ["a", "b", "c"];
const NAMES: [&str; 5] = ["v", "w", "x", "y", "z"];

/// Does what can happen to any group: time, commits, compaction and failover.
fn disturb(bench: &mut Bench, rng: &mut Rng, seed: u64) -> bool {
    match rng.u32(..40) {
        0..8 => bench.pass(SECOND * rng.u32(..4)),
        8 => _ = bench.commit(MemberRef::NON_MEMBER, "a", rng.i32(0..4), rng.i64(0..100)),
        9 => bench.compact(rng.usize(..200), rng.bool()),
        10 => {
            let successor = bench.successor();
            let all = [&successor, &bench.rules].map(|it| it.offsets(GROUP, MemberRef::NON_MEMBER));
            assert_eq!(all[0], all[1], "seed {seed}");
            if !bench.state().ends_with("Rebalance") && bench.state() != "Empty" {
                assert_eq!(successor.describe(GROUP), bench.rules.describe(GROUP), "seed {seed}");
            }
            bench.rules = successor;
            return true;
        }
        _ => {}
    }
    false
}

#[derive(Default)]
struct Consumer {
    id: String,
    instance: Option<&'static str>,
    epoch: i32,
    topics: BTreeSet<Text>,
    owned: Partitions,
}

impl Consumer {
    fn beat(&mut self, bench: &mut Bench, assignor: &str, hears: bool) {
        let beat = Heartbeat {
            epoch: self.epoch,
            instance: self.instance,
            topics: Some(self.topics.clone()),
            assignor: Some(assignor),
            owned: Some(self.owned.clone()),
            ..enter(&self.id)
        };
        match bench.beat(beat) {
            Ok(reply) if hears => {
                (self.epoch, self.owned) = (reply.epoch, reply.assignment.unwrap())
            }
            Ok(_) | Err(UnreleasedInstanceId) => {}
            Err(_) => (self.epoch, self.owned) = Default::default(),
        }
    }
}

fn described(bench: &Bench) -> Vec<consumer::MemberView> {
    match bench.rules.describe(GROUP) {
        Some(Description::Consumer(group)) => group.members,
        _ => Vec::new(),
    }
}

#[test]
fn in_the_consumer_protocol_no_partition_has_two_owners_and_all_get_one() {
    for seed in 0..60 {
        let (mut rng, mut bench) = (Rng::with_seed(seed), Bench::new());
        let assignor = ["uniform", "range"][rng.usize(..2)];
        let mut clients = NAMES.map(|name| Consumer {
            id: name.into(),
            instance: rng.bool().then_some(name),
            ..Consumer::default()
        });
        for step in 0..300 {
            disturb(&mut bench, &mut rng, seed);
            let one = &mut clients[rng.usize(..NAMES.len())];
            match rng.u32(..30) {
                0 => bench.set_topic(TOPICS[rng.usize(1..3)], rng.i32(0..9)),
                1..4 => {
                    one.topics = TOPICS.into_iter().filter(|_| rng.bool()).map(Text::from).collect()
                }
                4 => {
                    let leave = beat(&one.id, rng.i32(-3..0));
                    let _ = bench.beat(Heartbeat { instance: one.instance, ..leave });
                    (one.id, one.epoch, one.owned) = (step.to_string(), 0, Partitions::new());
                }
                _ => one.beat(&mut bench, assignor, rng.u8(..8) > 0),
            }
            // One that was removed has lost its partitions, though it doesn't know yet.
            let members = described(&bench);
            let present =
                clients.iter().filter(|it| members.iter().any(|member| *member.id == it.id));
            let owned = Vec::from_iter(present.flat_map(|it| &it.owned));
            assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len(), "seed {seed}");
        }
        for _ in 0..20 {
            clients.iter_mut().for_each(|it| it.beat(&mut bench, assignor, true));
            bench.pass(SECOND);
        }
        let is_wanted = |topic: &&Topic| clients.iter().any(|it| it.topics.contains(&topic.name));
        let wanted = bench.world.topics.values().filter(is_wanted);
        let wanted = wanted.flat_map(|it| bench.partitions(&it.name, 0..it.partitions)).collect();
        let owned = Partitions::from_iter(clients.iter().flat_map(|it| it.owned.clone()));
        assert_eq!((bench.state(), owned), ("Stable", wanted), "seed {seed}");
    }
}

#[test]
fn uniform_evens_out_as_far_as_subscriptions_allow_and_moves_only_what_it_must() {
    for seed in 0..200 {
        let (mut rng, mut bench) = (Rng::with_seed(seed), Bench::new());
        TOPICS.iter().for_each(|name| bench.set_topic(name, rng.i32(1..30)));
        let (are_alike, mut before) = (rng.bool(), Vec::<consumer::MemberView>::new());
        for number in 0..8 {
            let topics = TOPICS.into_iter().filter(|_| are_alike || rng.bool()).map(Text::from);
            let topics = Some(topics.collect());
            bench.beat(Heartbeat { topics, ..enter(&number.to_string()) }).unwrap();
            let members = described(&bench);
            for (heavy, light) in members.iter().flat_map(|a| members.iter().map(move |b| (a, b))) {
                let wanted =
                    Vec::from_iter(light.profile.topics.iter().map(|it| bench.world.topics[it].id));
                let could_give = heavy.target.iter().any(|id| wanted.contains(&id.topic));
                assert!(!could_give || heavy.target.len() <= light.target.len() + 1, "seed {seed}");
            }
            let only_gave =
                before.iter().zip(&members).all(|(old, new)| new.target.is_subset(&old.target));
            assert!(only_gave || !are_alike, "seed {seed}");
            before = members;
        }
    }
}

#[derive(Default)]
struct Classic {
    id: Text,
    instance: Option<&'static str>,
    joined: Option<Joined>,
    waiter: Option<Waiter>,
    is_synced: bool,
}

impl Classic {
    /// Takes its next step, and gives the generation and partitions of an assignment that it got.
    fn step(&mut self, bench: &mut Bench, rng: &mut Rng) -> Option<(i32, Vec<u8>)> {
        let Some(waiter) = self.waiter else {
            self.waiter = self.ask(bench, rng);
            return None;
        };
        let answer = bench.answer(waiter)?;
        self.waiter = None;
        match answer {
            Answer::MemberIdRequired(id) => self.id = id,
            Answer::Joined(joined) => {
                (self.id, self.is_synced, self.joined) =
                    (joined.member.clone(), false, Some(joined))
            }
            Answer::Synced(synced) => {
                self.is_synced = true;
                return Some((self.joined.as_ref()?.generation, synced.assignment.into()));
            }
            Answer::Refused(UnknownMemberId | FencedInstanceId) => {
                (self.id, self.joined) = Default::default()
            }
            Answer::Refused(_) => self.joined = None,
        }
        None
    }

    fn ask(&mut self, bench: &mut Bench, rng: &mut Rng) -> Option<Waiter> {
        let Some(joined) = &self.joined else {
            return Some(bench.join(Join {
                instance: self.instance,
                requires_known_id: rng.bool(),
                ..join(&self.id)
            }));
        };
        if self.is_synced {
            self.joined.take_if(|joined| bench.heartbeat(sender(joined)).is_err());
            return None;
        }
        let mut shares = vec![Vec::new(); joined.members.len().max(1)];
        (0..8)
            .for_each(|partition| shares[rng.usize(..joined.members.len().max(1))].push(partition));
        let assignments =
            joined.members.iter().zip(&shares).map(|(it, share)| (&*it.id, &share[..]));
        Some(bench.sync(joined, &Vec::from_iter(assignments)))
    }
}

#[test]
fn in_the_classic_protocol_no_partition_has_two_owners_in_a_generation_and_all_get_one() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut bench = Bench::with(1 << 20, |config| {
            config.initial_rebalance_delay = SECOND * rng.u32(..2);
            // A group that expires starts its generations again.
            config.retention_check_interval = 100 * RETENTION;
        });
        let mut clients = NAMES
            .map(|name| Classic { instance: rng.bool().then_some(name), ..Classic::default() });
        let mut owners = BTreeMap::new();
        for step in 0..1000 {
            let (is_calm, place) = (step >= 500, rng.usize(..NAMES.len()));
            if is_calm {
                bench.pass(SECOND / 8);
            } else if disturb(&mut bench, &mut rng, seed) {
                clients.iter_mut().for_each(|it| it.waiter = None);
            }
            let one = &mut clients[place];
            if !is_calm && rng.u8(..40) == 0 {
                let _ = rng.bool().then(|| bench.leave(at(&one.id, -1)));
                *one = Classic { instance: one.instance, ..Classic::default() };
            } else if let Some((generation, share)) = one.step(&mut bench, &mut rng) {
                for partition in share {
                    let owner = *owners.entry((generation, partition)).or_insert(place);
                    assert_eq!(owner, place, "seed {seed}");
                }
            }
        }
        let generations =
            BTreeSet::from_iter(clients.iter().map(|it| Some(it.joined.as_ref()?.generation)));
        assert_eq!((bench.state(), generations.len()), ("Stable", 1), "seed {seed}");
        let last = generations.first().unwrap().unwrap();
        assert_eq!(owners.range((last, 0)..).count(), 8, "seed {seed}");
    }
}
