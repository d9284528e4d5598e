//! DeleteRecords: moving a log's start forward, on every in-sync replica.

use std::iter::repeat;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{Instant, Signal};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::delete_records_request::DeleteRecordsTopic;
use skidway_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use skidway_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use skidway_records::Offset;
use skidway_replica::Partition;
use skidway_security::acl::Operation::Delete;

use super::handler::{Api, Call};
use crate::api::access::Resource::Topic;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};

/// Stands for the high watermark.
const EVERYTHING: i64 = -1;

impl Api for DeleteRecordsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let denied = access.remove_denied(&mut self.topics, Delete, |it| Topic(&it.name));
        let refusals = reply(denied, repeat(Err(ResponseError::TopicAuthorizationFailed)));
        Authorization::<Self>::amend(|response| response.topics.extend(refusals.topics))
    }

    async fn handle(call: &Call, request: Self) -> DeleteRecordsResponse {
        let shard = &call.shard;
        let timeout = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
        let deadline = shard.env.host.now() + timeout;
        let mut requests = Vec::new();
        for asked in &request.topics {
            let topic = shard.replicas.topics.named(&asked.name).and_then(|topic| {
                if topic.metadata.is_internal() {
                    Err(ResponseError::InvalidTopicException)
                } else {
                    Ok(topic)
                }
            });
            requests.extend(asked.partitions.iter().map(|asked| {
                let id = topic.clone()?.partition_id(asked.partition_index);
                Ok((id, asked.offset))
            }));
        }
        // All are begun before any is waited for, so that they share the wait.
        let begun = shard.replicas.on_partitions(requests.clone(), begin).await;
        let waits = requests.into_iter().zip(begun);
        let waits = waits.map(|(request, start)| Ok((request?.0, (start?, deadline))));
        let answers = shard.replicas.on_partitions(waits.collect(), finish).await;

        reply(request.topics, answers.into_iter())
    }
}

fn reply(
    topics: Vec<DeleteRecordsTopic>,
    mut answers: impl Iterator<Item = Result<Offset, ResponseError>>,
) -> DeleteRecordsResponse {
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers);
        let partitions = partitions.map(|(asked, answer)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(Offset::to_wire(answer.ok()))
                .with_error_code(answer.err().map_or(0, |error| error.code()))
        });
        DeleteRecordsTopicResult::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

async fn begin(partition: Rc<Partition>, offset: i64) -> Result<Offset, ResponseError> {
    partition.leadership()?;
    let policy = partition.config().cleanup;
    if policy.compact && !policy.delete {
        return Err(ResponseError::PolicyViolation);
    }
    let committed = partition.log.high_watermark();
    let start = match offset {
        EVERYTHING => committed,
        _ if (0..=committed.0).contains(&offset) => Offset(offset),
        _ => {
            partition.confirm_leadership().await?;
            return Err(ResponseError::OffsetOutOfRange);
        }
    };
    let start = start.max(partition.log.start());
    partition.advance_start(start);
    Ok(start)
}

/// Waits until no replica that could take over would bring the records back.
async fn finish(
    partition: Rc<Partition>,
    (start, deadline): (Offset, Instant),
) -> Result<Offset, ResponseError> {
    let low_watermark = || Ok(partition.leadership()?.low_watermark(&partition));
    let signal = Rc::<Signal>::default();
    let _watch = partition.watch(&signal);
    // The timeout is for followers; as in Kafka, our own disk is waited for whatever it says.
    signal.until(|| partition.stored().start >= start || low_watermark().is_err()).await;
    let settled = signal.until(|| !low_watermark().is_ok_and(|low| low < start));
    let settled = partition.env.host.before(deadline, settled).await;
    settled.map_or(Err(ResponseError::RequestTimedOut), |()| low_watermark())
}
