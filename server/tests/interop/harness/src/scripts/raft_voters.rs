//! AddRaftVoter and RemoveRaftVoter.

use anyhow::{Context, Result};
use skidway_protocol::Uuid;
use skidway_protocol::messages::add_raft_voter_request::Listener;
use skidway_protocol::messages::{
    AddRaftVoterRequest, DescribeClusterRequest, RemoveRaftVoterRequest,
};

use super::describe_quorum;
use super::setup::text;
use crate::session::Session;

/// The requests that remove, and add again, a voter that does not lead.
fn requests(s: &mut Session) -> Result<(RemoveRaftVoterRequest, AddRaftVoterRequest)> {
    let cluster = Some(s.call(0, &DescribeClusterRequest::default())?.cluster_id);
    let reply = s.call(2, &describe_quorum::of_metadata())?;
    let quorum = &reply.topics[0].partitions[0];
    let mut voters = quorum.current_voters.iter();
    let voter = voters.find(|voter| voter.replica_id != quorum.leader_id).context("no follower")?;
    let node = reply.nodes.iter().find(|node| node.node_id == voter.replica_id);
    let known = &node.context("a voter has no address")?.listeners[0];
    let listener = Listener::default()
        .with_name(known.name.clone())
        .with_host(known.host.clone())
        .with_port(known.port);
    let remove = RemoveRaftVoterRequest::default()
        .with_cluster_id(cluster.clone())
        .with_voter_id(voter.replica_id.0)
        .with_voter_directory_id(voter.replica_directory_id);
    let add = AddRaftVoterRequest::default()
        .with_cluster_id(cluster)
        .with_timeout_ms(20_000)
        .with_voter_id(voter.replica_id.0)
        .with_voter_directory_id(voter.replica_directory_id)
        .with_listeners(vec![listener]);
    Ok((remove, add))
}

fn note_voter_count(s: &mut Session, step: &str) -> Result<()> {
    let reply = s.call(2, &describe_quorum::of_metadata())?;
    s.note(step, &reply.topics[0].partitions[0].current_voters.len());
    Ok(())
}

pub(super) fn remove(s: &mut Session) -> Result<()> {
    let (remove, add) = requests(s)?;
    s.ask("another cluster", &remove.clone().with_cluster_id(Some(text("other"))))?;
    s.ask("an unknown node", &remove.clone().with_voter_id(7))?;
    s.ask("another directory", &remove.clone().with_voter_directory_id(Uuid::from_u128(404)))?;
    s.ask("a voter", &remove)?;
    note_voter_count(s, "voters left")?;
    s.wait_until("it votes again", |s| Ok(s.call(0, &add)?.error_code == 0))
}

pub(super) fn add(s: &mut Session) -> Result<()> {
    let (remove, add) = requests(s)?;
    s.ask("another cluster", &add.clone().with_cluster_id(Some(text("other"))))?;
    s.ask("a negative id", &add.clone().with_voter_id(-1))?;
    s.ask("a voter", &add)?;
    s.call(0, &remove)?;
    s.wait_until("it has caught up as an observer", |s| {
        let reply = s.call(2, &describe_quorum::of_metadata())?;
        let quorum = &reply.topics[0].partitions[0];
        let mut observers = quorum.observers.iter();
        Ok(observers.any(|it| {
            it.replica_directory_id == add.voter_directory_id
                && it.log_end_offset >= quorum.high_watermark
        }))
    })?;
    s.ask("an observer", &add)?;
    note_voter_count(s, "voters now")
}
