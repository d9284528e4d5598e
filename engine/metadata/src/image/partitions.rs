//! The list of a topic's partitions.

use std::ops::Index;
use std::sync::Arc;

use imbl::Vector;

use super::Partition;

/// A topic's partitions, by index. Images share the list, so replacing one partition copies only
/// its neighbours, however many the topic has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitions(pub(super) Vector<Arc<Partition>>);

impl Partitions {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one at `index`.
    pub fn get(&self, index: usize) -> Option<&Arc<Partition>> {
        self.0.get(index)
    }

    /// The one at index 0.
    pub fn first(&self) -> Option<&Arc<Partition>> {
        self.0.front()
    }

    /// All of them, in order.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.0.iter()
    }
}

impl Index<usize> for Partitions {
    type Output = Arc<Partition>;

    fn index(&self, index: usize) -> &Self::Output {
        &self.0[index]
    }
}

impl<'a> IntoIterator for &'a Partitions {
    type Item = &'a Arc<Partition>;
    type IntoIter = <&'a Vector<Arc<Partition>> as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl FromIterator<Arc<Partition>> for Partitions {
    fn from_iter<I: IntoIterator<Item = Arc<Partition>>>(partitions: I) -> Self {
        Self(Vector::from_iter(partitions))
    }
}
