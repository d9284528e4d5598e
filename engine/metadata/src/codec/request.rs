//! Requests to the controller, and its replies. The connection that carries them has the version.

use flatbuffers::{UnionWIPOffset, WIPOffset};
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId, ProducerId};

use super::usage::{get_usage, put_usage};
use super::{
    Builder, fb, finish, get_partition_id, get_profile, get_state, member, put_partition_id,
    put_profile, put_state,
};
use crate::{
    BrokerEpoch, DecodeError, EpochStart, FormatVersion, Generation, Heartbeat, IsrChange,
    IsrMember, LogEnd, LogReport, PartitionEpoch, Registration, RegistrationError, RemainingLog,
    Reply, Request, Resignation, Sender, flat,
};

pub(super) type Ask = (fb::Ask, WIPOffset<UnionWIPOffset>);

impl Request {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let b = &mut Builder::new();
        let (node, (ask_type, ask)) = match self {
            Self::Register(registration) => (registration.node, put_registration(b, registration)),
            Self::Heartbeat(from, heartbeat) => (from.node, put_heartbeat(b, from, heartbeat)),
            Self::ChangeIsr(from, changes) => (from.node, put_isr_changes(b, from, changes)),
            Self::Resign(from, partitions) => (from.node, put_resignations(b, from, partitions)),
            Self::ReportLogEnds(from, logs) => (from.node, put_reports(b, from, logs)),
            Self::AllocateProducerIds(from) => {
                let args = fb::AllocateProducerIdsArgs { epoch: from.epoch.0 };
                (from.node, member!(b, Ask::AllocateProducerIds, args))
            }
            Self::Gone(gone) => {
                (gone.node, member!(b, Ask::Gone, fb::GoneArgs { epoch: gone.epoch.0 }))
            }
            &Self::RecordGeneration(node, Generation(generation)) => {
                let ask =
                    member!(b, Ask::RecordGeneration, fb::RecordGenerationArgs { generation });
                (node, ask)
            }
            Self::RejectLeaders(from, leaders) => (from.node, put_rejections(b, from, leaders)),
            Self::ReportUsage(from, usage) => (from.node, put_usage(b, from, usage)),
        };
        let args = fb::RequestArgs { node: node.0, ask_type, ask: Some(ask) };
        let root = fb::Request::create(b, &args);
        finish(b, root)
    }

    /// The request that `bytes` hold.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let root = flat::verify::<fb::Request>(bytes)?;
        let node = NodeId(root.node());
        let sender = |epoch| Sender { node, epoch: BrokerEpoch(epoch) };
        Ok(if let Some(ask) = root.ask_as_heartbeat() {
            let heartbeat = Heartbeat {
                wanted: get_state(ask.wanted())?,
                progressing: ask.progressing(),
                has_room: ask.has_room(),
                unreachable: ask.unreachable().into_iter().flatten().map(NodeId).collect(),
            };
            Self::Heartbeat(sender(ask.epoch()), heartbeat)
        } else if let Some(ask) = root.ask_as_register() {
            Self::Register(Registration {
                node,
                profile: get_profile(ask.profile()),
                generation: Generation(ask.generation()),
                stopped_cleanly: ask.stopped_cleanly(),
                intact: ask.intact(),
                damaged: ask.damaged().iter().map(get_partition_id).collect(),
                offline: ask.offline().iter().map(get_partition_id).collect(),
            })
        } else if let Some(ask) = root.ask_as_change_isr() {
            let changes = ask.changes().iter().map(get_isr_change);
            Self::ChangeIsr(sender(ask.epoch()), changes.collect())
        } else if let Some(ask) = root.ask_as_resign() {
            let partitions = ask.partitions().iter().map(get_resignation);
            Self::Resign(sender(ask.epoch()), partitions.collect::<Result<_, _>>()?)
        } else if let Some(ask) = root.ask_as_report_log_ends() {
            let logs = ask.logs().iter().map(get_report);
            Self::ReportLogEnds(sender(ask.epoch()), logs.collect())
        } else if let Some(ask) = root.ask_as_allocate_producer_ids() {
            Self::AllocateProducerIds(sender(ask.epoch()))
        } else if let Some(ask) = root.ask_as_gone() {
            Self::Gone(sender(ask.epoch()))
        } else if let Some(ask) = root.ask_as_record_generation() {
            Self::RecordGeneration(node, Generation(ask.generation()))
        } else if let Some(ask) = root.ask_as_reject_leaders() {
            let get = |it: fb::Leadership| {
                (get_partition_id(it.partition()), LeaderEpoch(it.leader_epoch()))
            };
            Self::RejectLeaders(sender(ask.epoch()), ask.leaders().iter().map(get).collect())
        } else if let Some(ask) = root.ask_as_report_usage() {
            Self::ReportUsage(sender(ask.epoch()), get_usage(ask))
        } else {
            return Err(DecodeError::Invalid("kind of request"));
        })
    }
}

impl Reply {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let b = &mut Builder::new();
        let (answer_type, answer) = match self {
            Self::Done => member!(b, Answer::Done, fb::DoneArgs {}),
            Self::Registered(epoch) => {
                member!(b, Answer::Registered, fb::RegisteredArgs { epoch: epoch.0 })
            }
            Self::State(state) => {
                member!(b, Answer::State, fb::StateArgs { state: put_state(*state) })
            }
            Self::ProducerIds(ids) => {
                let args = fb::ProducerIdsArgs { start: ids.start.0, end: ids.end.0 };
                member!(b, Answer::ProducerIds, args)
            }
            Self::Refused(RegistrationError::StaleEpoch) => {
                member!(b, Answer::StaleEpoch, fb::StaleEpochArgs {})
            }
            Self::Refused(RegistrationError::UnsupportedFormat(FormatVersion(format))) => {
                member!(b, Answer::UnsupportedFormat, fb::UnsupportedFormatArgs { format: *format })
            }
            Self::Refused(RegistrationError::Decommissioned(node)) => {
                member!(b, Answer::Decommissioned, fb::DecommissionedArgs { node: node.0 })
            }
        };
        let args = fb::ReplyArgs { answer_type, answer: Some(answer) };
        let root = fb::Reply::create(b, &args);
        finish(b, root)
    }

    /// The reply that `bytes` hold.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let root = flat::verify::<fb::Reply>(bytes)?;
        Ok(if root.answer_as_done().is_some() {
            Self::Done
        } else if let Some(answer) = root.answer_as_registered() {
            Self::Registered(BrokerEpoch(answer.epoch()))
        } else if let Some(answer) = root.answer_as_state() {
            Self::State(get_state(answer.state())?)
        } else if let Some(answer) = root.answer_as_producer_ids() {
            Self::ProducerIds(ProducerId(answer.start())..ProducerId(answer.end()))
        } else if root.answer_as_stale_epoch().is_some() {
            Self::Refused(RegistrationError::StaleEpoch)
        } else if let Some(answer) = root.answer_as_unsupported_format() {
            Self::Refused(RegistrationError::UnsupportedFormat(FormatVersion(answer.format())))
        } else if let Some(answer) = root.answer_as_decommissioned() {
            Self::Refused(RegistrationError::Decommissioned(NodeId(answer.node())))
        } else {
            return Err(DecodeError::Invalid("kind of reply"));
        })
    }
}

fn put_registration(b: &mut Builder, registration: &Registration) -> Ask {
    let damaged = registration.damaged.iter().copied().map(put_partition_id);
    let offline = registration.offline.iter().copied().map(put_partition_id);
    let args = fb::RegisterArgs {
        profile: Some(put_profile(b, &registration.profile)),
        generation: registration.generation.0,
        stopped_cleanly: registration.stopped_cleanly,
        intact: registration.intact,
        damaged: Some(b.create_vector_from_iter(damaged)),
        offline: Some(b.create_vector_from_iter(offline)),
    };
    member!(b, Ask::Register, args)
}

fn put_heartbeat(b: &mut Builder, from: &Sender, heartbeat: &Heartbeat) -> Ask {
    let unreachable = heartbeat.unreachable.iter().map(|node| node.0);
    let args = fb::HeartbeatArgs {
        epoch: from.epoch.0,
        wanted: put_state(heartbeat.wanted),
        progressing: heartbeat.progressing,
        has_room: heartbeat.has_room,
        unreachable: Some(b.create_vector_from_iter(unreachable)),
    };
    member!(b, Ask::Heartbeat, args)
}

fn put_isr_changes(b: &mut Builder, from: &Sender, changes: &[IsrChange]) -> Ask {
    let put_member = |m: &IsrMember| fb::IsrMember::new(m.node.0, m.epoch.map_or(-1, |e| e.0));
    let mut tables = Vec::with_capacity(changes.len());
    for change in changes {
        let args = fb::IsrChangeArgs {
            partition: Some(&put_partition_id(change.partition)),
            leader_epoch: change.leader_epoch.0,
            partition_epoch: change.partition_epoch.0,
            isr: Some(b.create_vector_from_iter(change.isr.iter().map(put_member))),
        };
        tables.push(fb::IsrChange::create(b, &args));
    }
    let args = fb::ChangeIsrArgs { epoch: from.epoch.0, changes: Some(b.create_vector(&tables)) };
    member!(b, Ask::ChangeIsr, args)
}

fn get_isr_change(change: fb::IsrChange) -> IsrChange {
    let get_member = |member: &fb::IsrMember| IsrMember {
        node: NodeId(member.node()),
        epoch: (member.epoch() >= 0).then_some(BrokerEpoch(member.epoch())),
    };
    IsrChange {
        partition: get_partition_id(change.partition()),
        leader_epoch: LeaderEpoch(change.leader_epoch()),
        partition_epoch: PartitionEpoch(change.partition_epoch()),
        isr: change.isr().iter().map(get_member).collect(),
    }
}

fn put_resignations(b: &mut Builder, from: &Sender, resignations: &[Resignation]) -> Ask {
    let partitions = resignations.iter().map(|resignation| {
        let partition = put_partition_id(resignation.partition);
        let remains = match resignation.remains {
            RemainingLog::Whole => fb::Remains::Whole,
            RemainingLog::Part => fb::Remains::Part,
            RemainingLog::Offline => fb::Remains::Offline,
        };
        fb::Resignation::new(&partition, resignation.leader_epoch.0, remains)
    });
    let args = fb::ResignArgs {
        epoch: from.epoch.0,
        partitions: Some(b.create_vector_from_iter(partitions)),
    };
    member!(b, Ask::Resign, args)
}

fn get_resignation(resignation: &fb::Resignation) -> Result<Resignation, DecodeError> {
    Ok(Resignation {
        partition: get_partition_id(resignation.partition()),
        leader_epoch: LeaderEpoch(resignation.leader_epoch()),
        remains: match resignation.remains() {
            fb::Remains::Whole => RemainingLog::Whole,
            fb::Remains::Part => RemainingLog::Part,
            fb::Remains::Offline => RemainingLog::Offline,
            _ => return Err(DecodeError::Invalid("state of a replica")),
        },
    })
}

fn put_rejections(b: &mut Builder, from: &Sender, leaders: &[(PartitionId, LeaderEpoch)]) -> Ask {
    let tables = Vec::from_iter(leaders.iter().map(|&(partition, leader_epoch)| {
        let args = fb::LeadershipArgs {
            partition: Some(&put_partition_id(partition)),
            leader_epoch: leader_epoch.0,
        };
        fb::Leadership::create(b, &args)
    }));
    let args =
        fb::RejectLeadersArgs { epoch: from.epoch.0, leaders: Some(b.create_vector(&tables)) };
    member!(b, Ask::RejectLeaders, args)
}

fn put_reports(b: &mut Builder, from: &Sender, reports: &[LogReport]) -> Ask {
    let mut tables = Vec::with_capacity(reports.len());
    for report in reports {
        let LogEnd { end, epochs } = &report.log;
        let latest = epochs[epochs.len().saturating_sub(LogEnd::MAX_EPOCHS)..].iter();
        let latest = latest.map(|entry| fb::EpochStart::new(entry.epoch.0, entry.start.0));
        let args = fb::LogReportArgs {
            partition: Some(&put_partition_id(report.partition)),
            leader_epoch: report.leader_epoch.0,
            end: end.0,
            epochs: Some(b.create_vector_from_iter(latest)),
        };
        tables.push(fb::LogReport::create(b, &args));
    }
    let args = fb::ReportLogEndsArgs { epoch: from.epoch.0, logs: Some(b.create_vector(&tables)) };
    member!(b, Ask::ReportLogEnds, args)
}

fn get_report(report: fb::LogReport) -> LogReport {
    let get_epoch = |entry: &fb::EpochStart| EpochStart {
        epoch: LeaderEpoch(entry.epoch()),
        start: Offset(entry.start()),
    };
    LogReport {
        partition: get_partition_id(report.partition()),
        leader_epoch: LeaderEpoch(report.leader_epoch()),
        log: LogEnd {
            end: Offset(report.end()),
            epochs: report.epochs().iter().map(get_epoch).collect(),
        },
    }
}
