//! Requests from one broker to another.
//!
//! They use the peer port, so they need no login of the client port's. A shard has one [`line`] to
//! each node that it calls, and the other end is a [`desk`] on whichever shard took the connection.
//! A frame's header is empty, and its payload is one Kafka request or response without its length.
//! Answers come in any order.

mod desk;
mod line;

use std::rc::Rc;

use bytes::{Buf, Bytes, BytesMut};
use skidway_host::LocalFuture;
use skidway_protocol::{
    ApiRequest, DecodeError, LENGTH_SIZE, Request, decode_response, encode_request, encode_response,
};
use skidway_records::NodeId;

pub(crate) use self::desk::accept;
pub(crate) use self::line::Lines;
use crate::shard::Shard;
use crate::survey::Watermarks;
use crate::transactions::{AddPartitionsService, WriteMarkersService};

const SERVICES: &[Entry] = &[
    Entry::of::<AddPartitionsService>(),
    Entry::of::<WriteMarkersService>(),
    Entry::of::<Watermarks>(),
];

/// A request that brokers serve for each other. It runs on any shard of the node that is called.
pub(crate) trait Service: 'static {
    type Request: ApiRequest;

    /// Changing it takes a new version of the peer protocol.
    const VERSION: i16;

    async fn serve(shard: &Rc<Shard>, request: Self::Request) -> AnswerOf<Self>;
}

pub(crate) type AnswerOf<S> = <<S as Service>::Request as ApiRequest>::Response;

/// The node could not be reached, or was lost. It may have served the request, or may yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unanswered;

/// Has `node`, which may be this one, serve `request`. It takes as long as the service does, unless
/// the node falls silent or is fenced. Dropping the future cancels nothing on another node.
pub(crate) async fn call<S: Service>(
    shard: &Rc<Shard>,
    node: NodeId,
    request: S::Request,
) -> Result<AnswerOf<S>, Unanswered> {
    if node == shard.node_id() {
        return Ok(S::serve(shard, request).await);
    }
    let line = shard.lines.to(shard, node);
    let (id, mut frame) = (line.next_id(), BytesMut::new());
    encode_request(&mut frame, S::VERSION, id, None, &request).map_err(unanswered)?;
    let answer = line.ask(id, without_length(frame)).await?;
    Ok(decode_response(answer, S::VERSION).map_err(unanswered)?.1)
}

type Serving = LocalFuture<Option<Bytes>>;

/// An entry in the table of services.
struct Entry {
    key: i16,
    version: i16,
    start: fn(Rc<Shard>, Request) -> Result<Serving, DecodeError>,
}

impl Entry {
    const fn of<S: Service>() -> Self {
        Self {
            key: S::Request::KEY,
            version: S::VERSION,
            start: |shard, request| {
                let (header, decoded) = (request.header(), request.decode()?);
                Ok(Box::pin(async move {
                    let (answer, mut frame) = (S::serve(&shard, decoded).await, BytesMut::new());
                    (encode_response(&mut frame, header, &answer).map_err(unanswered)).ok()?;
                    Some(without_length(frame))
                }))
            },
        }
    }
}

fn without_length(mut frame: BytesMut) -> Bytes {
    frame.advance(LENGTH_SIZE);
    frame.freeze()
}

fn unanswered(error: impl std::error::Error) -> Unanswered {
    tracing::warn!(%error, "a call between brokers failed");
    Unanswered
}
