//! The file system as a process sees it.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use skidway_host::{DirEntry, Disk, File, FileLock, IoFuture, OpenMode, Space};

use super::file::OpenFile;
use super::tree::Tree;
use super::{Device, DiskOperation};
use crate::process::Process;

#[derive(Clone)]
pub(super) struct Mount {
    pub(super) device: Rc<Device>,
    pub(super) process: Rc<Process>,
}

impl Mount {
    fn on_device<T: 'static>(
        &self,
        path: &Path,
        operation: impl FnOnce(&Device, Rc<Path>) -> io::Result<T> + 'static,
    ) -> IoFuture<T> {
        let path = Rc::<Path>::from(path);
        let (at, run) = (Rc::clone(&path), |device: &Device, _| operation(device, path));
        self.device.submit(&self.process, at, run)
    }

    fn on_tree<T: 'static>(
        &self,
        path: &Path,
        operation: impl FnOnce(&mut Tree, &Path) -> io::Result<T> + 'static,
    ) -> IoFuture<T> {
        self.on_device(path, |device, path| operation(&mut device.tree.borrow_mut(), &path))
    }
}

/// Refuses a new name on a full disk.
fn make_room(device: &Device, path: &Path) -> io::Result<()> {
    if device.room(path) == 0 && device.tree.borrow().find(path).is_err() {
        return Err(ErrorKind::StorageFull.into());
    }
    Ok(())
}

impl Disk for Mount {
    fn open(&self, path: &Path, mode: OpenMode) -> IoFuture<Rc<dyn File>> {
        let mount = self.clone();
        self.on_device(path, move |device, path| {
            if mode != OpenMode::Existing {
                make_room(device, &path)?;
            }
            let inode = device.tree.borrow_mut().open(&path, mode)?;
            Ok(Rc::new(OpenFile::new(mount, path, inode)) as Rc<dyn File>)
        })
    }

    fn create_dir(&self, path: &Path) -> IoFuture<()> {
        self.on_device(path, |device, path| {
            make_room(device, &path)?;
            device.tree.borrow_mut().create_dir(&path)
        })
    }

    fn list(&self, dir: &Path) -> IoFuture<Vec<DirEntry>> {
        self.on_tree(dir, |tree, dir| tree.list(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> IoFuture<()> {
        let to = to.to_owned();
        self.on_tree(from, move |tree, from| tree.rename(from, &to))
    }

    fn remove_file(&self, path: &Path) -> IoFuture<()> {
        self.on_tree(path, Tree::remove_file)
    }

    fn remove_dir(&self, path: &Path) -> IoFuture<()> {
        self.on_tree(path, Tree::remove_dir)
    }

    fn flush_dir(&self, dir: &Path) -> IoFuture<()> {
        let changes = self.device.tree.borrow().changes();
        self.device.stats.borrow_mut().flushes += 1;
        self.on_device(dir, move |device, dir| {
            device.fail_if_asked(DiskOperation::FlushDir)?;
            device.tree.borrow_mut().flush_dir(&dir, changes)
        })
    }

    fn lock(&self, path: &Path) -> IoFuture<FileLock> {
        self.on_tree(path, |tree, path| {
            let token = tree.open(path, OpenMode::Create)?.try_lock();
            Ok(Box::new(token.ok_or(ErrorKind::WouldBlock)?) as FileLock)
        })
    }

    fn space(&self, path: &Path) -> IoFuture<Option<Space>> {
        self.on_device(path, |device, path| {
            device.tree.borrow().find(&path)?;
            Ok(device.states_size.get().then(|| device.space(&path)))
        })
    }

    fn file_system_id(&self, path: &Path) -> IoFuture<Option<u64>> {
        self.on_device(path, |device, path| {
            device.tree.borrow().find(&path)?;
            Ok(Some(device.volume_of(&path).map_or(0, |(number, ..)| number as u64 + 1)))
        })
    }

    fn mount_id(&self, path: &Path) -> IoFuture<Option<u64>> {
        let remounts = self.device.remounts.borrow();
        let id = remounts.iter().filter(|dir| path.starts_with(dir)).count();
        self.on_tree(path, move |tree, path| tree.find(path).map(|()| Some(id as u64)))
    }
}
