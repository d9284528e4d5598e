//! InitProducerId: an identity for an idempotent producer.

use std::ops::RangeInclusive;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Api, Call};
use crate::supervisor::Supervisor;

pub(super) struct InitProducerId;

impl Api for InitProducerId {
    type Request = InitProducerIdRequest;
    const VERSIONS: RangeInclusive<i16> = 0..=5;

    async fn handle(call: &Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
        let half_resumed = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
        let id = if request.transactional_id.is_some() || half_resumed {
            Err(ResponseError::InvalidRequest)
        } else {
            let id = call.shard.on_supervisor(Supervisor::producer_id).await;
            // Clients retry this one, as they would while Kafka waits for a block of ids.
            id.ok_or(ResponseError::CoordinatorLoadInProgress)
        };
        let response = InitProducerIdResponse::default();
        match id {
            Ok(id) => response
                .with_producer_id(id.0.into())
                .with_producer_epoch(0),
            Err(error) => response
                .with_error_code(error.code())
                .with_producer_epoch(-1),
        }
    }
}
