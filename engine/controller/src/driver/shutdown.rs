//! Leaving the quorum in good order.

use std::rc::Rc;

use super::state::Driver;
use crate::raft::TICKS_TO_ELECTION;

/// The longest that each step of a shutdown may take.
const SHUTDOWN_TICKS: u32 = 4 * TICKS_TO_ELECTION as u32;

pub(crate) async fn hand_over(driver: Rc<Driver>) {
    driver.session.leave();
    let serves =
        || driver.session.epoch().is_some() && driver.image.borrow().is_active(driver.node);
    wait_while(&driver, serves).await;
    resign(&driver).await;
}

pub(crate) async fn stop(driver: Rc<Driver>) {
    resign(&driver).await;
    let limit = driver.election_tick() * SHUTDOWN_TICKS;
    driver.host.within(limit, driver.writer.idle()).await;
    driver.tasks.stop().await;
}

async fn resign(driver: &Driver) {
    wait_while(driver, || {
        driver.update(|quorum| quorum.hand_over());
        let quorum = driver.quorum.borrow();
        quorum.leader() == Some(driver.node) && !quorum.is_sole_voter()
    })
    .await;
}

async fn wait_while(driver: &Driver, unfinished: impl Fn() -> bool) {
    let tick = driver.election_tick();
    let deadline = driver.host.now() + tick * SHUTDOWN_TICKS;
    let can_finish =
        || driver.quorum.borrow().reaches_majority() && driver.fatal.borrow().is_none();
    while unfinished() && can_finish() && driver.host.now() < deadline {
        driver.host.within(tick / 4, driver.changed.next()).await;
    }
}
