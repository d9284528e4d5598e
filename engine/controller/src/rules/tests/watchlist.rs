//! What a round of maintenance looks at.

use super::*;
use crate::rules::watchlist::Watchlist;

fn listed(watchlist: &mut Watchlist, image: &Image) -> Vec<PartitionId> {
    watchlist.follow(image);
    watchlist.partitions(image).map(|(id, _)| id).collect()
}

#[test]
fn only_a_partition_that_is_out_of_order_is_looked_at() {
    let (mut rig, watchlist) = (Rig::new(3), &mut Watchlist::default());
    let id = rig.create_next(counted(500, 3), &[]);
    assert_eq!(listed(watchlist, &rig.image), []);
    rig.set_isr(id, &[rig.leader(id).unwrap()]);
    assert_eq!(listed(watchlist, &rig.image), [id]);
    rig.catch_up();
    assert_eq!(listed(watchlist, &rig.image), []);
}

#[test]
fn following_the_changes_lists_what_starting_anew_does() {
    for seed in 0..10 {
        let (mut rig, watchlist) = (Rig::new(1), &mut Watchlist::default());
        let mut rng = fastrand::Rng::with_seed(seed);
        for step in 0..40 {
            let any = rng.choice(Vec::from_iter(rig.image.partitions().map(|(id, _)| id)));
            let node = rng.i32(1..=5);
            match (rng.u8(..8), any) {
                (0 | 1, _) => {
                    let rack = Some(format!("rack{}", rng.u8(..3)));
                    rig.start_with(node, |it| it.profile.rack = rack);
                }
                (2, _) if node > 1 => rig.lose(&[node]),
                (3, Some(id)) => drop(rig.reassign(id, &[node])),
                (4, Some(id)) => rig.admin(|cx| admin::delete_topic(cx, id.topic)).unwrap(),
                (5, _) => rig.run(ROUND),
                _ => drop(rig.create(&format!("topic{step}"), counted(3, None), &[])),
            }
            let anew = listed(&mut Watchlist::default(), &rig.image);
            assert_eq!(listed(watchlist, &rig.image), anew, "seed {seed}");
        }
    }
}
