//! The subscriptions and assignments that members of a classic group send one another through
//! the coordinator. A later version only adds fields at the end, so any can be read.

use std::sync::Arc;

use bytes::{BufMut, Bytes};

use super::assignor::{Assignor, Subscription};
use crate::types::by_topic;
use crate::{Error, ErrorKind, Result, TopicPartition};

const VERSION: i16 = 3;

/// No topic has a longer name. The limit matters because a name is compared once per partition.
const MAX_NAME_SIZE: usize = 255;

pub(super) fn encode_subscription(member: &Subscription, assignor: Assignor) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(VERSION);
    out.put_i32(member.topics.len() as i32);
    member.topics.iter().for_each(|topic| put_string(&mut out, topic));
    // Java's assignor looks for the generation here too, where it was before version 2.
    if assignor == Assignor::CooperativeSticky {
        out.put_i32(4);
        out.put_i32(member.generation);
    } else {
        out.put_i32(-1);
    }
    put_partitions(&mut out, &member.owned);
    out.put_i32(member.generation);
    let no_rack = -1;
    out.put_i16(no_rack);
    out.into()
}

/// The member's ids are left empty.
pub(super) fn decode_subscription(bytes: &[u8]) -> Result<Subscription> {
    let read = |input: &mut Input<'_>| {
        let version = input.i16()?;
        let topics = input.array(Input::name)?.into_iter().collect();
        let user_data = input.bytes()?;
        let owned = if version >= 1 { input.partitions()? } else { Vec::new() };
        let generation = match version {
            2.. => input.i32()?,
            _ => user_data.try_into().map_or(-1, i32::from_be_bytes),
        };
        Some(Subscription { topics, owned, generation, ..Subscription::default() })
    };
    read(&mut Input(bytes)).ok_or_else(|| malformed("a member's subscription"))
}

pub(super) fn encode_assignment(partitions: &[TopicPartition]) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(VERSION);
    put_partitions(&mut out, partitions);
    let no_user_data = -1;
    out.put_i32(no_user_data);
    out.into()
}

pub(crate) fn decode_assignment(bytes: &[u8]) -> Result<Vec<TopicPartition>> {
    // The coordinator sends nothing to a member that the leader left out.
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let mut input = Input(bytes);
    let partitions = input.i16().and_then(|_version| input.partitions());
    partitions.ok_or_else(|| malformed("the assignment from the group's leader"))
}

fn malformed(what: &str) -> Error {
    Error::new(ErrorKind::Protocol, format!("{what} is malformed"))
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn put_partitions(out: &mut Vec<u8>, partitions: &[TopicPartition]) {
    let entries = partitions.iter().map(|it| (it, it.partition()));
    let topics = by_topic(entries, |name, indexes| (name, indexes));
    out.put_i32(topics.len() as i32);
    for (topic, indexes) in topics {
        put_string(out, &topic);
        out.put_i32(indexes.len() as i32);
        indexes.into_iter().for_each(|index| out.put_i32(index));
    }
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn i16(&mut self) -> Option<i16> {
        self.0.split_off(..2)?.try_into().map(i16::from_be_bytes).ok()
    }

    fn i32(&mut self) -> Option<i32> {
        self.0.split_off(..4)?.try_into().map(i32::from_be_bytes).ok()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let size = self.i32()?;
        self.0.split_off(..size.max(0) as usize)
    }

    fn name(&mut self) -> Option<Arc<str>> {
        let size = usize::try_from(self.i16()?).ok();
        let name = self.0.split_off(..size.filter(|&size| size <= MAX_NAME_SIZE)?)?;
        str::from_utf8(name).ok().map(Arc::from)
    }

    /// Allocates for the elements actually read, never for the stated count.
    fn array<T>(&mut self, element: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.i32()?).map(|_| element(self)).collect()
    }

    fn partitions(&mut self) -> Option<Vec<TopicPartition>> {
        let topics = self.array(|input| {
            let topic = input.name()?;
            input.array(|input| Some(TopicPartition::new(Arc::clone(&topic), input.i32()?)))
        })?;
        Some(topics.concat())
    }
}

#[cfg(test)]
mod tests {
    use skidway_protocol::Decodable;
    use skidway_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};

    use super::*;

    fn member() -> Subscription {
        let owned = [("a", 0), ("a", 7), ("b", 1)];
        Subscription {
            topics: ["a".into(), "b".into()].into(),
            owned: owned.map(|it| TopicPartition::new(it.0, it.1)).into(),
            generation: 9,
            ..Subscription::default()
        }
    }

    #[test]
    fn what_is_written_follows_kafkas_schemas() {
        let bytes = encode_subscription(&member(), Assignor::CooperativeSticky);
        let mut rest = bytes.slice(2..);
        let read = ConsumerProtocolSubscription::decode(&mut rest, VERSION).unwrap();
        assert!(rest.is_empty());
        assert_eq!((read.topics.len(), read.generation_id), (2, 9));
        assert_eq!(read.user_data.unwrap(), [0, 0, 0, 9][..]);
        assert_eq!(read.owned_partitions[0].partitions, [0, 7]);
        assert_eq!(decode_subscription(&bytes).unwrap(), member());

        let bytes = encode_assignment(&member().owned);
        let mut rest = bytes.slice(2..);
        let read = ConsumerProtocolAssignment::decode(&mut rest, VERSION).unwrap();
        assert!(rest.is_empty());
        assert_eq!(read.assigned_partitions[1].partitions, [1]);
        assert_eq!(decode_assignment(&bytes).unwrap(), member().owned);
    }

    #[test]
    fn older_and_newer_subscriptions_are_read() {
        let mut bytes = encode_subscription(&member(), Assignor::CooperativeSticky).to_vec();
        bytes[1] = 40;
        let newer = [&bytes[..], b"more fields"].concat();
        assert_eq!(decode_subscription(&newer).unwrap(), member());
        bytes[1] = 1;
        bytes.truncate(bytes.len() - 6);
        assert_eq!(decode_subscription(&bytes).unwrap(), member());
    }

    #[test]
    fn a_cut_message_or_a_false_count_is_an_error() {
        let bytes = encode_subscription(&member(), Assignor::Range);
        for size in 0..bytes.len() - 2 {
            assert!(decode_subscription(&bytes[..size]).is_err(), "{size}");
        }
        let endless = [0, 3, 0x7f, 0xff, 0xff, 0xff, 0, 0];
        assert!(decode_subscription(&endless).is_err());
        assert!(decode_assignment(&endless).is_err());
    }
}
