//! Whether a connection's next request may start, given the memory and the disk.

use std::task::Context;

use futures::FutureExt;
use skidway_protocol::{ApiKey, LENGTH_SIZE};

use super::Connection;
use crate::api::PendingProduce;
use crate::shard::request_memory::SMALL;

/// The produces that a connection may always have pending. Stock clients pipeline five.
const USUAL_PENDING_PRODUCES: usize = 8;
/// It may have up to this many, while all connections together could not have more than one for
/// each [`MEMORY_FOR_A_PENDING_PRODUCE`] of the node's memory.
const MAX_PENDING_PRODUCES: usize = 64;
const MEMORY_FOR_A_PENDING_PRODUCE: usize = 16 << 10;

impl Connection {
    pub(super) fn may_start(
        &mut self,
        cx: &mut Context<'_>,
        is_produce: bool,
        size: usize,
    ) -> bool {
        if self.answering.is_some() || self.response_queue.is_full() {
            return false;
        }
        if !is_produce {
            // If memory is what it waits for, the timer has it try again.
            let memory = &self.shard.env.reply_memory;
            let key = self.request_buffer.bytes()[LENGTH_SIZE..].first_chunk();
            let api = || ApiKey::try_from(i16::from_be_bytes(*key?)).ok();
            let fits = (size <= SMALL || !memory.is_spent())
                && (memory.overdraft_left() > 0 || !api().is_some_and(may_outgrow_its_request));
            return fits && self.produces.is_empty();
        }
        // Stop reading rather than refuse: TCP slows the producer, while an error would make it retry.
        let shard = &self.shard;
        // From half of the budget on, so that batches which wait for one slow disk cannot take it all.
        let memory = &shard.request_memory;
        let over_budget = self.produces.back().is_some_and(PendingProduce::holds_memory)
            && (memory.is_short() || memory.budget.available() < memory.budget.limit() / 2);
        if over_budget || self.has_enough_pending() {
            return false;
        }
        if self.admission.is_none() && shard.replicas.append_queue.is_open() {
            return true;
        }
        let queue = || shard.replicas.append_queue.admit(|| ()).boxed_local();
        let admitted = self.admission.get_or_insert_with(queue).poll_unpin(cx);
        self.admission.take_if(|_| admitted.is_ready()).is_some()
    }

    fn has_enough_pending(&self) -> bool {
        let (pending, memory) = (self.produces.len(), self.shard.env.node.resources.memory);
        pending >= USUAL_PENDING_PRODUCES
            && (pending == MAX_PENDING_PRODUCES
                || pending * self.permit.connections() > memory / MEMORY_FOR_A_PENDING_PRODUCE)
    }

    /// It may wait for long, and must not keep producers' memory from them meanwhile. A member that
    /// waits for the rest of its group must not keep consumers' either.
    pub(super) fn charge_waiting_request(&mut self, api: ApiKey, size: usize) {
        let env = &self.shard.env;
        let waits_for_group = matches!(api, ApiKey::JoinGroup | ApiKey::SyncGroup);
        self.answering_charge =
            Some(if waits_for_group && size <= self.shard.group_memory.available() {
                self.shard.group_memory.charge(size)
            } else {
                self.client_holds_memory = waits_for_group || api == ApiKey::Fetch;
                env.reply_memory.charge(size)
            });
    }
}

/// Whether the reply may be large, and of no size that we could choose.
fn may_outgrow_its_request(api: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        api,
        Metadata
            | OffsetFetch
            | ListGroups
            | DescribeGroups
            | ConsumerGroupDescribe
            | DescribeConfigs
            | DescribeTopicPartitions
            | DescribeLogDirs
            | ListPartitionReassignments
            | DescribeAcls
            | DescribeClientQuotas
            | DescribeUserScramCredentials
            | DescribeProducers
            | DescribeTransactions
            | ListTransactions
    )
}
