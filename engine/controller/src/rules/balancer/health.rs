//! When the balancer may move anything, and where to.

use skidway_metadata::{FormatVersion, Image};
use skidway_records::NodeId;

use crate::rules::reachability::BrokenLinks;
use crate::rules::sessions::Sessions;

/// Whether all replicas are in sync, no upgrade is under way, and no partition moves apart from
/// the balancer's `own_moves`. A broker that is down and holds nothing is no obstacle.
pub(super) fn is_healthy(image: &Image, sessions: &Sessions, own_moves: usize) -> bool {
    let active = image.brokers().filter(|it| image.is_active(it.id));
    let mut releases = active.map(|it| it.profile.known_release());
    let first = releases.next();
    let is_sound = |node| {
        let load = image.load(node);
        load.out_of_sync == 0 && (image.is_active(node) || load.replicas == 0)
    };
    image.format() >= FormatVersion::V2
        && releases.all(|release| Some(release) == first)
        && image.leaderless_partitions() == 0
        && image.reassigning_partitions() == own_moves
        && image.brokers().all(|broker| is_sound(broker.id))
        && BrokenLinks::new(image, sessions).is_empty()
}

/// Whether the broker may be given a replica or a leadership.
pub(super) fn accepts(image: &Image, sessions: &Sessions, node: NodeId) -> bool {
    image.is_active(node)
        && sessions.has_room(node)
        && !image.is_cordoned(node)
        && !image.is_drained(node)
}
