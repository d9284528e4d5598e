//! Averages each replica's traffic, and chooses the replicas that the balancer is told of.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use skidway_metadata::{BrokerUsage, ReplicaUsage, Usage};
use skidway_records::PartitionId;
use skidway_replica::ReplicaActivity;

/// The intervals over which traffic is averaged.
const WINDOW: u32 = 30;
/// How many of a sample are the largest replicas, and how many the busiest in each way. The rest
/// are spread over all others.
const HEAVIEST: usize = BrokerUsage::MAX_SAMPLE / 8;

#[derive(Default)]
pub(super) struct UsageMeter {
    rates: BTreeMap<PartitionId, Rates>,
    rounds: usize,
}

/// Each is `None` unless the replica had that role at the last round. So copying a log is not taken
/// for traffic, and a former leader's clients are forgotten at once.
#[derive(Clone, Copy, Default)]
struct Rates {
    in_sync: Option<Average>,
    leading: Option<Average>,
    round: usize,
}

/// Bytes a second. Until its window is full it is the plain mean, so it is right from the start.
#[derive(Clone, Copy, Default)]
struct Average {
    rate: f32,
    seconds: f32,
}

/// One report in the making.
pub(super) struct Round<'a> {
    meter: &'a mut UsageMeter,
    seconds: f32,
    window: f32,
    total: Usage,
    movable: Vec<ReplicaUsage>,
}

impl UsageMeter {
    /// Begins a round, `elapsed` after the last.
    pub(super) fn begin(&mut self, elapsed: Duration, interval: Duration) -> Round<'_> {
        self.rounds += 1;
        let (seconds, window) = (elapsed.as_secs_f32(), (interval * WINDOW).as_secs_f32());
        Round { meter: self, seconds, window, total: Usage::default(), movable: Vec::new() }
    }
}

impl Round<'_> {
    pub(super) fn add(&mut self, replica: &ReplicaActivity, is_movable: bool) {
        let (seconds, window, round) = (self.seconds, self.window, self.meter.rounds);
        let rates = self.meter.rates.entry(replica.id).or_default();
        // One that changed shards meanwhile may be listed twice.
        if std::mem::replace(&mut rates.round, round) == round {
            return;
        }
        let update = |average: &mut Option<Average>, has_role: bool, bytes: u64| {
            let next = average.map(|old| {
                let span = (old.seconds + seconds).min(window).max(seconds);
                let rate = old.rate + (bytes as f32 - old.rate * seconds) / span;
                Average { rate, seconds: span }
            });
            *average = has_role.then(|| next.unwrap_or_default());
            average.map_or(0, |it| it.rate as u64)
        };
        let usage = Usage {
            bytes: replica.bytes,
            write_rate: update(&mut rates.in_sync, replica.in_sync, replica.written),
            leader_rate: update(
                &mut rates.leading,
                replica.leads,
                replica.written + replica.fetched,
            ),
        };
        self.total.bytes += usage.bytes;
        self.total.write_rate += usage.write_rate;
        self.total.leader_rate += usage.leader_rate;
        if is_movable {
            self.movable.push(ReplicaUsage { partition: replica.id, usage, leads: replica.leads });
        }
    }

    pub(super) fn finish(self) -> BrokerUsage {
        let round = self.meter.rounds;
        self.meter.rates.retain(|_, rates| rates.round == round);
        BrokerUsage { total: self.total, disk: None, sample: sample(self.movable, round) }
    }
}

/// The heaviest replicas, and a part of the others that differs from round to round.
fn sample(mut replicas: Vec<ReplicaUsage>, round: usize) -> Vec<ReplicaUsage> {
    if replicas.len() <= BrokerUsage::MAX_SAMPLE {
        return replicas;
    }
    let measures: [fn(Usage) -> u64; 3] = [|it| it.bytes, |it| it.write_rate, |it| it.leader_rate];
    let mut sample = Vec::with_capacity(BrokerUsage::MAX_SAMPLE);
    for measure in measures {
        replicas.select_nth_unstable_by_key(HEAVIEST, |it| Reverse(measure(it.usage)));
        sample.extend(replicas.drain(..HEAVIEST));
    }
    replicas.sort_unstable_by_key(|it| it.partition);
    let (wanted, count) = (BrokerUsage::MAX_SAMPLE - sample.len(), replicas.len());
    sample.extend((0..wanted).map(|place| replicas[(place * count / wanted + round) % count]));
    sample
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use skidway_records::TopicId;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn replica(index: i32, written: u64) -> ReplicaActivity {
        let id = PartitionId { topic: TopicId::default(), index };
        ReplicaActivity { id, bytes: 0, written, fetched: 0, in_sync: true, leads: true }
    }

    fn report(meter: &mut UsageMeter, replicas: &[ReplicaActivity]) -> BrokerUsage {
        let mut round = meter.begin(SECOND, SECOND);
        replicas.iter().for_each(|replica| round.add(replica, true));
        round.finish()
    }

    #[test]
    fn a_copy_is_no_traffic_and_a_burst_counts_for_little() {
        let meter = &mut UsageMeter::default();
        let mut rate = |replica| report(meter, &[replica]).total.write_rate;
        assert_eq!(rate(ReplicaActivity { in_sync: false, ..replica(0, 1 << 30) }), 0);
        assert_eq!(rate(replica(0, 1 << 30)), 0);
        (0..40).for_each(|_| assert_eq!(rate(replica(0, 1000)), 1000));
        assert_eq!(rate(replica(0, 4000)), 1100);
    }

    #[test]
    fn every_sample_has_the_largest_replica_and_in_time_every_replica_is_in_one() {
        let mut replicas = Vec::from_iter((0..2000).map(|index| replica(index, 0)));
        replicas[777].bytes = 1;
        let (meter, mut seen) = (&mut UsageMeter::default(), BTreeSet::new());
        for _ in 0..13 {
            let sample = report(meter, &replicas).sample;
            let indexes = BTreeSet::from_iter(sample.iter().map(|it| it.partition.index));
            assert!(indexes.len() == BrokerUsage::MAX_SAMPLE && indexes.contains(&777));
            seen.extend(indexes);
        }
        assert_eq!(seen.len(), replicas.len());
    }
}
