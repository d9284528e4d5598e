//! The APIs of consumer groups. Each translates, and asks the coordinator.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod fields;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;
mod txn_offset_commit;

use super::handler::Route;

pub(super) const ROUTES: &[Route] = &[
    Route::of::<offset_commit::OffsetCommit>(),
    Route::of::<txn_offset_commit::TxnOffsetCommit>(),
    Route::of::<heartbeat::Heartbeat>(),
    Route::of::<consumer_group_heartbeat::ConsumerGroupHeartbeat>(),
    Route::of::<offset_fetch::OffsetFetch>(),
    Route::of::<find_coordinator::FindCoordinator>(),
    Route::of::<join_group::JoinGroup>(),
    Route::of::<sync_group::SyncGroup>(),
    Route::of::<leave_group::LeaveGroup>(),
    Route::of::<list_groups::ListGroups>(),
    Route::of::<describe_groups::DescribeGroups>(),
    Route::of::<consumer_group_describe::ConsumerGroupDescribe>(),
    Route::of::<delete_groups::DeleteGroups>(),
    Route::of::<offset_delete::OffsetDelete>(),
];
