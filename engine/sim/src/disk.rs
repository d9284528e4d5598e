//! A disk that keeps the promises of `skidway_host::Disk` and no others.
//!
//! An operation takes effect when it completes, after a seeded latency. `inode` and `tree` keep
//! what is durable apart from what is only written; `mount` and `file` are what a process sees.

mod file;
mod inode;
mod mount;
mod tree;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use skidway_host::{BLOCK, Disk, IoFuture, OpenMode, Space};

use self::inode::Inode;
use self::mount::Mount;
use self::tree::Tree;
use crate::process::Process;
use crate::tap::Tap;
use crate::world::{MICROSECOND, Nanos, World, nanos, or_hang};

/// What a loss of power does to writes, lengths and names that were not flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerLoss {
    /// They are all lost.
    LoseAll,
    /// They all survive.
    KeepAll,
    /// Each survives or not, independently of the earlier ones.
    Reorder,
    /// As `Reorder`, and a write may keep only some of its 512-byte sectors.
    Tear,
}

impl PowerLoss {
    pub(crate) fn random(world: &World) -> Self {
        match world.pick(0..8) {
            0 => Self::KeepAll,
            1 | 2 => Self::LoseAll,
            3 | 4 => Self::Reorder,
            _ => Self::Tear,
        }
    }

    fn keeps_one(self, world: &World) -> bool {
        match self {
            Self::LoseAll => false,
            Self::KeepAll => true,
            Self::Reorder | Self::Tear => !world.one_in(3),
        }
    }
}

/// An operation that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskOperation {
    /// A read.
    Read,
    /// A write in either mode. Part of it may land.
    Write,
    /// A file's flush. The file loses what was not flushed as in a loss of power, at once.
    Flush,
    /// A directory's flush.
    FlushDir,
}

/// How a directory fails, when it represents a separate device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Every operation fails.
    Errors,
    /// No operation completes.
    Silence,
}

/// What a disk has been asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskStats {
    /// Files open now.
    pub open_files: usize,
    /// The most files open at once.
    pub peak_open_files: usize,
    /// Reads.
    pub reads: u64,
    /// Bytes that reads returned.
    pub bytes_read: u64,
    /// Writes in either mode.
    pub writes: u64,
    /// Flushes of files and directories, and writes in the flushed mode.
    pub flushes: u64,
}

/// A test's handle on a machine's disk. Its methods act at once, and their changes are durable.
#[derive(Clone)]
pub struct SimDisk(Rc<Device>);

/// A copy of a disk's files, from [`SimDisk::snapshot`].
pub struct DiskSnapshot(Tree);

/// How an operation ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Completion {
    Completed,
    /// Its process died, but it had reached the device.
    Interrupted,
}

type Operation = Box<dyn FnOnce(&Device, Completion)>;

struct Device {
    world: Rc<World>,
    tap: Rc<Tap>,
    tree: RefCell<Tree>,
    in_flight: RefCell<BTreeMap<u64, Operation>>,
    submitted: Cell<u64>,
    latency: RefCell<Range<Nanos>>,
    stalled_until: Cell<Nanos>,
    capacity: Cell<Option<u64>>,
    /// The directories that are file systems of their own, and their sizes.
    volumes: RefCell<BTreeMap<PathBuf, u64>>,
    states_size: Cell<bool>,
    can_allocate: Cell<bool>,
    failures: RefCell<Vec<DiskOperation>>,
    outages: RefCell<Vec<(PathBuf, Outage)>>,
    /// Each directory, once for every time that it was mounted again.
    remounts: RefCell<Vec<PathBuf>>,
    stats: RefCell<DiskStats>,
}

impl Device {
    /// The size of a disk that was given none.
    const DEFAULT_CAPACITY: u64 = 1 << 40;

    fn submit<T: 'static>(
        self: &Rc<Self>,
        process: &Process,
        path: Rc<Path>,
        operation: impl FnOnce(&Self, Completion) -> io::Result<T> + 'static,
    ) -> IoFuture<T> {
        let (done, result) = oneshot::channel();
        if process.is_alive() {
            self.enqueue(Box::new(move |device, completion| {
                let result = match device.outage_at(&path) {
                    None => operation(device, completion),
                    Some(Outage::Errors) => Err(io::Error::other("input/output error")),
                    Some(Outage::Silence) => return,
                };
                if completion == Completion::Completed {
                    drop(done.send(result));
                }
            }));
        }
        Box::pin(or_hang(result))
    }

    fn enqueue(self: &Rc<Self>, operation: Operation) {
        let id = self.submitted.replace(self.submitted.get() + 1);
        self.in_flight.borrow_mut().insert(id, operation);
        let start = self.world.now().max(self.stalled_until.get());
        let end = start + self.world.latency(self.latency.borrow().clone());
        let device = Rc::clone(self);
        self.world.call_at(end, move || {
            let operation = device.in_flight.borrow_mut().remove(&id);
            if let Some(operation) = operation {
                operation(&device, Completion::Completed);
            }
        });
    }

    fn outage_at(&self, path: &Path) -> Option<Outage> {
        let outages = self.outages.borrow();
        outages.iter().find(|(dir, _)| path.starts_with(dir)).map(|&(_, outage)| outage)
    }

    fn fail_if_asked(&self, operation: DiskOperation) -> io::Result<()> {
        let mut failures = self.failures.borrow_mut();
        let Some(index) = failures.iter().position(|&asked| asked == operation) else {
            return Ok(());
        };
        failures.remove(index);
        Err(io::Error::other("input/output error"))
    }

    /// The number, the directory and the size of the file system of its own that has `path`, if any.
    fn volume_of(&self, path: &Path) -> Option<(usize, PathBuf, u64)> {
        let volumes = self.volumes.borrow();
        let found = volumes.iter().enumerate().find(|(_, (dir, _))| path.starts_with(dir));
        found.map(|(number, (dir, &size))| (number, dir.clone(), size))
    }

    fn space(&self, path: &Path) -> Space {
        let total = self.capacity.get().unwrap_or(Self::DEFAULT_CAPACITY);
        let available = total.saturating_sub(self.tree.borrow().used());
        let Some((_, dir, total)) = self.volume_of(path) else {
            return Space { total, available };
        };
        let files = self.tree.borrow().files().into_iter().filter(|it| it.0.starts_with(&dir));
        let used = files.map(|(_, inode)| inode.allocated()).sum();
        Space { total, available: available.min(total.saturating_sub(used)) }
    }

    /// The free bytes, in whole blocks. A disk with no capacity limit is not measured.
    fn room(&self, path: &Path) -> u64 {
        if self.capacity.get().is_none() && self.volume_of(path).is_none() {
            return Self::DEFAULT_CAPACITY;
        }
        self.space(path).available / BLOCK as u64 * BLOCK as u64
    }
}

impl SimDisk {
    /// The latency of an operation unless a test sets another.
    pub const USUAL_LATENCY: Range<Duration> =
        Duration::from_micros(20)..Duration::from_micros(400);

    pub(crate) fn new(world: &Rc<World>, tap: &Rc<Tap>) -> Self {
        let disk = Self(Rc::new(Device {
            world: Rc::clone(world),
            tap: Rc::clone(tap),
            tree: RefCell::default(),
            in_flight: RefCell::default(),
            submitted: Cell::new(0),
            latency: RefCell::default(),
            stalled_until: Cell::new(0),
            capacity: Cell::new(None),
            volumes: RefCell::default(),
            states_size: Cell::new(true),
            can_allocate: Cell::new(true),
            failures: RefCell::default(),
            outages: RefCell::default(),
            remounts: RefCell::default(),
            stats: RefCell::default(),
        }));
        disk.set_latency(Self::USUAL_LATENCY);
        disk
    }

    pub(crate) fn mount(&self, process: &Rc<Process>) -> Rc<dyn Disk> {
        Rc::new(Mount { device: Rc::clone(&self.0), process: Rc::clone(process) })
    }

    /// Completes or drops the operations of a process that has died, and releases its locks.
    pub(crate) fn interrupt(&self) {
        let mut operations: Vec<_> = self.0.in_flight.take().into_values().collect();
        let mut rng = self.0.world.fork_rng();
        rng.shuffle(&mut operations);
        for operation in operations.into_iter().filter(|_| rng.bool()) {
            operation(&self.0, Completion::Interrupted);
        }
        for (_, inode) in self.0.tree.borrow().files() {
            inode.unlock();
        }
    }

    pub(crate) fn lose_power(&self, loss: PowerLoss) {
        self.0.tree.borrow_mut().lose_power(loss, &self.0.world);
    }

    /// Makes operations take about this long from now on. One in 64 takes up to ten times longer.
    pub fn set_latency(&self, usual: Range<Duration>) {
        self.0.latency.replace(nanos(usual.start).max(MICROSECOND)..nanos(usual.end));
    }

    /// Holds back every operation submitted in the coming `duration` until that has passed.
    pub fn stall(&self, duration: Duration) {
        self.0.stalled_until.set(self.0.world.now().saturating_add(nanos(duration)));
    }

    /// Limits the bytes that files may take, or lifts the limit. A file takes its length in blocks.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.capacity.set(bytes);
    }

    /// Makes the absolute path `dir` a file system of its own with this size, or changes that size.
    pub fn set_volume(&self, dir: impl AsRef<Path>, bytes: u64) {
        self.0.volumes.borrow_mut().insert(dir.as_ref().into(), bytes);
    }

    /// Permanently makes it a file system without `fallocate`.
    pub fn refuse_to_allocate(&self) {
        self.0.can_allocate.set(false);
    }

    /// Permanently makes it a file system that reports neither its size nor its free space.
    pub fn hide_size(&self) {
        self.0.states_size.set(false);
    }

    /// The bytes that files take.
    pub fn used(&self) -> u64 {
        self.0.tree.borrow().used()
    }

    /// The bytes of the real heap that hold its files' contents.
    pub fn heap_bytes(&self) -> usize {
        self.0.tree.borrow().heap_bytes()
    }

    /// Makes the next operation of this kind fail. Each call adds one failure.
    pub fn fail_next(&self, operation: DiskOperation) {
        self.0.failures.borrow_mut().push(operation);
    }

    /// Cuts off all that is under the absolute path `dir`. Its files lose what was not flushed as
    /// in a loss of power.
    pub fn cut_off(&self, dir: impl AsRef<Path>, outage: Outage) {
        let (dir, world) = (dir.as_ref(), &self.0.world);
        self.0.outages.borrow_mut().push((dir.into(), outage));
        let (loss, files) = (PowerLoss::random(world), self.0.tree.borrow().files());
        for (_, inode) in files.iter().filter(|(path, _)| path.starts_with(dir)) {
            inode.lose_unflushed(loss, world);
        }
    }

    /// Ends every outage, for operations to come. What was cut off is on a new mount.
    pub fn reconnect(&self) {
        let dirs = self.0.outages.take().into_iter().map(|(dir, _)| dir);
        self.0.remounts.borrow_mut().extend(dirs);
    }

    /// All that has been written, flushed or not, at this instant.
    pub fn snapshot(&self) -> DiskSnapshot {
        DiskSnapshot(self.0.tree.borrow().duplicate())
    }

    /// Makes the directory `dir` what it was in `snapshot`, on the same mount.
    #[track_caller]
    pub fn restore(&self, snapshot: &DiskSnapshot, dir: impl AsRef<Path>) {
        let restored = self.0.tree.borrow_mut().restore(&snapshot.0, dir.as_ref());
        restored.expect("the snapshot has the directory");
    }

    /// Undoes `fail_next`, `set_capacity`, `set_volume`, `set_latency` and `stall` from now on.
    pub fn mend(&self) {
        self.0.failures.take();
        self.0.volumes.take();
        self.set_capacity(None);
        self.set_latency(Self::USUAL_LATENCY);
        self.stall(Duration::ZERO);
    }

    /// What it has been asked to do since the start, or since [`SimDisk::reset_stats`].
    pub fn stats(&self) -> DiskStats {
        *self.0.stats.borrow()
    }

    /// Resets the counters.
    pub fn reset_stats(&self) {
        let open_files = self.stats().open_files;
        let stats = DiskStats { open_files, peak_open_files: open_files, ..DiskStats::default() };
        self.0.stats.replace(stats);
    }

    /// The absolute path and the length of every file, sorted by path.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let files = self.0.tree.borrow().files().into_iter();
        files.map(|(path, inode)| (path, inode.len())).collect()
    }

    /// What a file holds, flushed or not, if it exists.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let inode = self.0.tree.borrow().file(path.as_ref()).ok()?;
        Some(inode.to_vec())
    }

    /// Creates or replaces a file, and any missing directories.
    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, contents: &[u8]) {
        let (path, mut tree) = (path.as_ref(), self.0.tree.borrow_mut());
        let inode = tree
            .create_dir(path.parent().unwrap_or(path))
            .and_then(|()| tree.open(path, OpenMode::Create))
            .expect("the path can name a file");
        inode.replace(contents);
        tree.flush_path(path);
    }

    /// Inverts one bit of a file, counted from the lowest bit of its first byte.
    #[track_caller]
    pub fn flip_bit(&self, path: impl AsRef<Path>, bit: u64) {
        let inode = self.inode(path.as_ref());
        let mut contents = inode.to_vec();
        contents[(bit / 8) as usize] ^= 1 << (bit % 8);
        inode.replace(&contents);
    }

    /// Cuts a file to `len` bytes.
    #[track_caller]
    pub fn shorten(&self, path: impl AsRef<Path>, len: u64) {
        let inode = self.inode(path.as_ref());
        inode.replace(&inode.to_vec()[..len as usize]);
    }

    /// Removes a file, or a directory with all that it holds.
    #[track_caller]
    pub fn remove(&self, path: impl AsRef<Path>) {
        let (path, mut tree) = (path.as_ref(), self.0.tree.borrow_mut());
        tree.remove_all(path).expect("the path exists");
        tree.flush_path(path);
    }

    /// Renames a file or a directory.
    #[track_caller]
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        let (from, to, mut tree) = (from.as_ref(), to.as_ref(), self.0.tree.borrow_mut());
        tree.rename(from, to).expect("it can be renamed");
        tree.flush_path(from);
        tree.flush_path(to);
    }

    /// Removes everything.
    pub fn wipe(&self) {
        self.0.tree.take();
    }

    #[track_caller]
    fn inode(&self, path: &Path) -> Rc<Inode> {
        self.0.tree.borrow().file(path).expect("the file exists")
    }
}
