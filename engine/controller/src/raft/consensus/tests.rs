use fastrand::Rng;
use raft::eraftpb::EntryType;
use skidway_records::NodeId;

use super::*;
use crate::raft::membership::Member;
use crate::raft::message::Message;

fn member(node: i32, votes: bool) -> Member {
    Member { node: NodeId(node), directory: Uuid::nil(), address: String::new(), votes }
}

/// Node 1, whose Raft id is 1, as the founder among `voters`. Its first write is under way.
fn founder(voters: i32, seed: u64) -> Consensus {
    let mut consensus = Consensus::new(1, Log::default(), seed);
    let voters = (1..=voters).map(|node| member(node, true));
    consensus.found(Uuid::max(), &Membership::of_voters(voters), &[]);
    consensus
}

fn flush(consensus: &mut Consensus) {
    consensus.advance();
    while !consensus.is_flushed() {
        consensus.written();
        consensus.advance();
    }
}

#[test]
fn a_sole_voter_tells_observers_of_no_term_that_a_crash_could_take_back() {
    let mut consensus = Consensus::new(1, Log::default(), 0);
    let members = Membership::of_voters([member(1, true), member(2, false)].into_iter());
    consensus.found(Uuid::max(), &members, &[]);
    flush(&mut consensus);
    consensus.stand();
    consensus.advance();
    assert!(consensus.leads() && consensus.outbox.is_empty());
    flush(&mut consensus);
    assert_eq!(consensus.outbox[0].term, consensus.term());
}

#[test]
fn a_follower_answers_heartbeats_but_not_appends_while_its_disk_is_behind() {
    let mut consensus = founder(3, 0);
    flush(&mut consensus);
    let mut message = eraftpb::Message {
        msg_type: MessageType::MsgAppend,
        term: 1,
        index: 1,
        log_term: 1,
        ..Default::default()
    };
    let entry = message.entries.push_default();
    (entry.index, entry.term) = (2, 1);
    consensus.step(2, message.clone());
    message.msg_type = MessageType::MsgHeartbeat;
    consensus.step(2, message);
    let sent = |it: &Consensus| it.outbox.iter().map(|m| m.msg_type).collect::<Vec<_>>();
    consensus.advance();
    assert_eq!(sent(&consensus), [MessageType::MsgHeartbeatResponse]);
    flush(&mut consensus);
    assert_eq!(sent(&consensus)[1..], [MessageType::MsgAppendResponse]);
}

fn any_members(random: &mut Rng) -> Membership {
    let voter = member(random.i32(1..5), true);
    let others = (0..random.usize(..5)).map(|_| member(random.i32(1..5), random.bool()));
    Membership::of_voters(others.chain([voter]))
}

/// A message whose numbers lie close to the receiver's, where the assertions are.
fn any_message(receiver: &Consensus, random: &mut Rng) -> eraftpb::Message {
    use MessageType::*;
    let kinds = [
        MsgAppend,
        MsgAppendResponse,
        MsgHeartbeat,
        MsgHeartbeatResponse,
        MsgRequestPreVote,
        MsgRequestPreVoteResponse,
        MsgRequestVote,
        MsgRequestVoteResponse,
        MsgSnapshot,
        MsgTimeoutNow,
    ];
    let (term, last) = (receiver.term(), receiver.last_index());
    let near = |random: &mut Rng, value: u64| match random.usize(..20) {
        0 => 0,
        1..12 => value,
        _ => (value + 2).saturating_sub(random.u64(..6)),
    };
    let mut message = eraftpb::Message {
        msg_type: random.choice(kinds).unwrap(),
        term: near(random, term),
        index: near(random, last),
        log_term: near(random, receiver.raft.raft.raft_log.last_term()),
        commit: near(random, last),
        commit_term: near(random, term),
        reject: random.usize(..4) == 0,
        reject_hint: near(random, last),
        ..Default::default()
    };
    for _ in 0..random.usize(..3) {
        let entry = message.entries.push_default();
        entry.term = near(random, term);
        if random.usize(..4) == 0 {
            entry.entry_type = EntryType::EntryConfChange;
            entry.context = any_members(random).encode();
        }
    }
    if message.msg_type == MsgSnapshot {
        let at = (near(random, last + 1).max(1), near(random, term).max(1));
        message.set_snapshot(Snapshot::new(Uuid::max(), at, &any_members(random), &[]).to_raft());
    }
    message
}

#[test]
fn no_message_in_any_state_causes_a_panic_or_a_log_that_cannot_be_read_back() {
    let mut led = 0;
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut consensus = match random.i32(0..4) {
            0 => Consensus::new(1, Log::default(), seed),
            voters => founder(voters, seed),
        };
        let (mut file, mut point) = (Vec::new(), None);
        for _ in 0..200 {
            match random.usize(..16) {
                0..3 => flush(&mut consensus),
                3 if !consensus.is_flushed() => consensus.written(),
                4 => (0..5).for_each(|_| consensus.tick()),
                5 => consensus.stand(),
                6 => match point.take() {
                    None => point = consensus.can_snapshot().then(|| consensus.snapshot_point()),
                    Some(point) => _ = consensus.compact(point.with_state(&[])),
                },
                7 if consensus.can_propose() => consensus.propose(vec![1]),
                _ => {
                    let encoded = Message::new(any_message(&consensus, &mut random)).encode();
                    if let Ok(message) = Message::decode(&encoded) {
                        consensus.step(random.u64(1..5), message.raft);
                    }
                }
            }
            consensus.advance();
            led += usize::from(consensus.leads());
            consensus.outbox.drain(..).for_each(|message| drop(Message::new(message).encode()));
            for effect in consensus.effects.drain(..) {
                match effect {
                    Effect::Write(Write::Replace(bytes)) => file = vec![bytes],
                    Effect::Write(Write::Append(bytes)) => file.push(bytes),
                    _ => {}
                }
            }
        }
        let restarted = Consensus::new(1, Log::replay(&file).unwrap(), seed);
        assert_eq!(restarted.last_index(), consensus.last_index(), "seed {seed}");
        assert_eq!(restarted.term(), consensus.term(), "seed {seed}");
    }
    assert!(led > 300, "it led in only {led} steps");
}
