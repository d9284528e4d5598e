//! Workloads that run `skidway-client` itself. Producers write to one topic. It is read by a lone
//! consumer, by a group that commits, and by a group that copies it to another in transactions.

mod copier;
mod history;
mod member;
mod reader;
mod writer;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use skidway_client::admin::NewTopic;
use skidway_client::consumer::{Assignor, GroupProtocol, OffsetReset};
use skidway_client::producer::{Compression, Producer, ProducerBuilder};
use skidway_client::{Admin, Consumer, ConsumerBuilder, Error, ErrorKind};

use self::history::LibraryHistory;
use super::{Actor, Role, RunEnv};
use crate::plan::{one_in, one_of};
use crate::{Check, Program, Violation};

const INPUT: &str = "input";
const OUTPUT: &str = "output";
/// The input starts with one fewer.
const PARTITIONS: i32 = 4;

/// Longer than any run.
const FOR_EVER: Duration = Duration::from_secs(3600);

/// An actor, and the state that all library workloads share.
struct LibraryUser {
    actor: Actor,
    history: Rc<RefCell<LibraryHistory>>,
    session: Duration,
    protocol: GroupProtocol,
    assignor: Assignor,
}

/// Starts a seeded mix of them.
pub(crate) fn start(env: &Rc<RunEnv>, rng: &mut Rng) {
    use Assignor::*;
    let history = Rc::new(RefCell::new(LibraryHistory::default()));
    let protocol = one_of(rng, &[GroupProtocol::Classic, GroupProtocol::Consumer]);
    let assignor = one_of(rng, &[Range, RoundRobin, CooperativeSticky, CooperativeSticky]);
    let user = |actor| LibraryUser {
        actor,
        history: Rc::clone(&history),
        session: env.plan.session,
        protocol,
        assignor,
    };
    env.spawn("founder", Role::Writer, rng, |it| create_topics(user(it)));
    for _ in 0..rng.usize(1..=2) {
        env.spawn("writer", Role::Writer, rng, |it| writer::run(user(it)));
    }
    env.spawn("reader", Role::Reader, rng, |it| reader::run(user(it)));
    if rng.bool() {
        let is_automatic = one_in(rng, 3);
        for _ in 0..rng.usize(1..=3) {
            env.spawn("member", Role::Reader, rng, |it| member::run(user(it), is_automatic));
        }
    } else {
        for _ in 0..rng.usize(1..=2) {
            history.borrow_mut().copiers += 1;
            env.spawn("copier", Role::Reader, rng, |it| copier::run(user(it)));
        }
        env.spawn("auditor", Role::Reader, rng, |it| copier::audit(user(it)));
    }
}

/// Makes the topics while the others already wait for them, and later adds a partition.
async fn create_topics(mut user: LibraryUser) -> Result<(), Violation> {
    let program = user.program();
    let admin = configure!(user, program, Admin).timeout(4 * user.session);
    let admin = admin.build().map_err(unexpected)?;
    let replicas = user.actor.env.brokers.len().min(3) as i16;
    for name in [INPUT, OUTPUT] {
        let topic = NewTopic::new(name).partitions(PARTITIONS - 1).replication_factor(replicas);
        while let Err(error) = admin.create_topic(&topic).await
            && error.kind() != ErrorKind::AlreadyExists
        {
            user.actor.think(user.session / 4).await;
        }
    }
    user.actor.think_up_to(8 * user.session).await;
    // It may fail: the other workloads must work with or without the new partition.
    let grown = admin.grow_topic(INPUT, PARTITIONS).await.is_ok();
    user.count("client: topics grown", grown.into());
    Ok(())
}

/// The builder of a client, with timeouts in step with the cluster's.
macro_rules! configure {
    ($user:expr, $program:expr, $client:ident) => {
        $client::builder(&Program::bootstrap(&$user.actor.env.brokers))
            .executor($program.executor())
            .client_id(&$user.actor.name)
            .request_timeout($user.session * $user.actor.rng.u32(1..=3))
            .connect_timeout($user.session)
            .retry_backoff($user.session / 20)
            .retry_backoff_max($user.session / 2)
            .metadata_max_age($user.session * 4)
            .shard_aware(!one_in(&mut $user.actor.rng, 4))
    };
}
use configure;

impl LibraryUser {
    fn program(&mut self) -> Program {
        Program::new(self.actor.client.host(), &mut self.actor.rng)
    }

    fn count(&self, name: &'static str, count: usize) {
        self.actor.env.count(name, count);
    }

    fn producer(&mut self, program: &Program) -> ProducerBuilder {
        use Compression::{Lz4, None, Snappy};
        let builder = configure!(self, program, Producer);
        let rng = &mut self.actor.rng;
        builder
            .auto_create_topics(false)
            .unknown_topic_timeout(FOR_EVER)
            .delivery_timeout(FOR_EVER)
            .max_block(FOR_EVER)
            .linger(Duration::from_millis(one_of(rng, &[0, 0, 5, 50])))
            .batch_size(one_of(rng, &[100, 1000, 100_000]))
            .buffer_memory(one_of(rng, &[8 << 10, 1 << 20]))
            .max_in_flight(one_of(rng, &[1, 2, 5, 5]))
            .compression(one_of(rng, &[None, None, Lz4, Snappy]))
    }

    fn consumer(&mut self, program: &Program) -> ConsumerBuilder {
        let builder = configure!(self, program, Consumer);
        let rng = &mut self.actor.rng;
        builder
            .group_protocol(self.protocol)
            .assignors([self.assignor])
            .session_timeout(2 * self.session)
            .heartbeat_interval(self.session / 4)
            .max_poll_interval(4 * self.session)
            .auto_commit(None)
            .offset_reset(OffsetReset::Earliest)
            .fetch_max_wait(self.session / 2)
            .fetch_max_bytes(one_of(rng, &[2000, 1 << 20]))
            .max_partition_fetch_bytes(one_of(rng, &[500, 1 << 20]))
            .prefetch_bytes(one_of(rng, &[1, 1 << 20]))
            .max_poll_records(one_of(rng, &[5, 20, 500]))
    }
}

fn unexpected(error: Error) -> Violation {
    Check::KnownErrors.fails(format!("{error:?}"))
}
