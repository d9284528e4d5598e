//! The hot paths as workloads, which `times.rs` times and `instructions.rs` counts.
//!
//! Read [`Workload`] first. [`with_workloads`] lists them all.

pub mod index;
pub mod log;
pub mod protocol;
pub mod records;
mod samples;

/// How many operations make a round.
pub const ROUND: u64 = 100;

/// An operation, with all that it needs. Up to [`ROUND`] operations follow each refill.
///
/// It does no real I/O, and depends on no real clock or unseeded randomness. An operation that
/// fails panics, so that an error's path is never measured in its place.
pub trait Workload {
    /// Makes what the next round uses up, and clears away after the last. It is not measured.
    fn refill(&mut self) {}

    /// Does the operation once.
    fn operate(&mut self);
}

impl<F: FnMut()> Workload for F {
    fn operate(&mut self) {
        self();
    }
}

/// Readies `workload` for a round, after one that has made its contexts and grown its buffers.
pub fn warmed(mut workload: impl Workload + 'static) -> Box<dyn Workload> {
    workload.refill();
    (0..ROUND).for_each(|_| workload.operate());
    workload.refill();
    Box::new(workload)
}

/// Calls the macro `$then` with `NAME = WORKLOAD,` for every workload.
#[macro_export]
macro_rules! with_workloads {
    ($then:ident) => {
        use skidway_records::Codec;
        use $crate::records::{LARGE, SMALL};
        use $crate::{index, log, protocol, records};

        $then! {
            produce_encode_1 = protocol::encode_produce(1),
            produce_decode_1 = protocol::decode_produce(1),
            produce_decode_100 = protocol::decode_produce(100),
            produce_reply_1 = protocol::reply_to_produce(1),
            produce_reply_100 = protocol::reply_to_produce(100),
            fetch_decode_16 = protocol::decode_fetch(16),
            fetch_reply_1 = protocol::reply_to_fetch(1, LARGE),
            fetch_reply_100 = protocol::reply_to_fetch(100, LARGE),
            fetch_reply_100_small = protocol::reply_to_fetch(100, SMALL),

            build_plain = records::build(Codec::None),
            build_gzip = records::build(Codec::Gzip),
            build_snappy = records::build(Codec::Snappy),
            build_lz4 = records::build(Codec::Lz4),
            build_zstd = records::build(Codec::Zstd),
            validate_small = records::validate(SMALL, Codec::None),
            validate_plain = records::validate(LARGE, Codec::None),
            validate_gzip = records::validate(LARGE, Codec::Gzip),
            validate_snappy = records::validate(LARGE, Codec::Snappy),
            validate_lz4 = records::validate(LARGE, Codec::Lz4),
            validate_zstd = records::validate(LARGE, Codec::Zstd),
            consume_plain = records::consume(),

            append_small = log::append(SMALL),
            append_large = log::append(LARGE),
            append_replicated = log::append_replicated(LARGE),
            commit_16 = log::commit(16),
            read_tail = log::read_tail(),
            index_note = index::note(),
            index_lookup = index::look_up(),
        }
    };
}
