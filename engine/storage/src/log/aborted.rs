//! Looking up a log's aborted transactions, and keeping the files of their index.

use std::ops::Range;
use std::rc::Rc;

use skidway_host::document;
use skidway_records::Offset;

use super::{Log, Mode, ReadError};
use crate::contents::{Aborted, CHAPTER_FORMAT, Chapter};
use crate::layout::SegmentFile;
use crate::store::if_present;

/// The recent ones go to a file once they would fill this fraction of one.
const WORTH_FILING: usize = 32;

impl Log {
    /// The aborted transactions that reach into `offsets`, in the order of their markers.
    ///
    /// The answer is for batches that the caller has read since it last yielded. It is `None` if the
    /// log has lost some of them meanwhile, and with them perhaps the memory of their transactions.
    pub(super) async fn aborted_in(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Option<Vec<Aborted>>, ReadError> {
        let version = || {
            let state = self.state.borrow();
            let forgotten = state.contents.aborted.forgotten_below;
            (state.cuts, state.rereads, forgotten.max(offsets.start))
        };
        let (before, mut next, mut found) = (version(), offsets.start, Vec::new());
        while version() == before {
            let chapter = {
                let index = &self.state.borrow().contents.aborted;
                let Some(chapter) = index.chapter_between(next, offsets.end) else {
                    found.extend(Aborted::between(&index.recent, next, offsets.end));
                    return Ok(Some(found));
                };
                chapter
            };
            let entries = self.chapter(chapter).await?;
            found.extend(Aborted::between(&entries, next, offsets.end));
            next = chapter.end;
        }
        Ok(None)
    }

    async fn chapter(&self, chapter: Chapter) -> Result<Rc<[Aborted]>, ReadError> {
        let cuts = || {
            let state = self.state.borrow();
            state.cuts + state.rereads
        };
        let id = (self.id, cuts(), chapter);
        if let Some(entries) = self.store.chapters.get(id) {
            return Ok(entries);
        }
        let filed = {
            let _lane = self.lane().await;
            self.read_chapter(chapter).await
        };
        let entries: Rc<[_]> = match filed {
            Some(entries) => entries.into(),
            None => {
                let entries = self.rebuild_chapter(chapter).await?;
                let is_listed =
                    || (self.state.borrow().contents.aborted.chapters).contains(&chapter);
                if let Some(_surgery) = self.surgery.try_lock()
                    && (cuts() == id.1 && is_listed())
                {
                    self.write_chapter(chapter, &entries).await;
                }
                entries.into()
            }
        };
        self.store.chapters.insert(id, Rc::clone(&entries));
        Ok(entries)
    }

    async fn read_chapter(&self, chapter: Chapter) -> Option<Vec<Aborted>> {
        let path = self.path(chapter.base, SegmentFile::Aborted);
        let read = async || match CHAPTER_FORMAT.read(&*self.store.host.disk, &path).await {
            Err(document::ReadError::Io(_, error)) => Err(error),
            other => Ok(other.ok().flatten()),
        };
        let document = self.store.io.insist("read", &path, read).await?;
        let mut entries = Aborted::decode_file(document).ok()?;
        entries.retain(|aborted| chapter.holds(aborted));
        Some(entries)
    }

    async fn rebuild_chapter(&self, chapter: Chapter) -> Result<Vec<Aborted>, ReadError> {
        let offsets = chapter.earliest..chapter.end;
        let (_, mut entries) = self.replay(offsets).await?;
        entries.retain(|aborted| chapter.holds(aborted));
        self.store.count(|counters| counters.rereads += 1);
        Ok(entries)
    }

    /// Says whether it is durable. The caller holds `surgery`.
    async fn write_chapter(&self, chapter: Chapter, entries: &[Aborted]) -> bool {
        if self.state.borrow().mode == Mode::Deleted {
            return false;
        }
        let (path, mut body) = (self.path(chapter.base, SegmentFile::Aborted), Vec::new());
        Aborted::encode_all(entries, &mut body);
        let disk = &*self.store.host.disk;
        let write = async { if_present(CHAPTER_FORMAT.write(disk, &path, &body).await) };
        self.store
            .io
            .unless_full(&path, write)
            .await
            .flatten()
            .is_some()
    }

    /// Forgets the aborted transactions whose records are gone, and moves others from memory to files.
    pub(crate) async fn file_aborted(&self) {
        // Whoever holds it may be waiting for a drain. The next one does the work.
        let Some(_surgery) = self.surgery.try_lock() else {
            return;
        };
        let dropped = {
            let contents = &mut self.state.borrow_mut().contents;
            let compacted = contents.cleaned.purged_below.min(contents.cleaned.to);
            contents.aborted.forget(contents.start.max(compacted));
            std::mem::take(&mut contents.aborted.dropped)
        };
        for base in dropped {
            self.remove_file(base, SegmentFile::Aborted).await;
        }
        while self.file_some().await.is_some() {}
    }

    /// Adds recent ones to the last chapter, or to a new one.
    async fn file_some(&self) -> Option<()> {
        let most = self.store.config.aborts_a_file;
        let (last, mut due, rereads) = {
            let state = self.state.borrow();
            let (contents, index) = (&state.contents, &state.contents.aborted);
            // Recovery and rereading would find later ones again.
            let doubted = contents.transactions.doubt().map(|doubt| doubt.at);
            let limit = (doubted.into_iter().chain([contents.high_watermark]))
                .fold(contents.saved.end.offset, Offset::min);
            let count = index.recent.partition_point(|it| it.marker < limit);
            (count > most / WORTH_FILING).then_some(())?;
            let due = index.recent[..count.min(most)].to_vec();
            (index.chapters.last().copied(), due, state.rereads)
        };
        let mut chapter = Chapter::of(&due)?;
        if let Some(last) = last
            && let Some(earlier) = self.read_chapter(last).await
            && earlier.len() + due.len() <= most
        {
            (chapter.base, chapter.earliest) = (last.base, last.earliest.min(chapter.earliest));
            due.splice(..0, earlier);
        }
        self.write_chapter(chapter, &due).await.then_some(())?;
        let state = &mut *self.state.borrow_mut();
        (state.rereads == rereads).then(|| state.contents.aborted.add(chapter))
    }
}
