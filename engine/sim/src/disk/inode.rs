//! A file's contents: what reads see, what is durable, and the changes between the two.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use skidway_host::{BLOCK, Chunk};

use super::PowerLoss;
use crate::world::World;

/// What a device writes whole or not at all.
const SECTOR: usize = 512;

static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// The bytes that all of a disk's files take. Each file keeps it current.
pub(super) type UsedBytes = Rc<Cell<u64>>;

/// The size of each allocation on the real heap, by its address.
pub(super) type Allocations = BTreeMap<usize, usize>;

/// [`BLOCK`] bytes, shared between the versions of a file. Zeros take no memory.
#[derive(Clone, Default)]
pub(super) struct Block(Option<Rc<[u8]>>);

impl Block {
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        Self((bytes != ZEROS).then(|| bytes.into()))
    }

    fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or(&ZEROS)
    }

    fn edit(&mut self, edit: impl FnOnce(&mut [u8])) {
        let mut bytes = self.bytes().to_vec();
        edit(&mut bytes);
        *self = Self::copy_of(&bytes);
    }
}

fn list_blocks(blocks: &Vec<Block>, into: &mut Allocations) {
    into.insert(blocks.as_ptr().addr(), blocks.capacity() * size_of::<Block>());
    let filled = blocks.iter().filter_map(|block| block.0.as_ref());
    into.extend(filled.map(|bytes| (bytes.as_ptr().addr(), bytes.len())));
}

#[derive(Clone, Default)]
struct FileData {
    /// Those missing at the end are zeros.
    blocks: Vec<Block>,
    len: u64,
}

impl FileData {
    fn blocks_mut(&mut self, first: usize, count: usize) -> &mut [Block] {
        if self.blocks.len() < first + count {
            self.blocks.resize(first + count, Block::default());
        }
        &mut self.blocks[first..first + count]
    }

    fn apply(&mut self, edit: &Edit) {
        match edit {
            Edit::Write { first, blocks } => {
                self.blocks_mut(*first, blocks.len()).clone_from_slice(blocks);
                self.extend_over(*first, blocks.len());
            }
            Edit::Extend(len) => self.len = self.len.max(*len),
            Edit::Cut(len) => self.cut(*len),
        }
    }

    fn extend_over(&mut self, first: usize, count: usize) {
        self.len = self.len.max(((first + count) * BLOCK) as u64);
    }

    fn cut(&mut self, len: u64) {
        self.len = len;
        let (whole, rest) = (len as usize / BLOCK, len as usize % BLOCK);
        self.blocks.truncate(whole + usize::from(rest > 0));
        if let Some(last) = self.blocks.get_mut(whole) {
            last.edit(|bytes| bytes[rest..].fill(0));
        }
    }

    /// Applies the part of an unflushed edit that survives. A write's bytes and the file length
    /// that covers them survive independently.
    fn apply_in_part(&mut self, edit: &Edit, loss: PowerLoss, world: &World) {
        let Edit::Write { first, blocks } = edit else {
            if loss.keeps_one(world) {
                self.apply(edit);
            }
            return;
        };
        let on_disk = self.blocks_mut(*first, blocks.len());
        if loss == PowerLoss::Tear && world.one_in(2) {
            for (old, new) in on_disk.iter_mut().zip(blocks) {
                old.edit(|bytes| tear(bytes, new.bytes(), world));
            }
        } else if loss.keeps_one(world) {
            on_disk.clone_from_slice(blocks);
        }
        if loss.keeps_one(world) {
            self.extend_over(*first, blocks.len());
        }
    }

    /// Passes `take` the bytes from the start of block `first`, `limit` at most.
    fn read(&self, first: usize, limit: usize, mut take: impl FnMut(&[u8])) {
        let len = (self.len as usize).saturating_sub(first * BLOCK).min(limit);
        for (index, start) in (first..).zip((0..len).step_by(BLOCK)) {
            let block = self.blocks.get(index).map_or(&ZEROS[..], Block::bytes);
            take(&block[..BLOCK.min(len - start)]);
        }
    }
}

fn tear(old: &mut [u8], new: &[u8], world: &World) {
    for (old, new) in old.chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
        if PowerLoss::Tear.keeps_one(world) {
            old.copy_from_slice(new);
        }
    }
}

pub(super) enum Edit {
    Write { first: usize, blocks: Vec<Block> },
    Extend(u64),
    Cut(u64),
}

struct Change {
    number: u64,
    edit: Edit,
    /// A flushed write stays queued behind earlier unflushed changes, to keep their order.
    flushed: bool,
}

#[derive(Default)]
pub(super) struct Inode {
    current: RefCell<FileData>,
    durable: RefCell<FileData>,
    pending: RefCell<VecDeque<Change>>,
    changes: Cell<u64>,
    lock: RefCell<Weak<()>>,
    /// Its disk's total, once for each name that it has.
    links: RefCell<Vec<UsedBytes>>,
}

impl Inode {
    pub(super) fn len(&self) -> u64 {
        self.current.borrow().len
    }

    /// The bytes of disk that it takes.
    pub(super) fn allocated(&self) -> u64 {
        self.len().next_multiple_of(BLOCK as u64)
    }

    /// Counts it in `used`, until it is unlinked.
    pub(super) fn link(&self, used: &UsedBytes) {
        used.update(|used| used + self.allocated());
        self.links.borrow_mut().push(Rc::clone(used));
    }

    pub(super) fn unlink(&self) {
        let used = self.links.borrow_mut().pop().expect("a file with a name is linked");
        used.update(|used| used - self.allocated());
    }

    fn edit_current(&self, edit: impl FnOnce(&mut FileData)) {
        let before = self.allocated();
        edit(&mut self.current.borrow_mut());
        for used in self.links.borrow().iter() {
            used.update(|used| used - before + self.allocated());
        }
    }

    pub(super) fn list_allocations(&self, into: &mut Allocations) {
        list_blocks(&self.current.borrow().blocks, into);
        list_blocks(&self.durable.borrow().blocks, into);
        for change in self.pending.borrow().iter() {
            if let Edit::Write { blocks, .. } = &change.edit {
                list_blocks(blocks, into);
            }
        }
    }

    /// How many changes have completed.
    pub(super) fn changes(&self) -> u64 {
        self.changes.get()
    }

    pub(super) fn change(&self, edit: Edit, flushed: bool) {
        self.edit_current(|current| current.apply(&edit));
        let number = self.changes.replace(self.changes() + 1);
        self.pending.borrow_mut().push_back(Change { number, edit, flushed });
        self.flush(0);
    }

    pub(super) fn set_len(&self, len: u64) {
        let edit = if len < self.len() { Edit::Cut(len) } else { Edit::Extend(len) };
        self.change(edit, false);
    }

    /// Makes the first `changes` changes durable.
    pub(super) fn flush(&self, changes: u64) {
        let mut pending = self.pending.borrow_mut();
        while let Some(change) = pending.pop_front_if(|it| it.flushed || it.number < changes) {
            self.durable.borrow_mut().apply(&change.edit);
        }
    }

    pub(super) fn lose_unflushed(&self, loss: PowerLoss, world: &World) {
        let mut durable = self.durable.borrow_mut();
        for change in self.pending.take() {
            if change.flushed {
                durable.apply(&change.edit);
            } else {
                durable.apply_in_part(&change.edit, loss, world);
            }
        }
        let len = durable.len;
        durable.cut(len);
        self.edit_current(|current| *current = durable.clone());
    }

    pub(super) fn read(&self, first: usize, limit: usize, into: &mut Chunk) {
        self.current.borrow().read(first, limit, |bytes| into.extend_from_slice(bytes));
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        let mut all = Vec::with_capacity(self.len() as usize);
        self.current.borrow().read(0, usize::MAX, |bytes| all.extend_from_slice(bytes));
        all
    }

    /// Makes it hold `bytes`, durably.
    pub(super) fn replace(&self, bytes: &[u8]) {
        let mut padded = bytes.to_vec();
        padded.resize(bytes.len().next_multiple_of(BLOCK), 0);
        let contents = FileData {
            blocks: padded.chunks(BLOCK).map(Block::copy_of).collect(),
            len: bytes.len() as u64,
        };
        self.pending.take();
        self.durable.replace(contents.clone());
        self.edit_current(|current| *current = contents);
    }

    /// Another file that durably holds what this one shows.
    pub(super) fn duplicate(&self) -> Self {
        Self { current: self.current.clone(), durable: self.current.clone(), ..Self::default() }
    }

    /// A token that holds the lock while it lives, unless another does.
    pub(super) fn try_lock(&self) -> Option<Arc<()>> {
        let mut lock = self.lock.borrow_mut();
        (lock.strong_count() == 0).then(|| {
            let token = Arc::new(());
            *lock = Arc::downgrade(&token);
            token
        })
    }

    pub(super) fn unlock(&self) {
        self.lock.take();
    }
}
