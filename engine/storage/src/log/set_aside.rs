//! Keeping a copy of records that are about to be truncated.

use std::path::PathBuf;
use std::rc::Rc;

use skidway_host::OpenMode;
use skidway_records::Offset;

use super::reader::{LogReader, ReadError};
use crate::blocks::{COPY_BYTES, patch};
use crate::fs::{flush_dir, set_size_and_flush};
use crate::layout::SegmentFile;

pub(super) async fn copy_from(reader: &Rc<LogReader>, from: Offset) -> Option<PathBuf> {
    let (env, state) = (&reader.env, &reader.state);
    let (layout, disk, io) = (env.layout(), &*env.host.disk, &env.io);
    let (mut next, end) = (from.max(state.start()), state.end());
    // The same offsets can be set aside again, but never with the same last epoch and end.
    let name = state.borrow().manifest.name.directory();
    let epoch = state.borrow().manifest.epochs.at(end + -1);
    let log_dir = layout.set_aside().join(format!("{name}.cut"));
    let dir = log_dir.join(format!("epoch-{}-end-{end}", epoch.unwrap_or_default()));
    let path = dir.join(SegmentFile::Log.name(next));

    let open = async || disk.open(&path, OpenMode::Create).await;
    let create = async || {
        disk.create_dir(&dir).await?;
        for parent in [layout.root(), &layout.set_aside(), &log_dir] {
            flush_dir(disk, parent).await?;
        }
        open().await?;
        flush_dir(disk, &dir).await
    };
    io.retry("create", &path, create).await;
    let (file, mut size) = (io.retry("open", &path, open).await, 0);
    while next < state.end() {
        match reader.read(next, state.end(), COPY_BYTES, true).await {
            Ok(read) => {
                let write = async || patch(&file, size, &read.slices, &env.cache.memory).await;
                io.retry("write", &path, write).await;
                (next, size) = (read.end, size + read.size as u64);
            }
            Err(ReadError::Damaged(offsets)) => next = offsets.end,
            // Retention goes on meanwhile.
            Err(ReadError::OutOfRange) if next < state.start() => next = state.start(),
            Err(_) => return None,
        }
    }
    let finish = async || set_size_and_flush(&*file, size).await;
    io.retry("flush", &path, finish).await;
    Some(path)
}
