//! Checked reading of the fields that messages between nodes share.

use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, WIPOffset};
use skidway_records::NodeId;
use uuid::Uuid;

/// A host name of the greatest length, with brackets and a port.
const MAX_ADDRESS: usize = 262;

/// Bytes that no node of this version would have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

/// Fails with `what` unless `condition` holds.
pub fn require(condition: bool, what: &'static str) -> Result<(), Malformed> {
    condition.then_some(()).ok_or(Malformed(what))
}

/// The bytes of a finished table.
pub fn finish<T>(mut builder: FlatBufferBuilder<'_>, root: WIPOffset<T>) -> Bytes {
    builder.finish_minimal(root);
    Bytes::copy_from_slice(builder.finished_data())
}

/// Checks a node id.
pub fn node(value: i32) -> Result<NodeId, Malformed> {
    NodeId::from_wire(value).ok_or(Malformed("node id"))
}

/// Checks a `host:port`.
pub fn address(text: &str) -> Result<String, Malformed> {
    let printable = text.bytes().all(|byte| byte.is_ascii_graphic());
    require(printable && text.len() <= MAX_ADDRESS, "address").map(|()| text.into())
}

/// Checks the name of a release.
pub fn release(text: &str) -> Result<String, Malformed> {
    address(text).or(Err(Malformed("release")))
}

/// An id as Kafka's tools print it.
pub fn kafka_text(id: Uuid) -> String {
    skidway_records::TopicId(id).to_string()
}
