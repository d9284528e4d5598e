//! Names: what lookups see, what is durable, and the changes between the two.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use skidway_host::{DirEntry, OpenMode};

use super::PowerLoss;
use super::inode::{Allocations, Inode, UsedBytes};
use crate::world::World;

#[derive(Clone)]
enum Entry {
    File(Rc<Inode>),
    Dir(Rc<Dir>),
}

impl Entry {
    fn duplicate(&self) -> Self {
        match self {
            Self::File(inode) => Self::File(Rc::new(inode.duplicate())),
            Self::Dir(dir) => Self::Dir(dir.duplicate()),
        }
    }

    fn for_each_file(&self, visit: &mut impl FnMut(&Inode)) {
        match self {
            Self::File(inode) => visit(inode),
            Self::Dir(dir) => dir.for_each_file(visit),
        }
    }
}

type Entries = RefCell<BTreeMap<String, Entry>>;

#[derive(Default)]
struct Dir {
    id: u64,
    current: Entries,
    durable: Entries,
}

impl Dir {
    fn get(&self, name: &str) -> Option<Entry> {
        self.current.borrow().get(name).cloned()
    }

    fn duplicate(&self) -> Rc<Self> {
        let mut entries = self.current.borrow().clone();
        entries.values_mut().for_each(|entry| *entry = entry.duplicate());
        Rc::new(Self { id: self.id, current: entries.clone().into(), durable: entries.into() })
    }

    fn for_each_file(&self, visit: &mut impl FnMut(&Inode)) {
        self.current.borrow().values().for_each(|entry| entry.for_each_file(visit));
    }

    fn collect_files(&self, path: &Path, files: &mut Vec<(PathBuf, Rc<Inode>)>) {
        for (name, entry) in self.current.borrow().iter() {
            match entry {
                Entry::File(inode) => files.push((path.join(name), Rc::clone(inode))),
                Entry::Dir(dir) => dir.collect_files(&path.join(name), files),
            }
        }
    }

    fn revert(&self, loss: PowerLoss, world: &World) {
        self.current.replace(self.durable.borrow().clone());
        for entry in self.current.borrow().values() {
            match entry {
                Entry::File(inode) => inode.lose_unflushed(loss, world),
                Entry::Dir(dir) => dir.revert(loss, world),
            }
        }
    }
}

/// A name in a directory, which may or may not exist.
struct Name {
    dir: Rc<Dir>,
    name: String,
}

impl Name {
    fn get(&self) -> Option<Entry> {
        self.dir.get(&self.name)
    }

    fn existing(&self) -> io::Result<Entry> {
        self.get().ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Returns what had the name before.
    fn set(&self, entries: &Entries, entry: Option<Entry>) -> Option<Entry> {
        match entry {
            Some(entry) => entries.borrow_mut().insert(self.name.clone(), entry),
            None => entries.borrow_mut().remove(&self.name),
        }
    }
}

/// One operation, which survives whole or not at all.
struct Change {
    edits: Vec<(Name, Option<Entry>)>,
    /// The directory that it removed, which had to be emptied first.
    emptied: Option<u64>,
    flushed: bool,
}

impl Change {
    fn make_durable(self) {
        for (name, entry) in self.edits {
            name.set(&name.dir.durable, entry);
        }
    }
}

#[derive(Default)]
pub(super) struct Tree {
    root: Rc<Dir>,
    used: UsedBytes,
    /// The latest changes. They are numbered in order, and the next one gets `changes`.
    pending: VecDeque<Change>,
    /// By directory, the numbers of the changes to it since its last flush.
    unflushed: BTreeMap<u64, VecDeque<u64>>,
    changes: u64,
}

/// There is no working directory: a relative path starts at the root.
fn names(path: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name.to_string_lossy().into_owned()),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names
}

impl Tree {
    fn dir(&self, names: &[String]) -> io::Result<Rc<Dir>> {
        let descend = |dir: Rc<Dir>, name: &String| match dir.get(name) {
            Some(Entry::Dir(dir)) => Ok(dir),
            Some(Entry::File(_)) => Err(ErrorKind::NotADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        };
        names.iter().try_fold(Rc::clone(&self.root), descend)
    }

    fn name(&self, path: &Path) -> io::Result<Name> {
        let mut names = names(path);
        let name = names.pop().ok_or(ErrorKind::IsADirectory)?;
        Ok(Name { dir: self.dir(&names)?, name })
    }

    fn change(&mut self, edits: Vec<(Name, Option<Entry>)>, emptied: Option<u64>) {
        for (name, entry) in &edits {
            if let Some(old) = name.set(&name.dir.current, entry.clone()) {
                old.for_each_file(&mut Inode::unlink);
            }
            if let Some(new) = entry {
                new.for_each_file(&mut |inode| inode.link(&self.used));
            }
            self.unflushed.entry(name.dir.id).or_default().push_back(self.changes);
        }
        self.pending.push_back(Change { edits, emptied, flushed: false });
        self.changes += 1;
    }

    /// How many changes have completed.
    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    pub(super) fn used(&self) -> u64 {
        self.used.get()
    }

    /// The bytes of the real heap that hold the contents of the files that have a name.
    pub(super) fn heap_bytes(&self) -> usize {
        let mut allocations = Allocations::new();
        self.root.for_each_file(&mut |inode| inode.list_allocations(&mut allocations));
        allocations.values().sum()
    }

    pub(super) fn files(&self) -> Vec<(PathBuf, Rc<Inode>)> {
        let mut files = Vec::new();
        self.root.collect_files(Path::new("/"), &mut files);
        files
    }

    /// Fails with `NotFound` unless something is at `path`.
    pub(super) fn find(&self, path: &Path) -> io::Result<()> {
        let exists = names(path).is_empty() || self.name(path).is_ok_and(|it| it.get().is_some());
        if exists { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
    }

    pub(super) fn file(&self, path: &Path) -> io::Result<Rc<Inode>> {
        match self.name(path)?.existing()? {
            Entry::File(inode) => Ok(inode),
            Entry::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn open(&mut self, path: &Path, mode: OpenMode) -> io::Result<Rc<Inode>> {
        let name = self.name(path)?;
        if name.get().is_none() && mode != OpenMode::Existing {
            let inode = Rc::<Inode>::default();
            self.change(vec![(name, Some(Entry::File(Rc::clone(&inode))))], None);
            return Ok(inode);
        }
        let inode = self.file(path)?;
        if mode == OpenMode::Replace {
            inode.set_len(0);
        }
        Ok(inode)
    }

    pub(super) fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        let names = names(path);
        for (depth, name) in names.iter().enumerate() {
            let (dir, name) = (self.dir(&names[..depth])?, name.clone());
            if dir.get(&name).is_none() {
                let new = Entry::Dir(Rc::new(Dir { id: self.changes + 1, ..Dir::default() }));
                self.change(vec![(Name { dir, name }, Some(new))], None);
            }
        }
        self.dir(&names).map(drop).or(Err(ErrorKind::AlreadyExists.into()))
    }

    pub(super) fn list(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |(name, entry): (&String, &Entry)| match entry {
            Entry::File(inode) => DirEntry { name: name.clone(), is_dir: false, len: inode.len() },
            Entry::Dir(_) => DirEntry { name: name.clone(), is_dir: true, len: 0 },
        };
        let dir = self.dir(&names(path))?;
        Ok(dir.current.borrow().iter().map(describe).collect())
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let (source, target) = (self.name(from)?, self.name(to)?);
        let entry = source.existing()?;
        let error = match (&entry, target.get()) {
            _ if names(to) == names(from) => return Ok(()),
            _ if names(to).starts_with(&names(from)) => ErrorKind::InvalidInput,
            (Entry::File(_), Some(Entry::Dir(_))) => ErrorKind::IsADirectory,
            (Entry::Dir(_), Some(Entry::File(_))) => ErrorKind::NotADirectory,
            (_, Some(Entry::Dir(dir))) if !dir.current.borrow().is_empty() => {
                ErrorKind::DirectoryNotEmpty
            }
            _ => {
                self.change(vec![(source, None), (target, Some(entry))], None);
                return Ok(());
            }
        };
        Err(error.into())
    }

    pub(super) fn remove_file(&mut self, path: &Path) -> io::Result<()> {
        self.file(path)?;
        self.remove_all(path)
    }

    pub(super) fn remove_dir(&mut self, path: &Path) -> io::Result<()> {
        let dir = self.dir(&names(path))?;
        if !dir.current.borrow().is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.change(vec![(self.name(path)?, None)], Some(dir.id));
        Ok(())
    }

    pub(super) fn remove_all(&mut self, path: &Path) -> io::Result<()> {
        let name = self.name(path)?;
        name.existing()?;
        self.change(vec![(name, None)], None);
        Ok(())
    }

    /// A tree that durably holds what this one shows, only to [restore](Tree::restore) from.
    pub(super) fn duplicate(&self) -> Self {
        Self { root: self.root.duplicate(), ..Self::default() }
    }

    /// Durably replaces what is at `path` with what `other` has there.
    pub(super) fn restore(&mut self, other: &Self, path: &Path) -> io::Result<()> {
        let entry = other.name(path)?.existing()?.duplicate();
        self.change(vec![(self.name(path)?, Some(entry))], None);
        self.flush_path(path);
        Ok(())
    }

    /// Makes durable those of the first `changes` changes that touch the directory.
    pub(super) fn flush_dir(&mut self, path: &Path, changes: u64) -> io::Result<()> {
        let id = self.dir(&names(path))?.id;
        let first = self.changes - self.pending.len() as u64;
        let numbers = self.unflushed.entry(id).or_default();
        while let Some(number) = numbers.pop_front_if(|number| *number < changes) {
            // A rename may be durable already, by a flush of its other directory.
            if let Some(index) = number.checked_sub(first) {
                self.pending[index as usize].flushed = true;
            }
        }
        while let Some(change) = self.pending.pop_front_if(|change| change.flushed) {
            change.make_durable();
        }
        Ok(())
    }

    /// Flushes every directory on the way to `path`.
    pub(super) fn flush_path(&mut self, path: &Path) {
        for dir in path.ancestors().skip(1) {
            self.flush_dir(dir, self.changes).expect("the path was just used");
        }
    }

    /// Keeps a random subset of the unflushed changes. A kept change also keeps the earlier changes
    /// of the same name, because file systems make the uses of one name durable in order.
    pub(super) fn lose_power(&mut self, loss: PowerLoss, world: &World) {
        let (mut needed, mut emptied) = (BTreeSet::new(), BTreeSet::new());
        let mut survivors = Vec::new();
        while let Some(change) = self.pending.pop_back() {
            let names = change.edits.iter().map(|(name, _)| (name.dir.id, name.name.clone()));
            let is_needed = |name: (u64, _)| emptied.contains(&name.0) || needed.contains(&name);
            if change.flushed || names.clone().any(is_needed) || loss.keeps_one(world) {
                needed.extend(names);
                emptied.extend(change.emptied);
                survivors.push(change);
            }
        }
        survivors.into_iter().rev().for_each(Change::make_durable);
        self.unflushed.clear();
        self.root.for_each_file(&mut Inode::unlink);
        self.root.revert(loss, world);
        self.root.for_each_file(&mut |inode| inode.link(&self.used));
    }
}
