//! A broker's report to the balancer.

use super::request::Ask;
use super::{Builder, fb, get_partition_id, member, put_partition_id};
use crate::{BrokerUsage, DiskUsage, ReplicaUsage, Sender, Usage};

pub(super) fn put_usage(b: &mut Builder, from: &Sender, report: &BrokerUsage) -> Ask {
    let sample = report.sample.iter().map(|&ReplicaUsage { partition, usage, leads }| {
        let Usage { bytes, write_rate, leader_rate } = usage;
        fb::ReplicaUsage::new(
            &put_partition_id(partition),
            bytes,
            write_rate,
            leader_rate,
            leads.into(),
        )
    });
    let args = fb::ReportUsageArgs {
        epoch: from.epoch.0,
        bytes: report.total.bytes,
        write_rate: report.total.write_rate,
        leader_rate: report.total.leader_rate,
        capacity: report.disk.map_or(0, |it| it.capacity),
        used: report.disk.map_or(0, |it| it.used),
        room: report.disk.map_or(0, |it| it.room),
        sample: Some(b.create_vector_from_iter(sample)),
    };
    member!(b, Ask::ReportUsage, args)
}

pub(super) fn get_usage(ask: fb::ReportUsage) -> BrokerUsage {
    let replica = |it: &fb::ReplicaUsage| ReplicaUsage {
        partition: get_partition_id(it.partition()),
        usage: Usage {
            bytes: it.bytes(),
            write_rate: it.write_rate(),
            leader_rate: it.leader_rate(),
        },
        leads: it.leads() != 0,
    };
    let disk = DiskUsage { capacity: ask.capacity(), used: ask.used(), room: ask.room() };
    BrokerUsage {
        total: Usage {
            bytes: ask.bytes(),
            write_rate: ask.write_rate(),
            leader_rate: ask.leader_rate(),
        },
        disk: (disk.capacity > 0).then_some(disk),
        sample: ask.sample().iter().take(BrokerUsage::MAX_SAMPLE).map(replica).collect(),
    }
}
