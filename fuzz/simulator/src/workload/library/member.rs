//! A member that processes each record at least once. It leaves, crashes and stalls. The group must
//! skip no record, and none may be covered by two commits that were both acknowledged.

use std::collections::BTreeMap;

use skidway_client::consumer::{Event, Records};
use skidway_client::{Consumer, Error, ErrorKind, TopicPartition};

use super::history::Position;
use super::{INPUT, LibraryUser, unexpected};
use crate::check::require;
use crate::plan::one_in;
use crate::{Check, Violation};

/// `UNRELEASED_INSTANCE_ID`: the coordinator still counts the instance that crashed.
const UNRELEASED: Option<i16> = Some(111);

struct Member<'a> {
    user: &'a mut LibraryUser,
    consumer: Consumer,
    is_automatic: bool,
    is_static: bool,
    /// Its partitions, and the next offset of each once it has read any.
    owned: BTreeMap<i32, Option<i64>>,
    /// Those to be given up at the next poll.
    revoking: Vec<TopicPartition>,
    uncommitted: Vec<Position>,
}

pub(super) async fn run(mut user: LibraryUser, is_automatic: bool) -> Result<(), Violation> {
    let is_static = one_in(&mut user.actor.rng, 4);
    while !is_done(&user) {
        let program = user.program();
        let mut builder = user.consumer(&program).group("members");
        if is_static {
            builder = builder.instance_id(&user.actor.name);
        }
        let builder = builder.auto_commit(is_automatic.then_some(user.session / 2));
        let member = Member {
            consumer: builder.build().map_err(unexpected)?,
            user: &mut user,
            is_automatic,
            is_static,
            owned: BTreeMap::new(),
            revoking: Vec::new(),
            uncommitted: Vec::new(),
        };
        member.run_process().await?;
        drop(program);
        user.actor.think_up_to(2 * user.session).await;
    }
    Ok(())
}

fn is_done(user: &LibraryUser) -> bool {
    !user.actor.env.has_writers() && user.history.borrow().is_all_processed()
}

impl Member<'_> {
    /// Runs one process. When it returns, the caller crashes the process, unless it has closed.
    async fn run_process(mut self) -> Result<(), Violation> {
        self.consumer.subscribe([INPUT]).map_err(unexpected)?;
        while !is_done(self.user) && !self.user.actor.disrupts(100) {
            let polled = self.consumer.poll_timeout(self.user.session / 2).await;
            let revoked = std::mem::take(&mut self.revoking);
            self.forget(&revoked);
            if self.user.actor.disrupts(100) {
                self.user.count("client: members crashed", 1);
                return Ok(());
            }
            if self.user.actor.disrupts(100) {
                self.user.actor.client.host().sleep(6 * self.user.session).await;
            }
            match polled {
                Ok(Some(event)) => self.take(event).await?,
                Ok(None) => {}
                // A join that it gave up on may reach the coordinator after its next.
                Err(error) if self.is_static && error.kind() == ErrorKind::Fenced => return Ok(()),
                Err(error) if self.is_static && error.code() == UNRELEASED => {}
                Err(error) => return Err(unexpected(error)),
            }
        }
        self.consumer.close().await.or_else(allow_commit_failure)
    }

    async fn take(&mut self, event: Event) -> Result<(), Violation> {
        match event {
            Event::Records(records) => {
                self.process(&records)?;
                if !one_in(&mut self.user.actor.rng, 3) {
                    return Ok(());
                }
            }
            Event::Assigned(partitions) => {
                for partition in &partitions {
                    let is_new = self.owned.insert(partition.partition(), None).is_none();
                    require!(Check::OneOwner, is_new, "{partition} was assigned again");
                }
                self.user.count("client: assignments", 1);
                return Ok(());
            }
            Event::Revoking(partitions) => {
                self.user.count("client: revocations", 1);
                self.revoking = partitions;
            }
            Event::Lost(partitions) => {
                self.user.count("client: assignments lost", 1);
                self.forget(&partitions);
                require!(Check::OneOwner, self.owned.is_empty(), "some were kept");
            }
            other => return Err(Check::CommittedRead.fails(format!("{other:?}"))),
        }
        self.commit().await
    }

    fn process(&mut self, records: &Records) -> Result<(), Violation> {
        let mut history = self.user.history.borrow_mut();
        for record in records {
            let (index, offset) = history.read(&record)?;
            let expected = self.owned.insert(index, Some(offset + 1));
            require!(
                Check::PollOrder,
                expected.is_some_and(|next| next.is_none_or(|next| next == offset)),
                "got {record:?} at {expected:?}"
            );
            history.process((index, offset))?;
            self.uncommitted.push((index, offset));
        }
        Ok(())
    }

    fn forget(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.owned.remove(&partition.partition());
        }
        self.uncommitted.retain(|(index, _)| self.owned.contains_key(index));
    }

    async fn commit(&mut self) -> Result<(), Violation> {
        if self.is_automatic {
            return Ok(());
        }
        if let Err(error) = self.consumer.commit().await {
            return allow_commit_failure(error);
        }
        self.user.count("client: records committed", self.uncommitted.len());
        let mut history = self.user.history.borrow_mut();
        self.uncommitted.drain(..).try_for_each(|position| history.commit(position))
    }
}

/// A commit may fail because the group has rebalanced, or because the cluster is unreachable.
fn allow_commit_failure(error: Error) -> Result<(), Violation> {
    match error.kind() {
        ErrorKind::Rebalanced | ErrorKind::Fenced => Ok(()),
        _ if error.is_retriable() => Ok(()),
        _ => Err(unexpected(error)),
    }
}
