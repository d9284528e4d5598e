use std::collections::BTreeSet;

use skidway_records::NodeId;
use uuid::Uuid;

use super::*;
use crate::{ConfigResource, Generation, Load, MetadataRecord, Nodes};

fn topic(number: usize) -> TopicId {
    TopicId(Uuid::from_u128(number as u128 + 1))
}

fn create(number: usize) -> MetadataRecord {
    MetadataRecord::TopicCreated { id: topic(number), name: format!("t{number}").into() }
}

fn set(number: usize, index: usize, partition: Partition) -> MetadataRecord {
    let id = PartitionId { topic: topic(number), index: index as i32 };
    MetadataRecord::PartitionSet { id, partition: Arc::new(partition) }
}

fn image_of(topics: usize, partitions: usize) -> Image {
    let mut image = Image::default();
    for number in 0..topics {
        image.apply(&create(number));
        (0..partitions).for_each(|index| image.apply(&set(number, index, Partition::default())));
    }
    image
}

fn any_record(rng: &mut fastrand::Rng, image: &Image) -> MetadataRecord {
    let number = rng.usize(..6);
    let id = topic(number);
    let mut nodes = || Nodes::from_iter((1..=3).filter(|_| rng.bool()).map(NodeId));
    let (replicas, isr, adding) = (nodes(), nodes(), nodes());
    let partition =
        Partition { leader: isr.first().copied(), replicas, isr, adding, ..Partition::default() };
    let count = image.topic(id).map_or(0, |it| it.partitions.len());
    match rng.u8(..100) {
        0 => MetadataRecord::TopicDeleted(id),
        1..10 => create(number),
        10..15 => MetadataRecord::TopicChanged { id, grows: rng.bool(), has_cached_writes: false },
        15..20 => MetadataRecord::ConfigSet {
            resource: ConfigResource::Topic(id),
            name: "retention.ms".into(),
            value: rng.bool().then(|| "1".into()),
        },
        20..25 => MetadataRecord::GenerationSet(NodeId(1), Generation(rng.u64(..))),
        25..65 => set(number, count, partition),
        _ => set(number, rng.usize(..count + 2), partition),
    }
}

fn compared_whole(earlier: &Image, image: &Image) -> Vec<(TopicId, Vec<i32>)> {
    let ids = BTreeSet::from_iter(earlier.topics().chain(image.topics()).map(|it| it.id));
    let changed = ids.into_iter().filter(|&id| earlier.topic(id) != image.topic(id));
    let partitions = |id| {
        let all = image.topic(id).into_iter().flat_map(|it| it.iter());
        all.filter(|&(id, it)| earlier.partition(id) != Some(it)).map(|it| it.0.index).collect()
    };
    changed.map(|id| (id, partitions(id))).collect()
}

#[test]
fn a_delta_is_exact_between_any_two_images() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut images = vec![Image::default()];
        for _ in 0..40 {
            let branch = rng.usize(..images.len());
            let mut image = match rng.u8(..10) {
                0 => images[branch].clone(),
                1 => Image::decode(&images[images.len() - 1].encode()).unwrap(),
                _ => images[images.len() - 1].clone(),
            };
            for _ in 0..rng.choice([0, 1, 5, 50, 300]).unwrap() {
                image.apply(&any_record(&mut rng, &image));
            }
            for earlier in [&images[images.len() - 1], &images[branch]] {
                let deltas = image.changes_since(earlier).into_iter();
                let found = Vec::from_iter(deltas.map(|it| (it.id, it.partitions)));
                assert_eq!(found, compared_whole(earlier, &image), "seed {seed}");
            }
            images.push(image);
        }
    }
}

#[test]
fn the_totals_are_those_of_a_scan() {
    let (mut rng, mut image) = (fastrand::Rng::with_seed(7), Image::default());
    for _ in 0..1000 {
        image.apply(&any_record(&mut rng, &image));
        let count = |counts: &dyn Fn(&Partition) -> bool| {
            image.partitions().filter(|(_, it)| counts(it)).count()
        };
        assert_eq!(image.partition_count(), count(&|_| true));
        assert_eq!(image.leaderless_partitions(), count(&|it| it.leader.is_none()));
        assert_eq!(image.reassigning_partitions(), count(&Partition::is_reassigning));
        let node = NodeId(2);
        let holds = |it: &Partition| it.replicas.contains(&node);
        let scanned = Load {
            replicas: count(&holds),
            preferred: count(&|it| it.replicas.first() == Some(&node)),
            leaders: count(&|it| holds(it) && it.leader == Some(node)),
            out_of_sync: count(&|it| {
                holds(it) && !it.isr.contains(&node) && !it.adding.contains(&node)
            }),
            removing: count(&|it| holds(it) && it.removing.contains(&node)),
        };
        assert_eq!(image.load(node), scanned);
    }
}

#[test]
fn one_change_in_a_large_image_looks_at_one_partition_and_copies_few() {
    for (topics, partitions) in [(1, 20_000), (5000, 1)] {
        let earlier = image_of(topics, partitions);
        let (mut image, number, index) = (earlier.clone(), topics / 2, partitions / 2);
        image.apply(&set(number, index, Partition { min_isr: 2, ..Partition::default() }));
        let only = (topic(number), Some(vec![index as i32]));
        assert_eq!(image.candidates(&earlier), [only].into());
        // Copying a list takes a second reference to everything in it.
        let copied = image.partitions().filter(|(_, it)| Arc::strong_count(it) > 1).count()
            + image.topics().filter(|it| Arc::strong_count(it) > 1).count();
        assert!(copied <= 128, "{copied}");
    }
}

#[test]
fn a_generation_alone_is_no_change() {
    let earlier = image_of(2, 2);
    let mut image = earlier.clone();
    image.apply(&MetadataRecord::GenerationSet(NodeId(1), Generation(9)));
    assert!(!image.changed_beyond_generations(&earlier));
    image.apply(&create(2));
    assert!(image.changed_beyond_generations(&earlier));
}
