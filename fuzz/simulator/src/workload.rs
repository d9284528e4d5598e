//! The clients of a run. Each is a task with an [`Actor`]; [`start`] lists them.
//!
//! To add a workload, write an `async fn run(actor: Actor) -> Result<(), Violation>` that works
//! while [`Stage::has_faults`], then finishes what it began and checks what it saw, and start it below.

mod actor;
mod admin;
mod bank;
mod consumer;
mod fetch_session;
mod groups;
mod lane;
pub(crate) mod library;
mod offsets;
mod producer;
mod stage;

use std::rc::Rc;

use fastrand::Rng;

use self::actor::Actor;
use self::stage::Role;
pub(crate) use self::stage::Stage;
use crate::Acks;
use crate::plan::{one_in, one_of};

/// Starts a seeded mix of clients.
pub(crate) fn start(stage: &Rc<Stage>, rng: &mut Rng) {
    let safe = producer::Style {
        acks: Acks::All,
        idempotent: true,
    };
    stage.spawn("producer", Role::Writer, rng, |actor| {
        producer::run(actor, safe)
    });
    for _ in 0..rng.usize(..3) {
        let acks = one_of(
            rng,
            &[Acks::All, Acks::All, Acks::Leader, Acks::Leader, Acks::None],
        );
        let idempotent = acks != Acks::None && !one_in(rng, 3);
        let style = producer::Style { acks, idempotent };
        stage.spawn("producer", Role::Writer, rng, |actor| {
            producer::run(actor, style)
        });
    }
    for _ in 0..rng.usize(1..=2) {
        stage.spawn("consumer", Role::Reader, rng, consumer::run);
    }
    if rng.bool() {
        stage.spawn("offset watcher", Role::Reader, rng, offsets::run);
    }
    if !one_in(rng, 3) {
        stage.spawn("admin", Role::Writer, rng, admin::run);
    }
    if one_in(rng, 3) {
        groups::start(stage, rng);
    }
    bank::start(stage, rng);
    if one_in(rng, 4) {
        let run = producer::short_lived::run;
        stage.spawn("short-lived producers", Role::Writer, rng, run);
    }
}
