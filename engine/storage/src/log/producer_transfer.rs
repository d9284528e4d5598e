//! Sending producer state to a replica that starts at the leader's log start, and so will never
//! see the earlier batches.
//!
//! The producers go in pages, by rising id, so that neither side holds all of them in memory. The
//! follower writes every page but the last to files, and the reset takes those with the last page.

use std::pin::pin;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use skidway_records::{Offset, ProducerId};

use super::reader::ReadError;
use super::spill::ProducerSpill;
use crate::manifest::{Producers, SpillFile, encode_producers};

/// Names one page of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerCursor {
    /// Where the follower's log is to begin.
    pub start: Offset,
    pub(super) first_id: ProducerId,
}

/// Part of the producer state of the batches before some offset.
pub struct ProducerPage {
    /// The producers. The last page also has the transactions that they have left open.
    pub body: Bytes,
    /// The next page, unless this is the last.
    pub next: Option<ProducerCursor>,
}

impl ProducerPage {
    pub(super) async fn read(
        spill: &ProducerSpill,
        mut cursor: ProducerCursor,
        most: usize,
    ) -> Result<Self, ReadError> {
        let state = &spill.state;
        let next_file = |id| state.borrow().manifest.producers.file_from(id);
        let last_page = |producers: &Producers| {
            let open = state.borrow().manifest.transactions.before(cursor.start);
            Ok(Self { body: encode_producers(producers, &open), next: None })
        };
        let mut page = Producers::default();
        while let Some(file) = next_file(cursor.first_id) {
            if page.len() >= most {
                let (body, next) = (encode_producers(&page, &Default::default()), Some(cursor));
                return Ok(Self { body, next });
            }
            let read = spill.reader.unless_failed(pin!(spill.read_or_rebuild(file))).await;
            // A spill may have moved producers from memory to other files meanwhile.
            if next_file(cursor.first_id) != Some(file) {
                continue;
            }
            let (mut saved, ids) = (read?.0, cursor.first_id..=*file.ids().end());
            saved.retain(|id| ids.contains(&id));
            saved.update(&state.borrow().manifest.producers, ids.clone());
            page.extend(saved.before(cursor.start));
            match ids.end().0.checked_add(1) {
                Some(next) => cursor.first_id = ProducerId(next),
                None => return last_page(&page),
            }
        }
        let (mut rest, ids) = (Producers::default(), cursor.first_id..=ProducerId(i64::MAX));
        rest.update(&state.borrow().manifest.producers, ids);
        page.extend(rest.before(cursor.start));
        last_page(&page)
    }
}

/// The pages that a follower has written to files. Dropping it removes them.
#[derive(Default)]
pub struct StagedProducers {
    spill: Weak<ProducerSpill>,
    pub(super) files: Vec<SpillFile>,
}

impl StagedProducers {
    pub(super) async fn add(
        mut self,
        spill: &Rc<ProducerSpill>,
        start: Offset,
        mut page: Bytes,
    ) -> Option<Self> {
        let producers = Producers::decode(&mut page).ok()?;
        let _files_lock = spill.files.lock.lock().await;
        spill.writer.until_idle().await;
        let files = spill.write_files(producers, start).await?;
        self.spill = Rc::downgrade(spill);
        self.files.extend(files);
        SpillFile::are_ordered(&self.files).then_some(self)
    }
}

impl Drop for StagedProducers {
    fn drop(&mut self) {
        if let Some(spill) = self.spill.upgrade() {
            spill.unlist(self.files.iter().map(|file| file.name));
        }
    }
}
