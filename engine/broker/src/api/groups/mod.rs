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

use skidway_protocol::messages;

use super::handler::Route;

pub(super) const ROUTES: &[Route] = &[
    Route::of::<messages::OffsetCommitRequest>(),
    Route::of::<messages::TxnOffsetCommitRequest>(),
    Route::of::<messages::HeartbeatRequest>(),
    Route::of::<messages::ConsumerGroupHeartbeatRequest>(),
    Route::of::<messages::OffsetFetchRequest>(),
    Route::of::<messages::FindCoordinatorRequest>(),
    Route::of::<messages::JoinGroupRequest>(),
    Route::of::<messages::SyncGroupRequest>(),
    Route::of::<messages::LeaveGroupRequest>(),
    Route::of::<messages::ListGroupsRequest>(),
    Route::of::<messages::DescribeGroupsRequest>(),
    Route::of::<messages::ConsumerGroupDescribeRequest>(),
    Route::of::<messages::DeleteGroupsRequest>(),
    Route::of::<messages::OffsetDeleteRequest>(),
];
