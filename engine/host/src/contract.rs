//! The tests that every host must pass, so that the simulator behaves like the real host.
//!
//! A host's tests call [`contract_tests!`](crate::contract_tests) with a function that runs one
//! [`Case`] on a fresh machine. Each host has its own tests for what survives a crash.
#![allow(missing_docs, reason = "a case is named for its claim")]

pub mod disk;
pub mod document;
pub mod mail;
pub mod network;
pub mod tasks;

use std::cell::Cell;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::future::{Either, select};

use crate::mail::UnopenedMailbox;
use crate::{Host, LocalFuture, Machine, ThreadRole};

/// How long a case waits to see that something does not happen.
const A_WHILE: Duration = Duration::from_millis(20);

/// A thread that takes longer than this has hung.
const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// The directory and the address that a case may use.
#[derive(Clone, Debug)]
pub struct TestSite {
    /// An empty directory.
    pub dir: PathBuf,
    /// An address that the machine can listen on and dial.
    pub ip: IpAddr,
}

/// One test. It starts threads, which panic if the host breaks the contract.
#[derive(Clone, Copy)]
pub struct Case(pub fn(&CaseRunner));

impl Case {
    /// Starts its threads, as shards 0 to 2 at most.
    pub fn start(self, machine: &dyn Machine, site: TestSite) -> CaseOutcome {
        let runner =
            CaseRunner { machine, site, threads: Cell::new(0), unfinished: Arc::default() };
        self.0(&runner);
        CaseOutcome(runner.unfinished)
    }
}

/// The outcome of a [`Case`].
#[must_use]
pub struct CaseOutcome(Arc<AtomicUsize>);

impl CaseOutcome {
    /// Panics unless every thread ran to its end. Call it once the machine has stopped.
    pub fn assert_passed(self) {
        assert_eq!(self.0.load(SeqCst), 0, "threads did not finish");
    }
}

/// Starts the threads of a [`Case`].
pub struct CaseRunner<'a> {
    machine: &'a dyn Machine,
    site: TestSite,
    threads: Cell<usize>,
    unfinished: Arc<AtomicUsize>,
}

impl CaseRunner<'_> {
    /// Runs `main` on the next shard.
    pub fn thread(&self, main: impl AsyncFnOnce(Host, TestSite) + Send + 'static) {
        let role = ThreadRole::Shard(self.threads.replace(self.threads.get() + 1));
        let (site, unfinished) = (self.site.clone(), Arc::clone(&self.unfinished));
        unfinished.fetch_add(1, SeqCst);
        let main = move |host: Host| -> LocalFuture<()> {
            Box::pin(async move {
                // Poll the deadline first, or its wake-up would hide a wake-up that was lost.
                let (deadline, main) = (host.sleep(HANG_TIMEOUT), Box::pin(main(host, site)));
                let finished = matches!(select(deadline, main).await, Either::Right(_));
                assert!(finished, "{role:?} hung");
                unfinished.fetch_sub(1, SeqCst);
            })
        };
        self.machine.spawn(role, Box::new(main)).unwrap();
    }

    fn mailboxes<T, const N: usize>(&self) -> [UnopenedMailbox<T>; N] {
        let mut boxes = crate::mail::connect(self.machine, N).unwrap().into_iter();
        std::array::from_fn(|_| boxes.next().unwrap())
    }
}

async fn eventually(host: &Host, condition: impl Fn() -> bool) {
    while !condition() {
        host.sleep(Duration::from_millis(1)).await;
    }
}

#[track_caller]
fn kind<T>(result: io::Result<T>) -> io::ErrorKind {
    result.err().expect("it should fail").kind()
}

/// Bytes with a prime period, so that a misplaced block or slice is noticed.
fn pattern(seed: u8, len: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..65_521_u32).map(|index| (index + index / 251) as u8 ^ seed));
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

/// Declares a `#[test]` for each case, which hands it to `$run`, a `fn(Case)`.
#[macro_export]
macro_rules! contract_tests {
    ($run:path) => {
        $crate::contract_tests! {
            $run,
            on_one_thread: [
                disk::open_modes_find_keep_and_empty_a_file,
                disk::a_missing_name_is_not_found,
                disk::buffers_land_back_to_back_and_a_hole_reads_as_zeros,
                disk::a_write_takes_any_number_of_buffers,
                disk::many_writes_can_be_in_flight,
                disk::a_read_is_short_only_at_the_end,
                disk::a_chunk_is_read_into_piece_by_piece,
                disk::a_file_is_cut_and_extended_to_any_length,
                disk::allocating_extends_a_file_and_changes_no_byte,
                disk::dropping_an_operation_cancels_nothing,
                disk::a_listing_is_sorted_and_gives_kinds_and_lengths,
                disk::renaming_replaces_a_file_and_moves_a_directory_whole,
                disk::a_removed_file_keeps_working_while_it_is_open,
                disk::only_an_empty_directory_is_removed,
                disk::a_lock_excludes_until_it_is_dropped,
                disk::available_space_is_part_of_the_total,
                disk::a_directory_and_its_file_are_on_one_mount,
                document::a_document_is_replaced_whole,
                document::an_older_document_is_read_and_a_newer_one_refused,
                document::a_document_that_was_cut_is_damaged,
                network::both_ends_agree_on_their_addresses,
                network::a_port_has_one_listener_until_it_is_dropped,
                network::a_port_with_no_listener_refuses,
                network::an_address_without_a_port_is_an_error,
                network::every_connection_of_a_burst_is_accepted,
                network::receiving_appends_no_more_than_the_limit,
                network::a_socket_is_readable_when_bytes_or_the_end_arrive,
                network::the_end_is_seen_when_it_comes_with_the_last_bytes,
                network::a_queue_of_any_shape_arrives_in_order_before_the_end,
                network::a_sender_waits_for_its_reader_while_another_task_receives,
                network::sending_to_a_closed_socket_fails,
                tasks::a_sleep_never_ends_early,
                tasks::a_near_deadline_overtakes_far_ones,
                tasks::a_dropped_timer_wakes_nobody,
                tasks::a_timer_wakes_the_task_that_polled_it_last,
                tasks::the_wall_clock_counts_milliseconds_since_1970,
                tasks::random_numbers_differ_and_use_every_bit,
                tasks::tasks_start_when_their_spawner_yields,
                tasks::a_task_that_only_yields_starves_nothing,
                tasks::background_tasks_and_ordinary_ones_do_not_starve_each_other,
                tasks::a_task_that_wakes_itself_runs_again,
            ],
            across_threads: [
                mail::notifications_that_were_not_received_yet_merge,
                mail::a_notifier_wakes_a_sleeping_thread,
                mail::no_wake_up_is_lost_in_a_ping_pong,
                mail::a_backlog_arrives_in_order_from_every_thread,
                mail::a_backlog_moves_while_another_task_waits_for_mail,
                network::a_socket_moves_to_another_thread_with_its_unread_bytes,
                tasks::a_thread_drops_its_other_tasks_when_it_ends,
                tasks::threads_agree_on_the_time_and_the_boot,
            ]
        }
    };
    (
        $run:path,
        on_one_thread: [$($topic:ident::$claim:ident,)*],
        across_threads: [$($wide_topic:ident::$wide_claim:ident,)*]
    ) => {
        $(#[test]
        fn $claim() {
            $run($crate::contract::Case(|runner| runner.thread($crate::contract::$topic::$claim)));
        })*
        $(#[test]
        fn $wide_claim() {
            $run($crate::contract::Case($crate::contract::$wide_topic::$wide_claim));
        })*
    };
}
