//! What leaders and followers say to each other. A frame with no entries is a sign of life.

use flatbuffers::FlatBufferBuilder;
use skidway_metadata::flat::verify;
use skidway_metadata::{BrokerEpoch, DecodeError};
use skidway_records::{LeaderEpoch, Offset, PartitionId, TopicId};
use uuid::Uuid;

skidway_metadata::schema!("replication");

/// Numbers an [`ReplicationAction::Ask`] on one connection, and all that follows from it. Either
/// side ignores what belongs to an earlier round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Round(pub u32);

/// From a leader to a follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicationRequest {
    /// The partition.
    pub partition: PartitionId,
    /// The round.
    pub round: Round,
    /// What to do.
    pub action: ReplicationAction,
}

/// What an [`ReplicationRequest`] asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicationAction {
    /// Follow me in this epoch, and report your position.
    Ask(LeaderEpoch),
    /// Cut your log at this offset, or where this epoch ends in it if earlier; then report again.
    Truncate(LeaderEpoch, Offset),
    /// Keep this many bytes of the payload for a reset to this offset, and report again. They are a
    /// page of what producers wrote before it. Since version 2.
    Producers(Offset, usize),
    /// Drop your log, begin at this offset, and report again. This many bytes of the payload are the
    /// last page of producers, in the form of a checkpoint.
    Reset(Offset, usize),
    /// Append the next part of the payload.
    Append(Push),
    /// Asks for committed batches from this offset, to repair the sender's log. Any replica may ask
    /// any other. The second offset is that below which I may have dropped tombstones and markers.
    RepairFetch(Offset, Offset),
}

/// Batches, perhaps none, and news of the leader's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Push {
    /// Where the follower's log must end now.
    pub from: Offset,
    /// The bytes of the payload that belong to it.
    pub size: usize,
    /// The leader's high watermark.
    pub high_watermark: Offset,
    /// The leader's first offset.
    pub log_start: Offset,
    /// Below this, the leader may have dropped tombstones.
    pub purged_below: Offset,
    /// Whether the leader waits for a flush.
    pub flush: bool,
    /// It counts against the follower's throttle, and the leader waits for [`FollowerState::Resume`].
    pub throttled: bool,
}

/// From a follower to a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplicationReport {
    /// The partition.
    pub partition: PartitionId,
    /// The round.
    pub round: Round,
    /// What it has to say.
    pub state: FollowerState,
}

/// What a [`ReplicationReport`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FollowerState {
    /// It does not follow in this round, or no longer. The leader may ask again later.
    Refused,
    /// Where its log ends.
    Position(Position),
    /// More of it is on disk.
    Stored(Stored),
    /// Its throttle allows more.
    Resume,
    /// The frame's payload is what [`ReplicationAction::RepairFetch`] asked for. Below this offset
    /// the sender may have dropped tombstones. A peer at version 1 sends 0, and ignores it.
    RepairData(Offset),
}

/// The end of a follower's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The run of the broker that holds it.
    pub broker_epoch: BrokerEpoch,
    /// The epoch of its last record, unless it is empty.
    pub last_epoch: Option<LeaderEpoch>,
    /// One past that record.
    pub end: Offset,
    /// How much of it is on disk.
    pub stored: Stored,
}

/// How much of a log is on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Records before this stay deleted, even after a loss of power.
    pub start: Offset,
    /// The end of what outlives the process.
    pub written: Offset,
    /// The end of what outlives a loss of power.
    pub flushed: Offset,
}

impl ReplicationRequest {
    /// The header of a frame.
    pub fn encode_all(orders: &[Self]) -> Vec<u8> {
        let mut builder = builder_for::<fb::Request>(orders.len());
        let orders = Some(builder.create_vector_from_iter(orders.iter().map(Self::put)));
        let root = fb::Requests::create(&mut builder, &fb::RequestsArgs { orders });
        builder.finish_minimal(root);
        builder.finished_data().to_vec()
    }

    /// The requests in a frame's header, if they account for exactly `payload` bytes.
    pub fn decode_all(header: &[u8], payload: usize) -> Result<Vec<Self>, DecodeError> {
        let orders = verify::<fb::Requests>(header)?.orders().into_iter().flatten();
        let orders = orders.map(Self::get).collect::<Result<Vec<_>, _>>()?;
        if orders.iter().map(Self::payload_size).sum::<usize>() == payload {
            Ok(orders)
        } else {
            Err(DecodeError::Invalid("payload size"))
        }
    }

    /// The bytes of the payload that belong to it.
    pub fn payload_size(&self) -> usize {
        match self.action {
            ReplicationAction::Append(push) => push.size,
            ReplicationAction::Producers(_, size) | ReplicationAction::Reset(_, size) => size,
            _ => 0,
        }
    }

    fn put(&self) -> fb::Request {
        let mut order = fb::Request::default();
        order.set_partition(&put_partition(self.partition, self.round));
        let (kind, epoch, offset) = match self.action {
            ReplicationAction::Ask(epoch) => (fb::RequestKind::Ask, Some(epoch), Offset(0)),
            ReplicationAction::Truncate(epoch, end) => {
                (fb::RequestKind::Truncate, Some(epoch), end)
            }
            ReplicationAction::Producers(start, _) => (fb::RequestKind::Producers, None, start),
            ReplicationAction::Reset(start, _) => (fb::RequestKind::Reset, None, start),
            ReplicationAction::RepairFetch(from, purged_below) => {
                order.set_purged_below(purged_below.0);
                (fb::RequestKind::RepairFetch, None, from)
            }
            ReplicationAction::Append(push) => {
                order.set_high_watermark(push.high_watermark.0);
                order.set_log_start(push.log_start.0);
                order.set_purged_below(push.purged_below.0);
                order.set_flush(push.flush);
                order.set_throttled(push.throttled);
                (fb::RequestKind::Append, None, push.from)
            }
        };
        order.set_size(u32::try_from(self.payload_size()).expect("a payload's length is 31 bits"));
        order.set_kind(kind);
        order.set_epoch(LeaderEpoch::to_wire(epoch));
        order.set_offset(offset.0);
        order
    }

    fn get(order: &fb::Request) -> Result<Self, DecodeError> {
        let (epoch, offset) = (LeaderEpoch(order.epoch()), get_offset(order.offset())?);
        let action = match order.kind() {
            fb::RequestKind::Ask => ReplicationAction::Ask(epoch),
            fb::RequestKind::Truncate => ReplicationAction::Truncate(epoch, offset),
            fb::RequestKind::Producers => {
                ReplicationAction::Producers(offset, order.size() as usize)
            }
            fb::RequestKind::Reset => ReplicationAction::Reset(offset, order.size() as usize),
            fb::RequestKind::RepairFetch => {
                ReplicationAction::RepairFetch(offset, get_offset(order.purged_below())?)
            }
            fb::RequestKind::Append => ReplicationAction::Append(Push {
                from: offset,
                size: order.size() as usize,
                high_watermark: get_offset(order.high_watermark())?,
                log_start: get_offset(order.log_start())?,
                purged_below: get_offset(order.purged_below())?,
                flush: order.flush(),
                throttled: order.throttled(),
            }),
            _ => return Err(DecodeError::Invalid("kind of order")),
        };
        let (partition, round) = get_partition(order.partition());
        Ok(Self { partition, round, action })
    }
}

impl ReplicationReport {
    /// The header of a frame.
    pub fn encode_all(reports: &[Self]) -> Vec<u8> {
        let mut builder = builder_for::<fb::Report>(reports.len());
        let reports = Some(builder.create_vector_from_iter(reports.iter().map(Self::put)));
        let root = fb::Reports::create(&mut builder, &fb::ReportsArgs { reports });
        builder.finish_minimal(root);
        builder.finished_data().to_vec()
    }

    /// The reports in a frame's header.
    pub fn decode_all(header: &[u8]) -> Result<Vec<Self>, DecodeError> {
        let reports = verify::<fb::Reports>(header)?.reports();
        reports.into_iter().flatten().map(Self::get).collect()
    }

    fn put(&self) -> fb::Report {
        let mut report = fb::Report::default();
        report.set_partition(&put_partition(self.partition, self.round));
        let (kind, stored) = match self.state {
            FollowerState::Refused => (fb::ReportKind::Refused, None),
            FollowerState::Resume => (fb::ReportKind::Resume, None),
            FollowerState::RepairData(purged_below) => {
                report.set_end(purged_below.0);
                (fb::ReportKind::RepairData, None)
            }
            FollowerState::Stored(stored) => (fb::ReportKind::Stored, Some(stored)),
            FollowerState::Position(position) => {
                report.set_broker_epoch(position.broker_epoch.0);
                report.set_last_epoch(LeaderEpoch::to_wire(position.last_epoch));
                report.set_end(position.end.0);
                (fb::ReportKind::Position, Some(position.stored))
            }
        };
        report.set_kind(kind);
        if let Some(stored) = stored {
            report.set_start(stored.start.0);
            report.set_written(stored.written.0);
            report.set_flushed(stored.flushed.0);
        }
        report
    }

    fn get(report: &fb::Report) -> Result<Self, DecodeError> {
        let stored = Stored {
            start: get_offset(report.start())?,
            written: get_offset(report.written())?,
            flushed: get_offset(report.flushed())?,
        };
        let state = match report.kind() {
            fb::ReportKind::Refused => FollowerState::Refused,
            fb::ReportKind::Resume => FollowerState::Resume,
            fb::ReportKind::RepairData => FollowerState::RepairData(get_offset(report.end())?),
            fb::ReportKind::Stored => FollowerState::Stored(stored),
            fb::ReportKind::Position => FollowerState::Position(Position {
                broker_epoch: BrokerEpoch(report.broker_epoch()),
                last_epoch: LeaderEpoch::from_wire(report.last_epoch()),
                end: get_offset(report.end())?,
                stored,
            }),
            _ => return Err(DecodeError::Invalid("kind of report")),
        };
        let (partition, round) = get_partition(report.partition());
        Ok(Self { partition, round, state })
    }
}

fn builder_for<T>(entries: usize) -> FlatBufferBuilder<'static> {
    FlatBufferBuilder::with_capacity(64 + entries * size_of::<T>())
}

fn put_partition(partition: PartitionId, round: Round) -> fb::Partition {
    let (high, low) = partition.topic.0.as_u64_pair();
    fb::Partition::new(high, low, partition.index, round.0)
}

fn get_partition(flat: &fb::Partition) -> (PartitionId, Round) {
    let topic = TopicId(Uuid::from_u64_pair(flat.topic_high(), flat.topic_low()));
    let index = flat.index();
    (PartitionId { topic, index }, Round(flat.round()))
}

fn get_offset(offset: i64) -> Result<Offset, DecodeError> {
    Offset::from_wire(offset).ok_or(DecodeError::Invalid("offset"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PARTITION: PartitionId = PartitionId {
        topic: TopicId(Uuid::from_u128(0x0123_4567_89ab_cdef_0011_2233_4455_6677)),
        index: 5,
    };

    fn orders() -> [ReplicationRequest; 6] {
        let push = Push {
            from: Offset(4),
            size: 70,
            high_watermark: Offset(3),
            log_start: Offset(1),
            purged_below: Offset(2),
            flush: true,
            throttled: false,
        };
        let actions = [
            ReplicationAction::Ask(LeaderEpoch(7)),
            ReplicationAction::Truncate(LeaderEpoch(6), Offset(9)),
            ReplicationAction::Producers(Offset(8), 10),
            ReplicationAction::Reset(Offset(8), 20),
            ReplicationAction::Append(push),
            ReplicationAction::RepairFetch(Offset(11), Offset(5)),
        ];
        actions.map(|action| ReplicationRequest { partition: PARTITION, round: Round(3), action })
    }

    fn reports() -> [ReplicationReport; 5] {
        let [start, flushed, written] = [1, 7, 8].map(Offset);
        let stored = Stored { start, written, flushed };
        let position = FollowerState::Position(Position {
            broker_epoch: BrokerEpoch(2),
            last_epoch: None,
            end: Offset(9),
            stored,
        });
        let stored = FollowerState::Stored(stored);
        [
            FollowerState::Refused,
            position,
            stored,
            FollowerState::Resume,
            FollowerState::RepairData(Offset(4)),
        ]
        .map(|state| ReplicationReport { partition: PARTITION, round: Round(3), state })
    }

    #[test]
    fn every_message_reads_back() {
        let header = ReplicationRequest::encode_all(&orders());
        assert_eq!(ReplicationRequest::decode_all(&header, 100).unwrap(), orders());
        let header = ReplicationReport::encode_all(&reports());
        assert_eq!(ReplicationReport::decode_all(&header).unwrap(), reports());
    }

    #[test]
    fn orders_must_account_for_their_payload() {
        let refused =
            ReplicationRequest::decode_all(&ReplicationRequest::encode_all(&orders()), 99);
        assert_eq!(refused, Err(DecodeError::Invalid("payload size")));
    }

    #[test]
    fn a_mangled_header_is_refused_or_stays_in_proportion() {
        let whole =
            [ReplicationRequest::encode_all(&orders()), ReplicationReport::encode_all(&reports())];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut header = whole[rng.usize(..2)].clone();
            let place = rng.usize(..header.len());
            header[place] = rng.u8(..);
            header.truncate(header.len() - rng.usize(..2) * rng.usize(..header.len()));
            let orders = ReplicationRequest::decode_all(&header, 100).unwrap_or_default();
            let reports = ReplicationReport::decode_all(&header).unwrap_or_default();
            assert!(orders.len().max(reports.len()) <= header.len() / size_of::<fb::Report>());
        }
    }
}
