//! Kafka v2 record batches and their codecs.
//!
//! Bytes are checked once, and a type remembers it. Read them in this order:
//!
//! - [`BatchHeader`]: the 61 bytes that open a batch, enough to index a log.
//! - [`CheckedBatch`]: a whole batch whose CRC holds. It can be read, searched and compacted.
//! - [`ValidBatch`]: a producer's batch that passed a topic's [`Rules`], ready to append.
//!
//! [`BatchBuilder`] makes new batches. Whatever may compress or inflate borrows a [`Codecs`]. A
//! node's threads each have [`ThreadCodecs`], which share one [`InflationPool`].

mod batch;
mod builder;
mod codec;
mod header;
mod ids;
mod record;
mod validate;
mod varint;

pub use batch::{Batches, CheckedBatch, RecordTime, check_split};
pub use builder::{BatchBuilder, Marker, Outcome, OutgoingBatch};
pub use codec::{
    Codec, Codecs, CodecsGuard, Compression, InflateError, InflationPool, MAX_INFLATED_SIZE,
    ThreadCodecs,
};
pub use header::{BatchError, BatchHeader, HEADER_SIZE, Producer, TimestampType};
pub use ids::*;
pub use record::{Header, Headers, ReadError, Record, Records};
pub use validate::{InvalidBatch, RecordError, RecordFault, Rules, ValidBatch};
