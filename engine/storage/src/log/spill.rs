//! Moving idle producers to files, and looking them up there again.
//!
//! Each file has two copies, because once retention has taken a producer's batches the log can no
//! longer tell of them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;

use futures::channel::oneshot;
use futures::future::join_all;
use skidway_host::document;
use skidway_records::{Offset, ProducerId, Timestamp};

use super::{Log, Mode, ReadError, State};
use crate::layout::spill_file_names;
use crate::manifest::{Producers, SPILL_FORMAT, SpillFile};
use crate::mirror::write_copy;
use crate::store::{flush_dir, if_present};

/// What the rebuilding of a file reads from the log at a time.
const WINDOW: usize = 256 << 10;

/// A log's work in progress on its files of producers.
#[derive(Default)]
pub(super) struct SpillWork {
    /// What waits for each producer that is being looked up, in the order of its coming.
    waiting: BTreeMap<ProducerId, Vec<Box<dyn FnOnce()>>>,
    is_looking_up: bool,
    /// Files that the log no longer lists, though its saved snapshot may.
    pub(super) unlisted: Vec<u64>,
    /// Files that only a checkpoint may still list.
    pub(super) unsaved: Vec<u64>,
}

impl SpillWork {
    #[inline]
    pub(super) fn is_awaited(&self, id: ProducerId) -> bool {
        !self.waiting.is_empty() && self.waiting.contains_key(&id)
    }
}

impl Log {
    /// Whether what the log remembers of this producer must first be read from disk.
    pub fn needs_lookup(&self, id: ProducerId) -> bool {
        let state = self.state.borrow();
        state.spill.is_awaited(id) || state.manifest.producers.file_to_read(id).is_some()
    }

    /// Looks a producer up, and runs `job` before any later batch of it can be appended. The `bytes`
    /// that the job holds count as unwritten meanwhile.
    ///
    /// If the lookup fails, the job still finds that the log [needs one](Self::needs_lookup).
    pub fn after_lookup(&self, id: ProducerId, bytes: usize, job: impl FnOnce() + 'static) {
        let charge = self.store.cache.dirty.charge(bytes);
        let work = &mut self.state.borrow_mut().spill;
        work.waiting.entry(id).or_default().push(Box::new(move || {
            drop(charge);
            job();
        }));
        if !std::mem::replace(&mut work.is_looking_up, true) {
            let log = self.this.upgrade().expect("it is in use");
            self.store.host.spawn(async move { log.do_lookups().await });
        }
    }

    /// Looks a producer up if that is needed. It may be again once the caller has yielded.
    pub async fn look_up(&self, id: ProducerId) {
        if self.needs_lookup(id) {
            let (sender, done) = oneshot::channel();
            self.after_lookup(id, 0, move || _ = sender.send(()));
            _ = done.await;
        }
    }

    /// Goes round the waiting producers, with one read for all those of a file.
    async fn do_lookups(&self) {
        let mut last = ProducerId(i64::MIN);
        loop {
            let (id, file) = {
                let state = &mut *self.state.borrow_mut();
                let waiting = &state.spill.waiting;
                let mut later = waiting.keys().filter(|&&id| id > last);
                let Some(&id) = later.next().or(waiting.keys().next()) else {
                    state.spill.is_looking_up = false;
                    return;
                };
                (id, state.manifest.producers.file_to_read(id))
            };
            let ids = file.map_or(id..=id, |file| file.ids());
            let filed = match file {
                Some(file) => self
                    .while_sound(pin!(self.read_or_rebuild(file)))
                    .await
                    .ok(),
                None => None,
            };
            if file.is_some_and(|file| !self.lists(file)) {
                continue;
            }
            last = *ids.end();
            let jobs: Vec<_> = {
                let waiting = &mut self.state.borrow_mut().spill.waiting;
                waiting.extract_if(ids, |_, _| true).collect()
            };
            for (id, jobs) in jobs {
                if let Some((filed, _)) = &filed {
                    self.state.borrow_mut().manifest.producers.load(id, filed);
                    self.store.spiller.count_new_producers(1);
                }
                self.store.count(|counters| counters.producer_lookups += 1);
                jobs.into_iter().for_each(|job| job());
            }
            self.store.cache.drained.raise();
            if let (Some(file), Some((mut rebuilt, true))) = (file, filed)
                && let Some(_files_lock) = self.files_lock.try_lock()
            {
                // Those that are whole in memory might outlive their expiry in the file.
                rebuilt.retain(|id| self.needs_lookup(id));
                let none = Producers::default();
                let replace = pin!(self.replace_file(Some(file), rebuilt, &none));
                self.store.unless_failed(replace).await;
            }
        }
    }

    /// Whether `file` is still the log's, and nothing has been cut from it since.
    fn lists(&self, file: SpillFile) -> bool {
        let state = self.state.borrow();
        let mut files = state.manifest.producers.files().iter();
        files.any(|listed| (listed.name, listed.end) == (file.name, file.end))
    }

    /// The producers of `file`, and whether it is damaged and should be written again.
    pub(super) async fn read_or_rebuild(
        &self,
        file: SpillFile,
    ) -> Result<(Producers, bool), ReadError> {
        let [first, second] = self.spill_paths(file.name);
        if let Some(filed) = self.read_copy(file, &first).await {
            return Ok((filed, false));
        }
        if let Some(filed) = self.read_copy(file, &second).await {
            tracing::warn!("{first:?} is damaged or missing, so its second copy was read");
            return Ok((filed, true));
        }
        if !self.lists(file) || self.state.borrow().mode == Mode::Deleted {
            return Err(ReadError::Deleted);
        }
        let rebuilt = self.rebuild(file).await?;
        tracing::error!(
            "both copies of {first:?} are damaged or missing, so their producers were read from \
             the log, which starts at offset {}; they went back to offset {}",
            self.start(),
            file.from,
        );
        Ok((rebuilt, true))
    }

    async fn read_copy(&self, file: SpillFile, path: &Path) -> Option<Producers> {
        let read = async || match SPILL_FORMAT.read(&*self.store.host.disk, path).await {
            Err(document::ReadError::Io(_, error)) => Err(error),
            other => Ok(other.ok().flatten()),
        };
        let _read_lock = self.read_lock().await;
        let document = self.store.io.retry("read", path, read).await?;
        file.decode_body(document.body).ok()
    }

    async fn rebuild(&self, file: SpillFile) -> Result<Producers, ReadError> {
        let (mut found, mut next) = (Producers::default(), file.from.max(self.start()));
        while next < file.end.min(self.end()) {
            let visited = self.with_range(next, WINDOW, |range| {
                for (boundary, header) in range.headers() {
                    if header.end_offset() > next
                        && header.base_offset() < file.end
                        && (header.producer()).is_some_and(|it| file.ids().contains(&it.id))
                    {
                        found.record(&header, range.marker(boundary, &header), file.last_seen);
                    }
                }
                range.end.offset
            });
            match visited.await {
                Ok(end) => next = end,
                Err(ReadError::OutOfRange) => {}
                Err(error) => return Err(error),
            }
            next = next.max(self.start());
            self.store.host.system.yield_now().await;
        }
        Ok(found)
    }

    /// When each producer that could be spilled last wrote.
    pub(crate) fn idle_producers(&self, times: &mut Vec<Timestamp>) {
        let manifest = &mut self.state.borrow_mut().manifest;
        manifest.producers.forget_absent();
        let all = manifest.producers.last_seen();
        let idle = all.filter(|&(id, _)| manifest.transactions.open(id).is_none());
        times.extend(idle.map(|(_, time)| time));
    }

    /// Moves the producers last seen at `time` or earlier to files, but for those whose transaction
    /// is open.
    pub(crate) async fn spill_producers(&self, time: Timestamp) -> Option<()> {
        // Appends may be waiting for this, and whoever holds it for something slow.
        let _files_lock = self.files_lock.try_lock()?;
        let (most, mut after) = (self.store.config.producers_per_file, ProducerId(i64::MIN));
        loop {
            let eviction = {
                let manifest = &self.state.borrow().manifest;
                let busy = |id| manifest.transactions.open(id).is_some();
                manifest.producers.next_eviction(after, time, most, busy)?
            };
            let mut all = Producers::default();
            if let Some(file) = eviction.file {
                (all, _) = self.read_or_rebuild(file).await.ok()?;
            }
            all.update(&eviction.producers, after..=eviction.last_id);
            (self.replace_file(eviction.file, all, &eviction.producers)).await?;
            after = eviction.last_id;
        }
    }

    /// Writes `all` to new files in place of `old`, and drops the `evicted` from memory. The caller
    /// holds `files_lock`.
    async fn replace_file(
        &self,
        old: Option<SpillFile>,
        all: Producers,
        evicted: &Producers,
    ) -> Option<()> {
        let files = self.write_spill_files(all, self.end()).await?;
        let state = &mut *self.state.borrow_mut();
        self.note_change(state);
        let (old, producers) = (old.map(|file| file.name), &mut state.manifest.producers);
        let before = producers.len();
        producers.replace_file(old, &files, evicted);
        let spilled = (before - producers.len()) as u64;
        (self.store).count(|counters| counters.producers_spilled += spilled);
        state.spill.unlisted.extend(old);
        Some(())
    }

    /// Durably writes `producers` to new files, for a log that ends at `end`. The caller holds
    /// `files_lock`, and must list or unlist the files.
    pub(super) async fn write_spill_files(
        &self,
        producers: Producers,
        end: Offset,
    ) -> Option<Vec<SpillFile>> {
        let is_open = |state: &State| state.mode == Mode::Open && self.may_write(state);
        is_open(&self.state.borrow()).then_some(())?;
        let (store, disk) = (&self.store, &*self.store.host.disk);
        let files =
            producers.into_files(store.config.producers_per_file, end, || self.new_version());
        let is_first = self.state.borrow().manifest.producers.files().is_empty();
        let write = async {
            if is_first {
                disk.create_dir(&self.directory).await?;
                flush_dir(disk, &store.layout().logs()).await?;
            }
            for (file, body) in &files {
                let (paths, encoded) = (self.spill_paths(file.name), SPILL_FORMAT.encode(body));
                let copies = paths.iter().map(|path| write_copy(disk, path, &encoded));
                join_all(copies)
                    .await
                    .into_iter()
                    .collect::<io::Result<()>>()?;
            }
            flush_dir(disk, &self.directory).await
        };
        let write = async { if_present(write.await) };
        let written = store.io.unless_full(&self.directory, write).await.flatten();
        let files = Vec::from_iter(files.into_iter().map(|(file, _)| file));
        if written.is_none() {
            self.unlist(&mut self.state.borrow_mut(), &files);
        }
        written.map(|()| files)
    }

    /// Has `files` removed once no checkpoint lists them.
    pub(super) fn unlist(&self, state: &mut State, files: &[SpillFile]) {
        for file in files {
            state.spill.unlisted.push(file.name);
            self.note_change(state);
        }
    }

    /// Removes the files that the last drain has taken out of the checkpoint.
    pub(crate) async fn remove_spill_files(&self) {
        // Whoever holds it may be waiting for a drain. The next one does the work.
        let Some(_files_lock) = self.files_lock.try_lock() else {
            return;
        };
        let names = std::mem::take(&mut self.state.borrow_mut().spill.unsaved);
        for path in names.into_iter().flat_map(|name| self.spill_paths(name)) {
            self.remove_path(&path).await;
        }
    }

    fn spill_paths(&self, name: u64) -> [PathBuf; 2] {
        spill_file_names(name).map(|file| self.directory.join(file))
    }
}
