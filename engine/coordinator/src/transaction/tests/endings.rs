//! How transactions end: in both protocols, by timeout, and across a change of coordinator.

use ResponseError::*;
use skidway_records::Outcome::{Abort, Commit};

use super::Protocol::{Bumping, Old};
use super::*;

#[test]
fn markers_wait_until_the_outcome_is_committed() {
    let (mut bench, producer) = Bench::begun();
    bench.add(producer, 2).unwrap();
    let (earlier, _) = bench.rules.take_batches();
    bench.end(producer, Commit, Old).unwrap();
    bench.rules.on_committed(earlier);
    assert!(bench.rules.last_write(ID) > earlier);
    assert_eq!(bench.rules.next_decision(), None);
    let decision = bench.complete();
    let partitions = Vec::from_iter(decision.partitions.iter().map(|(_, index)| index));
    assert_eq!((decision.producer, decision.bumped, partitions), (producer, false, vec![0, 2]));
}

#[test]
fn the_old_protocol_repeats_an_end_but_does_not_reverse_it() {
    let mut bench = Bench::new();
    let producer = bench.init(None).unwrap();
    assert_eq!(bench.end(producer, Abort, Old), refused(InvalidTxnState));
    bench.add(producer, 0).unwrap();
    bench.end(producer, Commit, Old).unwrap();
    bench.complete();
    assert_eq!(bench.end(producer, Commit, Old), Ok(producer));
    assert_eq!(bench.end(producer, Abort, Old), refused(InvalidTxnState));
    assert_eq!(bench.rules.next_decision(), None);
}

#[test]
fn a_repeated_end_and_a_restatement_wait_for_a_write_of_their_own() {
    let (mut bench, producer) = Bench::begun();
    bench.end(producer, Commit, Old).unwrap();
    bench.complete();
    let (state, decided) = (bench.state().clone(), bench.rules.last_write(ID));
    bench.end(producer, Commit, Old).unwrap();
    let repeated = bench.rules.last_write(ID);
    bench.flush();
    for id in [ID, "unknown"] {
        bench.rules.rewrite_state(bench.cx(), id);
        assert!(decided < repeated && repeated < bench.rules.last_write(id));
    }
    bench.flush();
    bench.fail_over();
    assert_eq!(Vec::from_iter(bench.rules.list()), [(&ID.into(), &state)]);
}

#[test]
fn a_repeated_bumping_end_gets_the_same_epoch() {
    let (mut bench, first) = Bench::begun();
    assert_eq!(bench.end(first, Commit, Bumping), Ok(producer(1, 1)));
    assert_eq!(bench.end(first, Commit, Bumping), Err(TransactionError::Completing));
    assert!(bench.complete().bumped);
    assert_eq!(bench.end(first, Commit, Bumping), Ok(producer(1, 1)));
    assert_eq!(bench.end(first, Abort, Bumping), refused(InvalidTxnState));
    assert_eq!(bench.end(producer(1, 1), Commit, Bumping), refused(InvalidTxnState));
}

#[test]
fn a_delayed_bumping_end_leaves_the_next_transaction_open() {
    let (mut bench, first) = Bench::begun();
    let second = bench.end(first, Commit, Bumping).unwrap();
    bench.complete();
    bench.add(second, 0).unwrap();
    assert_eq!(bench.end(first, Commit, Bumping), refused(ProducerFenced));
    assert_eq!(bench.state().state, State::Ongoing);
}

#[test]
fn a_fenced_instance_does_not_take_its_successors_commit_for_its_own() {
    let mut bench = Bench::new();
    let old = bench.init(None).unwrap();
    let new = bench.begin();
    bench.end(new, Commit, Old).unwrap();
    bench.complete();
    assert_eq!(bench.end(old, Commit, Bumping), refused(ProducerFenced));
}

#[test]
fn aborting_nothing_fences_a_write_that_is_on_its_way() {
    let mut bench = Bench::new();
    let first = bench.init(None).unwrap();
    assert_eq!(bench.end(first, Abort, Bumping), Ok(producer(1, 1)));
    assert_eq!(bench.complete().partitions, Partitions::default());
    assert_eq!(bench.add(first, 0), refused(ProducerFenced));
}

#[test]
fn verifications_are_ordered_among_the_markers() {
    let (mut bench, producer) = Bench::begun();
    let asked = [("a".into(), 0), ("a".into(), 1)];
    let (before, included) = bench.rules.verify(ID, producer, &asked).unwrap();
    assert_eq!(included, [true, false]);
    bench.end(producer, Abort, Old).unwrap();
    assert_eq!(bench.rules.verify(ID, producer, &asked), Err(TransactionError::Completing));
    let marker = bench.complete().serial;
    let (after, included) = bench.rules.verify(ID, producer, &asked).unwrap();
    assert_eq!(included, [false, false]);
    assert!(before <= marker && marker < after);
}

#[test]
fn a_transaction_times_out_from_its_first_partition_and_its_producer_can_resume() {
    let (mut bench, slow) = Bench::begun();
    assert!(bench.pass(TIMEOUT - SECOND).is_empty());
    bench.add(slow, 1).unwrap();
    assert_eq!(bench.pass(SECOND), [ID.into()]);
    assert_eq!(bench.complete().outcome, Abort);
    assert_eq!(bench.end(slow, Commit, Old), refused(ProducerFenced));
    assert_eq!(bench.end(slow, Commit, Bumping), refused(InvalidTxnState));
    assert_eq!(bench.init(Some(slow)), Ok(producer(1, 1)));
}

#[test]
fn a_new_coordinator_gives_a_transaction_what_is_left_of_its_time() {
    let (mut bench, _) = Bench::begun();
    bench.flush();
    bench.pass(4 * SECOND);
    bench.fail_over();
    assert!(bench.pass(5 * SECOND).is_empty());
    assert_eq!(bench.pass(SECOND), [ID.into()]);
}

#[test]
fn a_new_coordinator_finishes_what_was_decided() {
    let (mut bench, producer) = Bench::begun();
    bench.end(producer, Commit, Bumping).unwrap();
    let first = bench.complete();
    bench.fail_over();
    assert!(bench.pass(2 * TIMEOUT).is_empty());
    assert_eq!(bench.complete(), first);
    assert_eq!(bench.rules.completing(), 0);
}

#[test]
fn a_completion_shares_the_next_flush_or_soon_gets_its_own() {
    let (mut bench, producer) = Bench::begun();
    bench.end(producer, Commit, Old).unwrap();
    bench.complete();
    assert_eq!(bench.rules.backlog(), 0);
    bench.add(producer, 0).unwrap();
    bench.flush();
    assert_eq!(bench.log.len(), 5);

    bench.end(producer, Commit, Old).unwrap();
    bench.complete();
    bench.pass(SECOND);
    bench.flush();
    bench.fail_over();
    assert_eq!(bench.state().state, State::Complete(Commit));
}
