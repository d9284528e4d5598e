//! The clients of a run. Each is a task with an [`Actor`]; [`start`] lists them.
//!
//! To add a workload, write an `async fn run(actor: Actor) -> Result<(), Violation>` and start it
//! below. It must work while [`RunEnv::has_faults`], then finish its work and check what it saw.

mod actor;
mod admin;
mod bank;
mod consumer;
mod env;
mod groups;
pub(crate) mod library;
mod offsets;
mod producer;
mod queue;

use std::rc::Rc;

use fastrand::Rng;

use self::actor::Actor;
use self::env::Role;
pub(crate) use self::env::RunEnv;
use crate::Acks;
use crate::plan::{one_in, one_of};

/// Starts a seeded mix of clients.
pub(crate) fn start(env: &Rc<RunEnv>, rng: &mut Rng) {
    env.spawn("producer", Role::Writer, rng, |actor| producer::run(actor, producer::SAFE));
    for _ in 0..rng.usize(..3) {
        let acks = one_of(rng, &[Acks::All, Acks::All, Acks::Leader, Acks::Leader, Acks::None]);
        let idempotent = acks != Acks::None && !one_in(rng, 3);
        let config = producer::ProducerConfig { acks, idempotent };
        env.spawn("producer", Role::Writer, rng, |actor| producer::run(actor, config));
    }
    for _ in 0..rng.usize(1..=2) {
        env.spawn("consumer", Role::Reader, rng, consumer::run);
    }
    if rng.bool() {
        env.spawn("offset watcher", Role::Reader, rng, offsets::run);
    }
    if !one_in(rng, 3) {
        env.spawn("admin", Role::Writer, rng, admin::run);
    }
    if one_in(rng, 3) {
        groups::start(env, rng);
    }
    bank::start(env, rng);
    if one_in(rng, 4) {
        env.spawn("short-lived producers", Role::Writer, rng, producer::short_lived::run);
    }
    if env.plan.large.is_some() || one_in(rng, 8) {
        env.spawn("one-partition producer", Role::Writer, rng, producer::one_partition::run);
    }
}
