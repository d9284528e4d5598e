//! The assignors that run on the coordinator.

use std::collections::{BTreeMap, BTreeSet};

use skidway_records::{PartitionId, TopicId};

/// A sorted set of partitions.
pub type Partitions = BTreeSet<PartitionId>;

/// Balancing members with different subscriptions can be slow, and early passes gain the most.
const MAX_PASSES: usize = 16;

/// A server-side assignor: it shares partitions among members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    /// Balances as evenly as subscriptions allow, and moves as few partitions as possible.
    Uniform,
    /// Splits each topic into consecutive ranges, so topics of equal size are split alike.
    Range,
}

/// A member as an assignor sees it.
pub(super) struct Subscriber<'a> {
    pub(super) topics: &'a BTreeSet<TopicId>,
    pub(super) target: &'a Partitions,
}

impl Assignor {
    /// The assignor that clients call `name`.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// What clients call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// A new target for each of `members`. `sizes` has the partition count of all their topics.
    pub(super) fn assign(
        self,
        members: &[Subscriber],
        sizes: &BTreeMap<TopicId, i32>,
    ) -> Vec<Partitions> {
        match self {
            Self::Uniform => uniform(members, sizes),
            Self::Range => range(members, sizes),
        }
    }
}

fn range(members: &[Subscriber], sizes: &BTreeMap<TopicId, i32>) -> Vec<Partitions> {
    let mut subscribers = BTreeMap::<TopicId, Vec<usize>>::new();
    for (position, member) in members.iter().enumerate() {
        for &topic in member.topics {
            subscribers.entry(topic).or_default().push(position);
        }
    }
    let mut shares = vec![Partitions::new(); members.len()];
    for (topic, subscribers) in subscribers {
        let (size, count) = (sizes[&topic] as usize, subscribers.len());
        let mut partitions = (0..).map(|index| PartitionId { topic, index });
        for (rank, position) in subscribers.into_iter().enumerate() {
            let share = size / count + usize::from(rank < size % count);
            shares[position].extend(partitions.by_ref().take(share));
        }
    }
    shares
}

fn uniform(members: &[Subscriber], sizes: &BTreeMap<TopicId, i32>) -> Vec<Partitions> {
    let mut taken = Partitions::new();
    let keep = |member: &Subscriber| {
        let exists =
            |id: &PartitionId| member.topics.contains(&id.topic) && id.index < sizes[&id.topic];
        member.target.iter().copied().filter(|id| exists(id) && taken.insert(*id)).collect()
    };
    let mut balancer = Balancer::new(members, members.iter().map(keep).collect());

    // Topics with few subscribers go first, so that later topics can restore the balance.
    let takers = |&topic: &TopicId| (balancer.classes_taking(topic), topic);
    let mut topics = Vec::from_iter(sizes.keys().map(takers));
    topics.sort_by_key(|(classes, _)| classes.len());
    for (classes, topic) in topics {
        let partitions = (0..sizes[&topic]).map(|index| PartitionId { topic, index });
        for id in partitions.filter(|id| !taken.contains(id)) {
            let lightest = classes.iter().map(|&class| balancer.classes[class].lightest());
            if let Some((_, member)) = lightest.min() {
                balancer.change(member, |share| share.insert(id));
            }
        }
    }
    for _ in 0..MAX_PASSES {
        if !balancer.even_out() {
            break;
        }
    }
    balancer.shares
}

/// The assignments while they are computed, with the members ordered by partition count.
struct Balancer<'a> {
    shares: Vec<Partitions>,
    classes: Vec<Class<'a>>,
    class_of: Vec<usize>,
}

/// Members with one subscription. Most groups have a single class.
struct Class<'a> {
    topics: &'a BTreeSet<TopicId>,
    /// Each member's partition count and index.
    members: BTreeSet<(usize, usize)>,
}

impl Class<'_> {
    fn lightest(&self) -> (usize, usize) {
        *self.members.first().expect("a class has a member")
    }
}

impl<'a> Balancer<'a> {
    fn new(members: &'a [Subscriber], shares: Vec<Partitions>) -> Self {
        let (mut known, mut classes, mut class_of) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (position, &Subscriber { topics, .. }) in members.iter().enumerate() {
            let class = *known.entry(topics).or_insert_with(|| {
                classes.push(Class { topics, members: BTreeSet::new() });
                classes.len() - 1
            });
            classes[class].members.insert((shares[position].len(), position));
            class_of.push(class);
        }
        Self { shares, classes, class_of }
    }

    fn classes_taking(&self, topic: TopicId) -> Vec<usize> {
        let takes = |&class: &usize| self.classes[class].topics.contains(&topic);
        (0..self.classes.len()).filter(takes).collect()
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Partitions) -> bool) {
        let (class, share) = (&mut self.classes[self.class_of[member]], &mut self.shares[member]);
        class.members.remove(&(share.len(), member));
        change(share);
        class.members.insert((share.len(), member));
    }

    /// Moves partitions away from the members that have the most. Returns whether any moved.
    fn even_out(&mut self) -> bool {
        let mut donors = BTreeSet::from_iter(self.shares.iter().map(Partitions::len).zip(0..));
        let mut moved = false;
        while let Some((load, donor)) = donors.pop_last() {
            if let Some((receiver, id)) = self.best_move(donor) {
                self.change(donor, |share| share.remove(&id));
                self.change(receiver, |share| share.insert(id));
                donors.insert((load - 1, donor));
                let load = self.shares[receiver].len();
                if donors.remove(&(load - 1, receiver)) {
                    donors.insert((load, receiver));
                }
                moved = true;
            }
        }
        moved
    }

    /// The member with the fewest partitions that should take one from `donor`, and that partition.
    fn best_move(&self, donor: usize) -> Option<(usize, PartitionId)> {
        let share = &self.shares[donor];
        let offer = |class: &Class| {
            let lightest = Some(class.lightest()).filter(|(load, _)| load + 1 < share.len())?;
            let id = last_of_each_topic(share).find(|id| class.topics.contains(&id.topic))?;
            Some((lightest, *id))
        };
        let ((_, receiver), id) = self.classes.iter().filter_map(offer).min()?;
        Some((receiver, id))
    }
}

fn last_of_each_topic(share: &Partitions) -> impl Iterator<Item = &PartitionId> {
    std::iter::successors(share.last(), |&&PartitionId { topic, .. }| {
        share.range(..PartitionId { topic, index: i32::MIN }).next_back()
    })
}
