//! Adding and removing the voters of the controller quorum.

use skidway_protocol::messages::add_raft_voter_request::Listener;
use skidway_protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest};
use skidway_protocol::{ResponseError, Uuid};

use super::cluster::{describe_quorum, metadata_log};
use super::{Admin, check};
use crate::types::text;
use crate::{Error, ErrorKind, Result};

/// A node that is to become a voter.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewVoter {
    id: i32,
    listeners: Vec<Listener>,
}

impl NewVoter {
    /// The node with this id.
    pub fn new(id: i32) -> Self {
        Self { id, listeners: Vec::new() }
    }

    /// Adds one of the node's controller listeners. Kafka needs them, and Skidway ignores them.
    pub fn listener(mut self, name: &str, host: &str, port: u16) -> Self {
        let listener = Listener::default().with_name(text(name)).with_host(text(host));
        self.listeners.push(listener.with_port(port));
        self
    }
}

/// What the quorum knows of one node id.
#[derive(Clone, Copy)]
enum Role {
    /// With its directory id.
    Voter(Uuid),
    Observer(Uuid),
    Absent,
}

impl Admin {
    /// Makes an observer a voter, and does nothing if it is one already. The node must run with the
    /// controller role, and must have caught up.
    pub async fn add_voter(&self, voter: &NewVoter) -> Result<()> {
        let attempt = || async {
            let directory = match self.role_of(voter.id).await? {
                Role::Voter(_) => return Ok(()),
                Role::Observer(directory) => directory,
                Role::Absent => {
                    let message = "no node with that id follows the quorum";
                    return Err(Error::new(ErrorKind::NotFound, message));
                }
            };
            let request = AddRaftVoterRequest::default()
                .with_cluster_id(None)
                .with_timeout_ms(self.broker_timeout_ms())
                .with_voter_id(voter.id)
                .with_voter_directory_id(directory)
                .with_listeners(voter.listeners.clone());
            let reply = self.client.call_any(0..=0, |_| request).await?;
            unless(ResponseError::DuplicateVoter, check(reply.error_code, &reply.error_message))
        };
        let added = self.with_retries(attempt).await;
        added.map_err(|error| error.context(format_args!("adding voter {}", voter.id)))
    }

    /// Makes a voter an observer, and does nothing if the node is no voter. If it is the active
    /// controller, another voter takes over.
    pub async fn remove_voter(&self, id: i32) -> Result<()> {
        let attempt = || async {
            let Role::Voter(directory) = self.role_of(id).await? else {
                return Ok(());
            };
            let request = RemoveRaftVoterRequest::default()
                .with_cluster_id(None)
                .with_voter_id(id)
                .with_voter_directory_id(directory);
            let reply = self.client.call_any(0..=0, |_| request).await?;
            match check(reply.error_code, &reply.error_message) {
                // A broker repeats the request to the next controller, which finds it done.
                Err(error) if error.is(ResponseError::VoterNotFound) => {
                    let remains = matches!(self.role_of(id).await?, Role::Voter(_));
                    if remains { Err(error) } else { Ok(()) }
                }
                outcome => outcome,
            }
        };
        let removed = self.with_retries(attempt).await;
        removed.map_err(|error| error.context(format_args!("removing voter {id}")))
    }

    async fn role_of(&self, id: i32) -> Result<Role> {
        let log = metadata_log(self.client.call_any(2..=2, |_| describe_quorum()).await?)?;
        if let Some(voter) = log.current_voters.iter().find(|it| it.replica_id.0 == id) {
            return Ok(Role::Voter(voter.replica_directory_id));
        }
        // Kafka may still list a disk that the node had before.
        let observers = log.observers.iter().filter(|it| it.replica_id.0 == id);
        let latest = observers.max_by_key(|it| it.last_fetch_timestamp);
        Ok(latest.map_or(Role::Absent, |it| Role::Observer(it.replica_directory_id)))
    }
}

fn unless(harmless: ResponseError, outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is(harmless) { Ok(()) } else { Err(error) })
}
