//! Recovering one log: from its record in a checkpoint, its journal entries and its files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use skidway_host::{Budget, Host, OpenMode};
use skidway_records::{Offset, Timestamp};

use crate::blocks::patch;
use crate::fs::if_present;
use crate::journal::round::JournalEntry;
use crate::layout::{Layout, LogName, SegmentFile, parse_spill_file_name};
use crate::manifest::{BatchBoundary, Damage, LogManifest, Segment, SegmentId};
use crate::scan::{ScanResult, Scanner, log_damage, open_segment};

const WINDOW: usize = 1 << 20;
const INDEX_INTERVAL: u64 = 64 << 10;

/// The recovery of one log.
///
/// [`Recovery::inspect`] destroys nothing, so that a loss can be recorded before
/// [`Recovery::apply`] removes the evidence.
pub(super) struct Recovery {
    pub(super) manifest: LogManifest,
    /// Whether it may lack something that was flushed.
    pub(super) lost: bool,
    directory: PathBuf,
    /// Whether no checkpoint lists it, so that it is rebuilt from its files alone.
    rebuilding: bool,
    /// The lengths of its `.log` files.
    files: BTreeMap<Offset, u64>,
    indexes: BTreeSet<Offset>,
    /// The files of the index of aborted transactions.
    txn_index_files: Vec<(Offset, SegmentFile)>,
    /// The files of producers.
    spill_files: Vec<(u64, PathBuf)>,
    /// The segments that gained batches beyond the checkpoint.
    unflushed: BTreeSet<Offset>,
    /// The end of what is known to have been flushed.
    flushed: Offset,
    /// Positions at which the journal says that a batch starts, by segment.
    boundaries: BTreeMap<Offset, Vec<u64>>,
}

impl Recovery {
    pub(super) fn new(manifest: LogManifest, layout: &Layout) -> Self {
        Self {
            flushed: manifest.end(),
            directory: layout.log(&manifest.name),
            manifest,
            lost: false,
            rebuilding: false,
            files: BTreeMap::new(),
            indexes: BTreeSet::new(),
            txn_index_files: Vec::new(),
            spill_files: Vec::new(),
            unflushed: BTreeSet::new(),
            boundaries: BTreeMap::new(),
        }
    }

    /// For a log of which no checkpoint is left.
    pub(super) fn from_files(host: &Host, name: LogName, layout: &Layout) -> Self {
        tracing::warn!("no checkpoint covers {:?}, so all of it is read", layout.log(&name));
        let manifest = LogManifest::new(name, Segment::new(Offset(0), host.system.random()));
        Self { lost: true, rebuilding: true, ..Self::new(manifest, layout) }
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Replays the log's journal `entries`, and finds out what it holds.
    pub(super) async fn inspect(
        &mut self,
        host: &Host,
        entries: Vec<(u64, JournalEntry)>,
    ) -> io::Result<()> {
        self.list(host).await?;
        for number in 0..self.manifest.segments.len() {
            self.verify(host, number).await?;
        }
        self.replay(host, entries).await?;
        while self.read_past_end(host).await? {}

        let manifest = &mut self.manifest;
        if manifest.end() < manifest.start {
            let segment = Segment::new(manifest.start, host.system.random());
            *manifest = LogManifest::new(manifest.name.clone(), segment);
        }
        manifest.epochs.truncate(manifest.end() + 1);
        manifest.high_watermark = manifest.high_watermark.min(manifest.end());
        manifest.transactions.decide(manifest.high_watermark);
        manifest.journal_floor = 0;
        manifest.saved = manifest.snapshot();
        for damage in manifest.damage() {
            let base = manifest.segment(damage.from.offset).base;
            log_damage(&self.directory.join(SegmentFile::Log.name(base)), damage);
            self.lost = true;
        }
        Ok(())
    }

    /// Makes the files hold what [`Recovery::inspect`] found and no more, durably.
    pub(super) async fn apply(&self, host: &Host) -> io::Result<()> {
        let disk = &*host.disk;
        let segment = |base| {
            Some(self.manifest.segment(base))
                .filter(|segment| segment.base == base && !segment.is_empty())
        };
        let mut changed = !self.unflushed.is_empty();
        for &base in self.indexes.iter().filter(|&&base| segment(base).is_none()) {
            disk.remove_file(&self.path(base, SegmentFile::Index)).await?;
        }
        let listed = &self.manifest.aborted.index_files;
        for &(base, kind) in &self.txn_index_files {
            let is_listed = listed.binary_search_by_key(&base, |it| it.base).is_ok();
            if !is_listed || kind != SegmentFile::TxnIndex {
                disk.remove_file(&self.path(base, kind)).await?;
            }
        }
        let listed = BTreeSet::from_iter(self.manifest.producers.files().iter().map(|it| it.name));
        for (_, path) in self.spill_files.iter().filter(|it| !listed.contains(&it.0)) {
            disk.remove_file(path).await?;
        }
        for (&base, &len) in self.files.iter().rev() {
            let path = self.path(base, SegmentFile::Log);
            match segment(base).map(Segment::size) {
                None => {
                    disk.remove_file(&path).await?;
                    changed = true;
                }
                Some(size) if len > size || self.unflushed.contains(&base) => {
                    let file = disk.open(&path, OpenMode::Existing).await?;
                    file.set_size(size.min(len)).await?;
                    file.flush().await?;
                }
                Some(_) => {}
            }
        }
        // If the log has no file, its directory may be missing too.
        if changed && !self.files.is_empty() {
            disk.flush_dir(&self.directory).await?;
        }
        Ok(())
    }

    fn path(&self, base: Offset, kind: SegmentFile) -> PathBuf {
        self.directory.join(kind.name(base))
    }

    async fn list(&mut self, host: &Host) -> io::Result<()> {
        let entries = if_present(host.disk.list(&self.directory).await)?;
        let mut replacements = Vec::new();
        for entry in entries.unwrap_or_default() {
            match SegmentFile::parse(&entry.name).filter(|_| !entry.is_dir) {
                Some((base, SegmentFile::Log)) => _ = self.files.insert(base, entry.len),
                Some((base, SegmentFile::Index)) => _ = self.indexes.insert(base),
                Some((base, SegmentFile::Replacement(version))) => {
                    replacements.push((base, version, entry.len))
                }
                Some(index_file) => self.txn_index_files.push(index_file),
                None => {
                    if let Some(name) = parse_spill_file_name(&entry.name) {
                        self.spill_files.push((name, self.directory.join(&entry.name)));
                    }
                }
            }
        }
        // A compaction that is in the checkpoint is finished, and any other is dropped.
        for (base, version, len) in replacements {
            let replacement = self.path(base, SegmentFile::Replacement(version));
            if self.manifest.unchanged(SegmentId { base, version }).is_some() {
                host.disk.rename(&replacement, &self.path(base, SegmentFile::Log)).await?;
                self.files.insert(base, len);
                self.unflushed.insert(base);
            } else {
                host.disk.remove_file(&replacement).await?;
            }
        }
        if self.rebuilding
            && let Some(&first) = self.files.keys().next()
        {
            let segment = Segment::new(first, host.system.random());
            self.manifest = LogManifest::new(self.manifest.name.clone(), segment);
            // A segment is flushed before the next is written.
            self.flushed = *self.files.keys().next_back().unwrap_or(&first);
        }
        Ok(())
    }

    async fn scanner(&self, host: &Host, base: Offset, limit: u64) -> io::Result<Scanner> {
        let path = self.path(base, SegmentFile::Log);
        Ok(Scanner {
            data: open_segment(&*host.disk, &path).await?,
            segment: base,
            limit,
            end: Offset(i64::MAX),
            epochs: (!self.rebuilding).then(|| self.manifest.epochs.clone()),
            budget: Budget::new(0),
        })
    }

    /// Notices if a segment of the checkpoint is too short, or if its damage is gone, for example
    /// after a restore from a backup. Other damage is found when it is read.
    async fn verify(&mut self, host: &Host, number: usize) -> io::Result<()> {
        let segment = &mut self.manifest.segments[number];
        let (base, mut suspects) = (segment.base, std::mem::take(&mut segment.damage));
        let lost_end = suspects.last().filter(|damage| damage.to.offset == segment.end.offset);
        let needed = lost_end.map_or(segment.end, |damage| damage.from).position;
        if self.files.get(&base).copied().unwrap_or(0) < needed {
            let (from, to) = (BatchBoundary::first(base), segment.end);
            suspects = vec![Damage { from, to }];
        }
        for mut damage in suspects {
            let mut scanner = self.scanner(host, base, damage.to.position).await?;
            scanner.end = damage.to.offset;
            while let ScanResult::Batches(range) = scanner.read(damage.from, WINDOW).await? {
                // The restored batches may be from before a compaction.
                self.manifest.cleaned.to = self.manifest.cleaned.to.min(damage.from.offset);
                damage.from = range.end;
            }
            if damage.from.offset < damage.to.offset {
                self.manifest.segments[number].add_damage(damage);
            }
        }
        Ok(())
    }

    /// Writes the entries' batches where they belong in the segments.
    async fn replay(&mut self, host: &Host, entries: Vec<(u64, JournalEntry)>) -> io::Result<()> {
        let saved = (self.manifest.saved.segment, self.manifest.saved.end.position);
        let mut extents: Vec<(Offset, std::ops::Range<u64>, Vec<Bytes>)> = Vec::new();
        for (round, entry) in entries {
            if round < self.manifest.journal_floor {
                continue;
            }
            // A log that was reset counts as flushed up to its start, with nothing there.
            if entry.flushed > self.manifest.start {
                self.flushed = self.flushed.max(entry.flushed);
            }
            self.lost |= entry.damaged;
            let (base, end) = (entry.segment, entry.position + entry.batches.len() as u64);
            if entry.batches.is_empty() || (base, end) <= saved {
                continue;
            }
            self.boundaries.entry(base).or_default().push(entry.position);
            match extents.last_mut() {
                Some((segment, extent, pieces))
                    if (*segment, extent.end) == (base, entry.position) =>
                {
                    extent.end = end;
                    pieces.push(entry.batches);
                }
                _ => extents.push((base, entry.position..end, vec![entry.batches])),
            }
        }
        if !extents.is_empty() {
            host.disk.create_dir(&self.directory).await?;
        }
        for (base, extent, pieces) in extents {
            let file = host.disk.open(&self.path(base, SegmentFile::Log), OpenMode::Create).await?;
            patch(&file, extent.start, &pieces, &Budget::new(0)).await?;
            self.files.insert(base, file.size().await?);
        }
        Ok(())
    }

    /// Adds the batches that follow the last segment's end. Says whether there may be more.
    async fn read_past_end(&mut self, host: &Host) -> io::Result<bool> {
        let active = self.manifest.active();
        let (base, len) = (active.base, self.files.get(&active.base).copied().unwrap_or(0));
        let mut garbage = false;
        if len > active.size() {
            let scanner = self.scanner(host, base, len).await?;
            garbage = self.read_batches(host, &scanner).await?;
        }
        let end = self.manifest.active().end;
        let next = self.files.range(end.offset.max(base + 1)..).next().map(|(&next, _)| next);
        if next == Some(end.offset) {
            self.manifest.roll(host.system.random());
            return Ok(true);
        }
        if end.offset >= self.flushed {
            if garbage || next.is_some() {
                let path = self.path(base, SegmentFile::Log);
                tracing::warn!("cutting a torn tail from {path:?} at offset {}", end.offset);
                self.lost = true;
            }
            return Ok(false);
        }

        // What was flushed is never truncated. It stays, as damage, up to the next good batch.
        let last = next.map_or(self.flushed, |next| next.min(self.flushed));
        let known = self.boundaries.get(&base).map(Vec::as_slice).unwrap_or_default();
        let resumed = self.scanner(host, base, len).await?.resume(end, last, known).await?;
        let (offset, position) = (last, len.max(end.position));
        let to = resumed.unwrap_or(BatchBoundary { offset, position, ..end });
        self.manifest.transactions.note_unreadable(end.offset);
        let active = self.manifest.active_mut();
        active.add_damage(Damage { from: end, to });
        (active.end, active.last_append) = (to, Timestamp(host.clock.unix_millis()));
        self.unflushed.insert(base);
        if resumed.is_none() {
            self.manifest.roll(host.system.random());
        }
        Ok(true)
    }

    /// Adds good batches to the manifest, and says whether anything but zeros follows them.
    async fn read_batches(&mut self, host: &Host, scanner: &Scanner) -> io::Result<bool> {
        let now = Timestamp(host.clock.unix_millis());
        loop {
            let range = match scanner.read(self.manifest.active().end, WINDOW).await? {
                ScanResult::Batches(range) => range,
                found => return Ok(matches!(found, ScanResult::Garbage)),
            };
            self.unflushed.insert(scanner.segment);
            for (boundary, header) in range.headers() {
                if self.rebuilding {
                    self.manifest.epochs.begin(header.leader_epoch(), boundary.offset);
                }
                let marker = range.marker(boundary, &header);
                self.manifest.push(&header, marker, now, INDEX_INTERVAL);
            }
        }
    }
}
