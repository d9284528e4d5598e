//! Moving idle producers to files, and looking them up there again.
//!
//! Each file has two copies, because it cannot be rebuilt from the log once retention has removed
//! a producer's batches.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;

use futures::channel::oneshot;
use futures::future::join_all;
use skidway_records::{Offset, ProducerId, Timestamp};

use super::files::LogFiles;
use super::reader::{LogReader, ReadError};
use super::state::{LogState, Mode, SharedState};
use super::writer::SegmentWriter;
use crate::env::StoreEnv;
use crate::fs::{flush_dir, if_present};
use crate::layout::spill_file_names;
use crate::manifest::{Producers, SPILL_FORMAT, SpillFile};
use crate::mirror::write_copy;

type LookupJob = Box<dyn FnOnce()>;

pub(crate) struct ProducerSpill {
    pub(super) env: Rc<StoreEnv>,
    pub(super) state: Rc<SharedState>,
    pub(super) files: Rc<LogFiles>,
    pub(super) writer: Rc<SegmentWriter>,
    pub(super) reader: Rc<LogReader>,
    /// The jobs that wait for each producer to be looked up, in order of arrival.
    waiting: RefCell<BTreeMap<ProducerId, Vec<LookupJob>>>,
    /// Whether the task that serves `waiting` runs. If not, nothing waits.
    is_looking_up: Cell<bool>,
    /// Files that the log no longer lists, though its saved snapshot may.
    unlisted: RefCell<Vec<u64>>,
    /// Files that only a checkpoint may still list.
    unsaved: RefCell<Vec<u64>>,
}

impl ProducerSpill {
    pub(super) fn new(reader: &Rc<LogReader>) -> Self {
        Self {
            env: Rc::clone(&reader.env),
            state: Rc::clone(&reader.state),
            files: Rc::clone(&reader.files),
            writer: Rc::clone(&reader.writer),
            reader: Rc::clone(reader),
            waiting: RefCell::default(),
            is_looking_up: Cell::new(false),
            unlisted: RefCell::default(),
            unsaved: RefCell::default(),
        }
    }

    #[inline]
    pub(super) fn is_awaited(&self, id: ProducerId) -> bool {
        self.is_looking_up.get() && self.waiting.borrow().contains_key(&id)
    }

    fn file_to_read(&self, id: ProducerId) -> Option<SpillFile> {
        self.state.borrow().manifest.producers.file_to_read(id)
    }

    pub(super) fn needs_lookup(&self, id: ProducerId) -> bool {
        self.is_awaited(id) || self.file_to_read(id).is_some()
    }

    pub(super) fn after_lookup(
        self: &Rc<Self>,
        id: ProducerId,
        bytes: usize,
        job: impl FnOnce() + 'static,
    ) {
        let charge = self.env.cache.dirty.charge(bytes);
        let job = Box::new(move || {
            drop(charge);
            job();
        });
        self.waiting.borrow_mut().entry(id).or_default().push(job);
        if !self.is_looking_up.replace(true) {
            self.env.host.spawn(Rc::clone(self).do_lookups());
        }
    }

    pub(super) async fn look_up(self: &Rc<Self>, id: ProducerId) {
        if self.needs_lookup(id) {
            let (sender, done) = oneshot::channel();
            self.after_lookup(id, 0, move || _ = sender.send(()));
            _ = done.await;
        }
    }

    /// The waiting producer with the next higher id, or else with the lowest.
    fn next_waiting(&self, last: ProducerId) -> Option<ProducerId> {
        let waiting = self.waiting.borrow();
        let later = waiting.keys().find(|&&id| id > last);
        later.or(waiting.keys().next()).copied()
    }

    /// Serves the waiting producers in turn, with one read for all those in the same file.
    async fn do_lookups(self: Rc<Self>) {
        let mut last = ProducerId(i64::MIN);
        while let Some(id) = self.next_waiting(last) {
            let (file, mut saved) = (self.file_to_read(id), None);
            if let Some(file) = file {
                saved = self.reader.unless_failed(pin!(self.read_or_rebuild(file))).await.ok();
                if !self.lists(file) {
                    continue;
                }
            }
            let ids = file.map_or(id..=id, |file| file.ids());
            last = *ids.end();
            let jobs = Vec::from_iter(self.waiting.borrow_mut().extract_if(ids, |_, _| true));
            for (id, jobs) in jobs {
                if let Some((saved, _)) = &saved {
                    self.state.borrow_mut().manifest.producers.load(id, saved);
                    self.env.spill_trigger.count_new_producers(1);
                }
                self.env.count(|counters| counters.producer_lookups += 1);
                jobs.into_iter().for_each(|job| job());
            }
            self.env.cache.drained.raise();
            if let Some((mut rebuilt, true)) = saved
                && let Some(_files_lock) = self.files.lock.try_lock()
            {
                // A producer that is complete in memory might outlive its expiry in the file.
                rebuilt.retain(|id| self.needs_lookup(id));
                let none = Producers::default();
                self.env.unless_failed(pin!(self.replace_file(file, rebuilt, &none))).await;
            }
        }
        self.is_looking_up.set(false);
    }

    /// Whether the log still lists `file`, and no truncation has changed it.
    fn lists(&self, file: SpillFile) -> bool {
        let producers = &self.state.borrow().manifest.producers;
        producers.files().iter().any(|listed| (listed.name, listed.end) == (file.name, file.end))
    }

    /// The producers of `file`, and whether it is damaged and should be written again.
    pub(super) async fn read_or_rebuild(
        &self,
        file: SpillFile,
    ) -> Result<(Producers, bool), ReadError> {
        let [first, second] = self.paths(file.name);
        if let Some(saved) = self.read_copy(file, &first).await {
            return Ok((saved, false));
        }
        if let Some(saved) = self.read_copy(file, &second).await {
            tracing::warn!("{first:?} is damaged or missing, so its second copy was read");
            return Ok((saved, true));
        }
        if !self.lists(file) || self.state.borrow().mode == Mode::Deleted {
            return Err(ReadError::Deleted);
        }
        let rebuilt = self.rebuild(file).await?;
        tracing::error!(
            "both copies of {first:?} are damaged or missing, so their producers were read from \
             the log; the log starts at offset {}, and the file covered batches from offset {}",
            self.state.start(),
            file.from,
        );
        Ok((rebuilt, true))
    }

    async fn read_copy(&self, file: SpillFile, path: &Path) -> Option<Producers> {
        let _read_lock = self.reader.lock().await;
        let document = self.files.read_document(SPILL_FORMAT, path).await?;
        file.decode_body(document.body).ok()
    }

    async fn rebuild(&self, file: SpillFile) -> Result<Producers, ReadError> {
        let (mut found, mut next) = (Producers::default(), file.from.max(self.state.start()));
        while next < file.end.min(self.state.end()) {
            let visited = self.reader.visit(next, |range| {
                for (boundary, header) in range.headers() {
                    if header.end_offset() > next
                        && header.base_offset() < file.end
                        && header.producer().is_some_and(|it| file.ids().contains(&it.id))
                    {
                        found.record(&header, range.marker(boundary, &header), file.last_seen);
                    }
                }
            });
            next = visited.await?.max(self.state.start());
            self.env.host.system.yield_now().await;
        }
        Ok(found)
    }

    /// How many producers are in memory, and when each that could be spilled last wrote.
    pub(crate) fn idle_producers(&self) -> (usize, Vec<Timestamp>) {
        let manifest = &mut self.state.borrow_mut().manifest;
        manifest.producers.forget_absent();
        let all = manifest.producers.last_seen();
        let idle = all.filter(|&(id, _)| manifest.transactions.open(id).is_none());
        (manifest.producers.len(), idle.map(|(_, time)| time).collect())
    }

    /// Forgets the producers last seen at `time` or earlier, unless their transaction is open.
    pub(super) fn expire(&self, time: Timestamp) {
        let manifest = &mut self.state.borrow_mut().manifest;
        self.unlist(manifest.producers.expire_files(time));
        let is_busy = |id| manifest.transactions.open(id).is_some();
        if manifest.producers.expire(time, is_busy) {
            self.writer.note_change();
        }
    }

    /// Moves the producers last seen at `time` or earlier to files, unless their transaction is open.
    pub(crate) async fn spill_idle(&self, time: Timestamp) -> Option<()> {
        // Appends may be waiting for the spill, so it must not wait for a slow holder of the lock.
        let _files_lock = self.files.lock.try_lock()?;
        let (most, mut after) = (self.env.config.producers_per_file, ProducerId(i64::MIN));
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
            self.replace_file(eviction.file, all, &eviction.producers).await?;
            after = eviction.last_id;
        }
    }

    /// Writes `all` to new files in place of `old`, and drops the `evicted` from memory. The caller
    /// holds the lock on the files.
    async fn replace_file(
        &self,
        old: Option<SpillFile>,
        all: Producers,
        evicted: &Producers,
    ) -> Option<()> {
        let files = self.write_files(all, self.state.end()).await?;
        self.writer.note_change();
        let producers = &mut self.state.borrow_mut().manifest.producers;
        let (old, before) = (old.map(|file| file.name), producers.len());
        producers.replace_file(old, &files, evicted);
        let spilled = before - producers.len();
        self.env.spill_trigger.count_spilled(spilled);
        self.env.count(|it| it.producers_spilled += spilled as u64);
        self.unlist(old);
        Some(())
    }

    /// Durably writes `producers` to new files, for a log that ends at `end`. The caller holds the
    /// lock on the files, and must list or unlist the new ones.
    pub(super) async fn write_files(
        &self,
        producers: Producers,
        end: Offset,
    ) -> Option<Vec<SpillFile>> {
        let is_open = |state: &LogState| state.mode == Mode::Open && self.writer.may_write(state);
        is_open(&self.state.borrow()).then_some(())?;
        let (env, disk, directory) = (&self.env, &*self.env.host.disk, &self.files.directory);
        let files = producers.into_files(env.config.producers_per_file, end, || env.random());
        let is_first = self.state.borrow().manifest.producers.files().is_empty();
        let write = async {
            if is_first {
                disk.create_dir(directory).await?;
                flush_dir(disk, &env.layout().logs()).await?;
            }
            for (file, body) in &files {
                let (paths, encoded) = (self.paths(file.name), SPILL_FORMAT.encode(body));
                let copies = paths.iter().map(|path| write_copy(disk, path, &encoded));
                io::Result::<()>::from_iter(join_all(copies).await)?;
            }
            flush_dir(disk, directory).await
        };
        let write = async { if_present(write.await) };
        let written = env.io.unless_full(directory, write).await.flatten();
        let files = Vec::from_iter(files.into_iter().map(|(file, _)| file));
        if written.is_none() {
            self.unlist(files.iter().map(|file| file.name));
        }
        written.map(|()| files)
    }

    /// Has the files with these names removed once no checkpoint lists them.
    pub(super) fn unlist(&self, names: impl IntoIterator<Item = u64>) {
        for name in names {
            self.unlisted.borrow_mut().push(name);
            self.writer.note_change();
        }
    }

    /// Awaits `save`, which saves a snapshot of the log. That lists no file which is unlisted by now.
    pub(super) async fn around_snapshot(&self, save: impl Future<Output = ()>) {
        let unlisted = self.unlisted.take();
        save.await;
        self.unsaved.borrow_mut().extend(unlisted);
    }

    /// Removes the files that the last drain has taken out of the checkpoint.
    pub(crate) async fn remove_unsaved_files(&self) {
        let Some(_files_lock) = self.files.lock.try_lock() else {
            return;
        };
        for path in self.unsaved.take().into_iter().flat_map(|name| self.paths(name)) {
            self.env.remove_file(&path).await;
        }
    }

    fn paths(&self, name: u64) -> [PathBuf; 2] {
        spill_file_names(name).map(|file| self.files.directory.join(file))
    }
}
