//! Reads the partitions in a consumer's assignment.

use super::{CONSUMER, Description, MemberView};
use crate::Text;
use crate::record::fields::Reader;

impl Description {
    /// The partitions that the leader gave `member`, by topic. There are none unless it is a consumer
    /// whose assignment can be read. They need not exist.
    pub fn partitions_of(&self, member: &MemberView) -> Vec<(Text, Vec<i32>)> {
        let is_consumer = &*self.protocol_type == CONSUMER;
        is_consumer.then(|| partitions_in(&member.assignment)).flatten().unwrap_or_default()
    }
}

/// Every version of an assignment begins with the version number and the partitions.
fn partitions_in(assignment: &[u8]) -> Option<Vec<(Text, Vec<i32>)>> {
    let mut assignment = Reader::new(assignment);
    assignment.i16().ok()?;
    assignment.array(|topic| Ok((topic.text()?, topic.array(Reader::i32)?))).ok()
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;

    use super::*;

    #[test]
    fn a_whole_assignment_is_read_and_one_that_is_cut_short_is_not() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let topics = Vec::from_iter((0..rng.u8(..4)).map(|index| {
                let partitions = Vec::from_iter((0..rng.u8(..5)).map(|_| rng.i32(..)));
                (Text::from(format!("é{index}")), partitions)
            }));
            let mut bytes = vec![0, rng.u8(..4)];
            bytes.put_i32(topics.len() as i32);
            for (name, partitions) in &topics {
                bytes.put_i16(name.len() as i16);
                bytes.put_slice(name.as_bytes());
                bytes.put_i32(partitions.len() as i32);
                partitions.iter().for_each(|&index| bytes.put_i32(index));
            }
            assert_eq!(partitions_in(&bytes[..rng.usize(..bytes.len())]), None, "seed {seed}");
            bytes.extend((0..rng.u8(..9)).map(|_| rng.u8(..)));
            assert_eq!(partitions_in(&bytes), Some(topics), "seed {seed}");
        }
    }
}
