//! Produce.

use anyhow::Result;
use bytes::Bytes;
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{ProduceRequest, TopicName};
use skidway_records::{
    BatchBuilder, Codec, Codecs, HEADER_SIZE, Producer, ProducerEpoch, ProducerId, Sequence,
    Timestamp,
};
use skidway_test_kit::client::encode_request;

use super::fetch::note_log;
use super::setup::{EPOCH, Topic, batch, records, text};
use crate::session::Session;

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

pub(super) fn request(
    topic: &Topic,
    partitions: impl IntoIterator<Item = (i32, Bytes)>,
) -> ProduceRequest {
    let partition = |(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(Some(records))
    };
    let topic = TopicProduceData::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partition_data(partitions.into_iter().map(partition).collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(20_000).with_topic_data(vec![topic])
}

pub(super) fn compressed(builder: BatchBuilder, codec: Codec) -> Bytes {
    builder.compress(codec.into(), &mut Codecs::default()).into_bytes()
}

/// Versions that are advertised only because old librdkafka looks for them.
pub(super) fn retired(s: &mut Session) -> Result<()> {
    let mut frame = encode_request(3, 0, &request(&s.missing(), [(0, batch(&[0]))]))?;
    frame[7] = s.version as u8;
    s.ask_raw::<ProduceRequest>("any request", &frame, 3, |_, _| ())
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = s.create("a", 4, &[])?;
    acknowledgements(s, &topic)?;
    addressing(s, &topic)?;
    idempotence(s, &topic)?;
    for codec in CODECS {
        let batch = compressed(records(&[2, 1]), codec);
        s.ask(&format!("codec {codec:?}"), &request(&topic, [(3, batch)]))?;
    }
    note_log(s, "the log of each codec", &topic, 3)?;
    forgeries(s)?;
    topic_rules(s)
}

fn acknowledgements(s: &mut Session, topic: &Topic) -> Result<()> {
    let one = request(topic, [(0, batch(&[0, 1]))]);
    for acks in [-1, 1, 2, -2] {
        s.ask(&format!("acks {acks}"), &one.clone().with_acks(acks))?;
    }
    let version = s.version;
    s.connection()?.send(version, &one.clone().with_acks(0))?;
    s.ask("after acks 0", &one)?;

    let sent =
        [1, -1, 1, -1].map(|acks| s.connection()?.send(version, &one.clone().with_acks(acks)));
    for (index, id) in sent.into_iter().enumerate() {
        let reply = s.connection()?.receive::<ProduceRequest>(version, id?)?;
        s.note(&format!("pipelined {index}"), &reply);
    }
    note_log(s, "the log of each acks", topic, 0)?;
    s.ask("an error at acks 0", &request(&s.missing(), [(0, batch(&[0]))]).with_acks(0))
}

fn addressing(s: &mut Session, topic: &Topic) -> Result<()> {
    let one = || batch(&[0]);
    s.ask("an unknown topic", &request(&s.missing(), [(0, one())]))?;
    let name: TopicName = text("no/slash").into();
    s.ask("a bad name and no id", &request(&Topic { name, id: Default::default() }, [(0, one())]))?;
    s.ask("known and unknown partitions", &request(topic, [(1, one()), (4, one()), (-1, one())]))?;
    s.ask("a good and a bad batch", &request(topic, [(0, one().slice(..70)), (1, one())]))?;
    s.ask("no partitions", &request(topic, []))?;
    s.ask("no topics", &request(topic, []).with_topic_data(Vec::new()))?;
    s.ask("empty records", &request(topic, [(1, Bytes::new())]))?;
    s.ask("a partition twice", &request(topic, [(1, one()), (1, one())]))
}

fn idempotence(s: &mut Session, topic: &Topic) -> Result<()> {
    let by = |id, epoch, sequence, count| {
        let producer = Producer { id: ProducerId(id), epoch: ProducerEpoch(epoch) };
        records(&[5, 6, 7][..count]).producer(producer, Sequence(sequence))
    };
    let steps = [
        ("a first sequence", by(9000, 1, 0, 2)),
        ("a retry", by(9000, 1, 0, 2)),
        ("a gap", by(9000, 1, 3, 1)),
        ("an overlap", by(9000, 1, 1, 2)),
        ("sequence 2", by(9000, 1, 2, 1)),
        ("sequence 3", by(9000, 1, 3, 1)),
        ("sequence 4", by(9000, 1, 4, 1)),
        ("sequence 5", by(9000, 1, 5, 1)),
        ("a retry of the fifth last", by(9000, 1, 0, 2)),
        ("sequence 6", by(9000, 1, 6, 1)),
        ("a retry of the sixth last", by(9000, 1, 0, 2)),
        ("an older epoch", by(9000, 0, 7, 1)),
        ("a new epoch that goes on counting", by(9000, 2, 7, 1)),
        ("a new epoch", by(9000, 2, 0, 1)),
        ("a retry from the last epoch", by(9000, 1, 6, 1)),
        ("an unknown producer in mid-sequence", by(9001, 0, i32::MAX - 1, 3)),
        ("a wrapped sequence", by(9001, 0, 1, 1)),
        ("a transaction without an id", by(9002, 0, 0, 1).transactional()),
    ];
    for (step, builder) in steps {
        s.ask(step, &request(topic, [(2, builder.finish().into_bytes())]))?;
    }
    note_log(s, "the log of idempotent producers", topic, 2)
}

type Edit = fn(&mut Vec<u8>);

/// Edits of a batch of two records, after which its length and CRC are made true.
const FORGERIES: &[(&str, Edit)] = &[
    ("a base offset", |b| b[7] = 1),
    ("a leader epoch", |b| b[12..16].copy_from_slice(&[0, 0, 0, 9])),
    ("format 1", |b| b[16] = 1),
    ("format 3", |b| b[16] = 3),
    ("an unknown codec", |b| b[22] = 5),
    ("false gzip", |b| b[22] = 1),
    ("false snappy", |b| b[22] = 2),
    ("false lz4", |b| b[22] = 3),
    ("false zstd", |b| b[22] = 4),
    ("the leader's timestamp type", |b| b[22] = 0x08),
    ("a control batch", |b| b[22] = 0x20),
    ("no max timestamp", |b| b[35..43].fill(0xff)),
    ("a producer without a sequence", |b| b[43..53].fill(0)),
    ("a count against the offsets", |b| b[60] = 3),
    ("too high a count", |b| (b[26], b[60]) = (2, 3)),
    ("too low a count", |b| (b[26], b[60]) = (0, 1)),
    ("no records", |b| {
        b.truncate(HEADER_SIZE);
        (b[26], b[60]) = (0, 0);
    }),
    ("a wrong offset delta", |b| b[64] = 2),
    ("a key longer than its record", |b| b[65] = 100),
    ("a byte after the records", |b| b.push(0)),
];

/// Edits after which nothing is corrected.
const DAMAGE: &[(&str, Edit)] = &[
    ("a wrong CRC", |b| b[17] ^= 1),
    ("two batches", |b| *b = b.repeat(2)),
    ("a batch cut short", |b| b.truncate(b.len() - 1)),
    ("a header cut short", |b| b.truncate(30)),
    ("a byte after the batch", |b| b.push(0)),
    ("a negative length", |b| b[8] = 0xff),
];

fn forgeries(s: &mut Session) -> Result<()> {
    let topic = s.create("forged", (FORGERIES.len() + DAMAGE.len()) as i32, &[])?;
    for (partition, &(step, edit)) in FORGERIES.iter().chain(DAMAGE).enumerate() {
        let mut bytes = batch(&[0, 1]).to_vec();
        edit(&mut bytes);
        if partition < FORGERIES.len() {
            let (length, crc) = (bytes.len() as u32 - 12, crc_fast::crc32_iscsi(&bytes[21..]));
            bytes[8..12].copy_from_slice(&length.to_be_bytes());
            bytes[17..21].copy_from_slice(&crc.to_be_bytes());
        }
        s.ask(step, &request(&topic, [(partition as i32, bytes.into())]))?;
        note_log(s, &format!("{step}, stored"), &topic, partition as i32)?;
    }
    Ok(())
}

fn topic_rules(s: &mut Session) -> Result<()> {
    let limits = [
        ("max.message.bytes", "500"),
        ("max.decompressed.message.bytes", "5000"),
        ("message.timestamp.before.max.ms", "100000000"),
        ("min.insync.replicas", "2"),
    ];
    let strict = s.create("strict", 1, &limits)?;
    let sized = |size, codec| {
        let mut builder = BatchBuilder::new();
        builder.push(Timestamp(*EPOCH), None, Some(&vec![0; size]), &[]);
        compressed(builder, codec)
    };
    let steps = [
        ("the largest batch", sized(430, Codec::None)),
        ("too large a batch", sized(431, Codec::None)),
        ("small enough when compressed", sized(4000, Codec::Gzip)),
        ("too large a record when inflated", sized(6000, Codec::Gzip)),
        ("timestamps too old and too new", batch(&[0, -50_000_000, 1, 200_000_000])),
        ("no timestamp", batch(&[-1 - *EPOCH])),
    ];
    for (step, records) in steps {
        s.ask(step, &request(&strict, [(0, records)]))?;
    }
    note_log(s, "the strict log", &strict, 0)?;

    let compacted = s.create("compacted", 1, &[("cleanup.policy", "compact")])?;
    s.ask("no key, on a compacted topic", &request(&compacted, [(0, sized(1, Codec::None))]))?;

    let target = ["uncompressed", "gzip", "snappy", "lz4", "zstd"][s.version as usize % 5];
    let configs = [("message.timestamp.type", "LogAppendTime"), ("compression.type", target)];
    let rewriting = s.create("rewriting", 1, &configs)?;
    for codec in CODECS {
        let records = compressed(records(&[200_000_000, 1]), codec);
        s.ask(&format!("rewriting {codec:?}"), &request(&rewriting, [(0, records)]))?;
    }
    note_log(s, "the rewritten log", &rewriting, 0)
}

pub(super) fn cluster(s: &mut Session) -> Result<()> {
    let topic = s.create_on("a", &[&[1, 2], &[2, 1], &[2, 3]])?;
    let each = request(&topic, [0, 1, 2].map(|partition| (partition, batch(&[0]))));
    s.ask("to a leader, a follower and neither", &each)?;
    note_log(s, "the leader's log", &topic, 0)
}
