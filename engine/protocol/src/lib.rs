//! Framing, guarded decoding and zero-copy encoding of Kafka's protocol.
//!
//! Start with [`Request`]. A server cuts frames with [`split_request`], reads each with
//! [`Request::parse`] and [`Request::decode`], and answers with [`encode_response`]. A client uses
//! [`encode_request`], [`split_response`] and [`decode_response`].
//!
//! The message types are `kafka-protocol`'s, re-exported as [`messages`]. Never call their own
//! `decode` on another machine's bytes: it allocates whatever array length they claim. The two
//! APIs that carry records have faster, hand-written paths in [`produce`] and [`fetch`].

pub mod fetch;
mod fields;
mod frame;
mod guard;
pub mod planned;
pub mod produce;
pub mod release;
pub mod report;
mod request;
mod response;
mod routing;
#[cfg(feature = "sasl")]
pub mod sasl;
pub mod shards;
mod throttle_time;

pub use frame::{FrameError, LENGTH_SIZE, request_size, split_request, split_response};
pub use guard::{DecodeError, MAX_REQUEST_FIELDS};
pub use kafka_protocol::messages::ApiKey;
pub use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Message, Request as ApiRequest, StrBytes,
};
pub use kafka_protocol::{ResponseError, messages};
pub use request::{Request, RequestHeader, encode_request};
pub use response::{EncodeError, decode_response, encode_response};
pub use routing::{CurrentLeader, Endpoint, TopicRef};
pub use throttle_time::ThrottleTime;
pub use uuid::Uuid;
