//! The tasks that time alone drives.

use std::rc::Rc;

use super::state::Driver;
use super::{contact, dial};
use crate::raft::TICKS_TO_ELECTION;

pub(crate) async fn tick(driver: Rc<Driver>) {
    loop {
        dial::call_voters(&driver);
        dial::look_up_brokers(&driver);
        driver.sleep(1).await;
        driver.ticks.update(|ticks| ticks + 1);
        for connection in driver.connections.all() {
            connection.tick();
            // It was let in before this node led. When it calls again, it is told why not.
            if driver.quorum.borrow().refusal(&connection.peer).is_some() {
                connection.close("its node id is another voter's");
            }
        }
        let now = driver.host.now();
        driver.update(|quorum| quorum.tick(now));
        driver.update(|quorum| driver.role.borrow_mut().tick(quorum, now));
        contact::tick(&driver);
    }
}

/// Stands for election without waiting for the timeout, when it is plain that there is no leader.
/// Voters go in order of node id, since two that stood at once would split the vote.
pub(crate) async fn elect_early(driver: Rc<Driver>) {
    loop {
        driver.changed.until(|| driver.elect_now.take()).await;
        let term = driver.quorum.borrow().term();
        let Some(turn) = driver.quorum.borrow().turn_to_stand() else {
            continue;
        };
        driver.sleep(2 * turn).await;
        // The others ignore it until they too have found the leader gone.
        for _ in 0..TICKS_TO_ELECTION {
            if driver.quorum.borrow().term() != term {
                break;
            }
            driver.update(|quorum| quorum.stand());
            driver.host.sleep(driver.tick / 2).await;
        }
    }
}
