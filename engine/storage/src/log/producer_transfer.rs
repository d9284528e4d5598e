//! Telling a replica that starts afresh about the producers of batches that it will never see.
//!
//! They go in pages, by rising id, so that neither side holds all of them in memory. The follower
//! stages every page but the last in files, and [`Log::reset`] takes the last with those files.

use std::pin::pin;
use std::rc::Weak;

use bytes::Bytes;
use skidway_records::{Offset, ProducerId};

use super::{Log, ReadError};
use crate::manifest::{Producers, SpillFile, encode_producers};

/// Names one page of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerCursor {
    /// Where the follower's log is to begin.
    pub start: Offset,
    first_id: ProducerId,
}

/// Part of what a log remembers of the batches before some offset.
pub struct ProducerPage {
    /// The producers. The last page also has the transactions that they have left open.
    pub body: Bytes,
    /// The next page, unless this is the last.
    pub next: Option<ProducerCursor>,
}

/// The pages that a follower has written to files. Dropping it removes them.
#[derive(Default)]
pub struct StagedProducers {
    log: Weak<Log>,
    files: Vec<SpillFile>,
}

impl StagedProducers {
    /// Gives the files to the log.
    pub(super) fn take(&mut self) -> Vec<SpillFile> {
        std::mem::take(&mut self.files)
    }
}

impl Drop for StagedProducers {
    fn drop(&mut self) {
        if let Some(log) = self.log.upgrade().filter(|_| !self.files.is_empty()) {
            log.unlist(&mut log.state.borrow_mut(), &self.files);
        }
    }
}

impl Log {
    /// The first page for a replica that is to begin where this log does.
    pub fn first_producer_page(&self) -> ProducerCursor {
        let (start, first_id) = (self.start(), ProducerId(i64::MIN));
        ProducerCursor { start, first_id }
    }

    /// Reads a page. It takes in no further file once it has `most` producers, or by default as
    /// many as are cheap to hold and to send.
    pub async fn producer_page(
        &self,
        mut cursor: ProducerCursor,
        most: Option<usize>,
    ) -> Result<ProducerPage, ReadError> {
        let most = most.unwrap_or(self.store.config.producers_per_page());
        let next_file = |id| self.state.borrow().manifest.producers.file_from(id);
        let mut page = Producers::default();
        while let Some(file) = next_file(cursor.first_id) {
            if page.len() >= most {
                let body = encode_producers(&page, &Default::default());
                let next = Some(cursor);
                return Ok(ProducerPage { body, next });
            }
            let read = self.while_sound(pin!(self.read_or_rebuild(file))).await;
            // A spill may have moved producers from memory to other files meanwhile.
            if next_file(cursor.first_id) != Some(file) {
                continue;
            }
            let (mut filed, ids) = (read?.0, cursor.first_id..=*file.ids().end());
            filed.retain(|id| ids.contains(&id));
            filed.update(&self.state.borrow().manifest.producers, ids.clone());
            page.extend(filed.before(cursor.start));
            match ids.end().0.checked_add(1) {
                Some(next) => cursor.first_id = ProducerId(next),
                None => return Ok(self.last_page(&page, cursor)),
            }
        }
        let (mut rest, ids) = (Producers::default(), cursor.first_id..=ProducerId(i64::MAX));
        rest.update(&self.state.borrow().manifest.producers, ids);
        page.extend(rest.before(cursor.start));
        Ok(self.last_page(&page, cursor))
    }

    fn last_page(&self, producers: &Producers, cursor: ProducerCursor) -> ProducerPage {
        let transactions = &self.state.borrow().manifest.transactions;
        let body = encode_producers(producers, &transactions.before(cursor.start));
        ProducerPage { body, next: None }
    }

    /// Adds a page to `staged`, for a reset to `start`. It fails if the page is malformed or out
    /// of order, or if the disk does not take it.
    pub async fn stage_producers(
        &self,
        mut staged: StagedProducers,
        start: Offset,
        mut page: Bytes,
    ) -> Option<StagedProducers> {
        let producers = Producers::decode(&mut page).ok()?;
        let _files_lock = self.files_lock.lock().await;
        self.until_idle().await;
        let files = self.write_spill_files(producers, start).await?;
        staged.log = self.this.clone();
        staged.files.extend(files);
        SpillFile::are_ordered(&staged.files).then_some(staged)
    }
}
