//! Who holds a transactional id: fencing, resuming, running out of epochs, expiry and limits.

use ResponseError::*;
use skidway_records::Outcome::{Abort, Commit};

use super::Protocol::{Bumping, Old};
use super::*;

const LAST: i16 = i16::MAX - 1;

#[test]
fn a_new_instance_fences_the_last() {
    let mut bench = Bench::new();
    let [first, second] = [(); 2].map(|()| bench.init(None).unwrap());
    assert_eq!([first, second], [producer(1, 0), producer(1, 1)]);
    assert_eq!(bench.add(first, 0), refused(ProducerFenced));
    assert_eq!(bench.end(first, Abort, Bumping), refused(ProducerFenced));
    assert_eq!(bench.init(Some(first)), refused(ProducerFenced));
    assert_eq!(bench.add(producer(2, 1), 0), refused(InvalidProducerIdMapping));
    assert_eq!(bench.add(second, 0), Ok(()));
}

#[test]
fn a_new_instance_waits_until_the_open_transaction_is_aborted() {
    let (mut bench, _) = Bench::begun();
    assert_eq!(bench.init(None), refused(ConcurrentTransactions));
    assert_eq!(bench.init(None), Err(TransactionError::Completing));
    let decision = bench.complete();
    assert_eq!((decision.producer, decision.outcome), (producer(1, 1), Abort));
    assert_eq!(bench.init(None), Ok(producer(1, 2)));
}

#[test]
fn a_fenced_instance_cannot_take_the_id_back_before_its_successor_asks_again() {
    let (mut bench, old) = Bench::begun();
    bench.init(None).unwrap_err();
    bench.complete();
    assert_eq!(bench.init(Some(old)), refused(ProducerFenced));
    assert_eq!(bench.end(old, Abort, Bumping), refused(ProducerFenced));
}

#[test]
fn a_fenced_instance_cannot_abort_the_transaction_of_its_successor() {
    let mut bench = Bench::new();
    let old = bench.init(None).unwrap();
    let new = bench.begin();
    assert_eq!(bench.init(Some(old)), refused(ProducerFenced));
    assert_eq!(bench.end(new, Commit, Old), Ok(new));
}

#[test]
fn a_producer_bumps_its_own_epoch_once_however_often_it_asks() {
    let (mut bench, first) = Bench::begun();
    assert_eq!(bench.init(Some(first)), refused(ConcurrentTransactions));
    bench.complete();
    assert_eq!(bench.init(Some(first)), Ok(producer(1, 1)));
    bench.flush();
    bench.fail_over();
    assert_eq!(bench.init(Some(first)), Ok(producer(1, 1)));
}

#[test]
fn the_last_epoch_gives_way_to_a_new_producer_id() {
    let (mut bench, last) = (Bench::at_epoch(LAST), producer(1, LAST));
    assert_eq!(bench.init(Some(last)), Ok(producer(2, 0)));
    assert_eq!(bench.init(Some(last)), Ok(producer(2, 0)));
    assert_eq!(Bench::at_epoch(LAST).init(None), Ok(producer(2, 0)));
}

#[test]
fn a_commit_in_the_last_epoch_is_marked_under_the_old_producer_id() {
    let (mut bench, last) = (Bench::at_epoch(LAST), producer(1, LAST));
    bench.add(last, 0).unwrap();
    assert_eq!(bench.end(last, Commit, Bumping), Ok(producer(2, 0)));
    bench.flush();
    bench.fail_over();
    assert_eq!(bench.add(producer(2, 0), 0), Err(TransactionError::Completing));
    assert_eq!(bench.complete().producer, producer(1, i16::MAX));
    assert_eq!(bench.end(last, Commit, Bumping), Ok(producer(2, 0)));
    assert_eq!(bench.add(producer(2, 0), 0), Ok(()));
}

#[test]
fn the_epoch_that_a_last_timeout_takes_is_given_to_nobody() {
    let (mut bench, last) = (Bench::at_epoch(LAST), producer(1, LAST));
    bench.add(last, 0).unwrap();
    bench.pass(TIMEOUT);
    let marked = bench.complete().producer;
    assert_eq!(bench.add(marked, 0), refused(ProducerFenced));
    assert_eq!(bench.end(last, Abort, Bumping), Ok(producer(2, 0)));
    assert_eq!(bench.end(last, Abort, Bumping), Ok(producer(2, 0)));
}

#[test]
fn an_idle_id_is_forgotten_and_its_producer_starts_again() {
    let mut bench = Bench::new();
    let old = bench.init(None).unwrap();
    bench.pass(CONFIG.id_expiration - SECOND);
    assert!(bench.rules.describe(ID).is_some());
    bench.pass(CONFIG.expiration_check_interval);
    bench.flush();
    bench.fail_over();
    assert_eq!((bench.rules.list().len(), bench.memory.used()), (0, 0));
    assert_eq!(bench.add(old, 0), refused(InvalidProducerIdMapping));
    assert_eq!(bench.init(Some(old)), Ok(producer(2, 0)));
}

#[test]
fn an_id_whose_markers_are_unwritten_is_never_forgotten() {
    let (mut bench, producer) = Bench::begun();
    bench.end(producer, Commit, Old).unwrap();
    bench.pass(2 * CONFIG.id_expiration);
    assert_eq!(bench.complete().outcome, Commit);
}

#[test]
fn bad_ids_and_timeouts_are_refused() {
    let mut bench = Bench::new();
    let mut init =
        |id: &str, timeout| bench.ask(|it, cx, fresh| it.init(cx, id, None, timeout, fresh));
    assert_eq!(init("", TIMEOUT), refused(InvalidRequest));
    assert_eq!(init(&"x".repeat(1025), TIMEOUT), refused(InvalidRequest));
    assert_eq!(init(ID, Duration::ZERO), refused(InvalidTransactionTimeout));
    assert_eq!(init(ID, CONFIG.max_timeout + SECOND), refused(InvalidTransactionTimeout));
    assert_eq!(init(&"x".repeat(1024), CONFIG.max_timeout), Ok(producer(1, 0)));
}

#[test]
fn a_flood_of_ids_leaves_room_for_the_transactions_of_those_that_exist() {
    let mut bench = Bench::with_memory(64 << 10);
    let producer = bench.init(None).unwrap();
    let refusal = (0..1000).find_map(|id| {
        bench.ask(|it, cx, fresh| it.init(cx, &id.to_string(), None, TIMEOUT, fresh)).err()
    });
    assert_eq!(refusal, Some(PolicyViolation.into()));
    let added = (0..).take_while(|&it| bench.add(producer, it).is_ok()).count();
    assert!(added > 500 && bench.memory.used() <= bench.memory.limit());
    assert_eq!(bench.end(producer, Commit, Old), Ok(producer));
}

#[test]
fn too_many_partitions_are_refused_whole() {
    let (mut bench, producer) = Bench::begun();
    let many = Vec::from_iter((0..5000).map(|n| (format!("{n:249}").into(), 0)));
    let added = bench.ask(|it, cx, _| it.add(cx, ID, producer, &many, Old));
    assert_eq!(added, refused(PolicyViolation));
    assert_eq!(bench.state().partitions.iter().count(), 1);
}
