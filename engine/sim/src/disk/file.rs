//! An open file.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use skidway_host::{BLOCK, Chunk, File, IoFuture, WriteMode};

use super::inode::{Block, Edit, Inode};
use super::mount::Mount;
use super::{Completion, Device, DiskOperation, PowerLoss};
use crate::Tapped;

/// Counts as an open file until the handle and every operation on it are gone.
struct Descriptor {
    mount: Mount,
    path: Rc<Path>,
    inode: Rc<Inode>,
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.mount.device.stats.borrow_mut().open_files -= 1;
    }
}

pub(super) struct OpenFile(Rc<Descriptor>);

impl OpenFile {
    pub(super) fn new(mount: Mount, path: Rc<Path>, inode: Rc<Inode>) -> Self {
        let mut stats = mount.device.stats.borrow_mut();
        stats.open_files += 1;
        stats.peak_open_files = stats.peak_open_files.max(stats.open_files);
        drop(stats);
        Self(Rc::new(Descriptor { mount, path, inode }))
    }

    fn submit<T: 'static>(
        &self,
        operation: impl FnOnce(&Inode, &Device, Completion) -> io::Result<T> + 'static,
    ) -> IoFuture<T> {
        let (descriptor, Mount { device, process }) = (Rc::clone(&self.0), &self.0.mount);
        device.submit(process, Rc::clone(&self.0.path), move |device, completion| {
            operation(&descriptor.inode, device, completion)
        })
    }

    fn observe_write(&self, mut position: u64, buffers: &[Bytes], mode: WriteMode) {
        let (device, path) = (&self.0.mount.device, &self.0.path);
        for bytes in buffers {
            device.world.record((position, bytes));
            device.tap.show(Tapped::Written { path, position, bytes });
            position += bytes.len() as u64;
        }
        let mut stats = device.stats.borrow_mut();
        stats.writes += 1;
        stats.flushes += u64::from(mode == WriteMode::Flushed);
    }
}

/// The number of blocks in `bytes`, which direct I/O demands be whole.
fn in_blocks(bytes: usize) -> io::Result<usize> {
    if !bytes.is_multiple_of(BLOCK) {
        let message = "direct I/O needs aligned positions, lengths and addresses";
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(bytes / BLOCK)
}

fn copy_blocks(buffers: &[Bytes]) -> io::Result<Vec<Block>> {
    let mut blocks = Vec::new();
    for buffer in buffers.iter().filter(|buffer| !buffer.is_empty()) {
        in_blocks(buffer.as_ptr().addr())?;
        blocks.reserve(in_blocks(buffer.len())?);
        blocks.extend(buffer.chunks(BLOCK).map(Block::copy_of));
    }
    Ok(blocks)
}

impl File for OpenFile {
    fn write(&self, position: u64, buffers: Vec<Bytes>, mode: WriteMode) -> IoFuture<()> {
        if self.0.mount.process.is_alive() {
            self.observe_write(position, &buffers, mode);
        }
        let path = Rc::clone(&self.0.path);
        self.submit(move |inode, device, completion| {
            let (first, mut blocks) = (in_blocks(position as usize)?, copy_blocks(&buffers)?);
            let mut result = device.fail_if_asked(DiskOperation::Write);
            if result.is_err() || (completion == Completion::Interrupted && device.world.one_in(2))
            {
                blocks.truncate(device.world.pick(0..blocks.len() as u64 + 1) as usize);
            }
            let room = (inode.allocated() + device.room(&path)).saturating_sub(position);
            if (blocks.len() * BLOCK) as u64 > room {
                blocks.truncate(room as usize / BLOCK);
                result = Err(ErrorKind::StorageFull.into());
            }
            if !blocks.is_empty() {
                let whole = result.is_ok() && completion == Completion::Completed;
                let flushed = whole && mode == WriteMode::Flushed;
                inode.change(Edit::Write { first, blocks }, flushed);
            }
            result
        })
    }

    fn read_more(&self, position: u64, len: usize, mut into: Chunk) -> IoFuture<Chunk> {
        assert!(len <= into.remaining(), "a read must fit its chunk");
        self.submit(move |inode, device, _| {
            device.fail_if_asked(DiskOperation::Read)?;
            let held = into.len();
            in_blocks(held | len)?;
            inode.read(in_blocks(position as usize)?, len, &mut into);
            let mut stats = device.stats.borrow_mut();
            stats.reads += 1;
            stats.bytes_read += (into.len() - held) as u64;
            Ok(into)
        })
    }

    fn flush(&self) -> IoFuture<()> {
        let changes = self.0.inode.changes();
        self.0.mount.device.stats.borrow_mut().flushes += 1;
        self.submit(move |inode, device, _| {
            let result = device.fail_if_asked(DiskOperation::Flush);
            match result {
                Ok(()) => inode.flush(changes),
                Err(_) => inode.lose_unflushed(PowerLoss::random(&device.world), &device.world),
            }
            result
        })
    }

    fn size(&self) -> IoFuture<u64> {
        self.submit(|inode, _, _| Ok(inode.len()))
    }

    /// Always true: the name is removed by then, and there are no links or other processes.
    fn is_unreachable(&self) -> IoFuture<bool> {
        self.submit(|_, _, _| Ok(true))
    }

    fn set_size(&self, size: u64) -> IoFuture<()> {
        self.submit(move |inode, _, _| {
            inode.set_len(size);
            Ok(())
        })
    }

    fn allocate(&self, position: u64, len: u64) -> IoFuture<()> {
        let path = Rc::clone(&self.0.path);
        self.submit(move |inode, device, _| {
            if !device.can_allocate.get() {
                return Err(ErrorKind::Unsupported.into());
            }
            if position + len > inode.allocated() + device.room(&path) {
                return Err(ErrorKind::StorageFull.into());
            }
            inode.change(Edit::Extend(position + len), false);
            Ok(())
        })
    }
}
