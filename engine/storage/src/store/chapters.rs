//! The few chapters of aborted transactions that a shard keeps in memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::contents::{Aborted, Chapter};
use crate::layout::LogId;

const CAPACITY: usize = 32;

/// A chapter, as it is after so many cuts of its log.
pub(crate) type ChapterId = (LogId, u64, Chapter);

/// The one used last is at the back.
#[derive(Default)]
pub(crate) struct Chapters(RefCell<VecDeque<(ChapterId, Rc<[Aborted]>)>>);

impl Chapters {
    pub(crate) fn get(&self, id: ChapterId) -> Option<Rc<[Aborted]>> {
        let mut held = self.0.borrow_mut();
        let place = held.iter().rposition(|(known, _)| *known == id)?;
        let (_, entries) = held.remove(place)?;
        held.push_back((id, Rc::clone(&entries)));
        Some(entries)
    }

    pub(crate) fn insert(&self, id: ChapterId, entries: Rc<[Aborted]>) {
        let mut held = self.0.borrow_mut();
        if held.len() == CAPACITY {
            held.pop_front();
        }
        held.push_back((id, entries));
    }

    pub(crate) fn clear(&self) {
        self.0.take();
    }
}
