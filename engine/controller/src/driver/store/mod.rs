//! The metadata directory: a head file, and two log files that take turns.
//!
//! The current log file starts with a snapshot and goes on with appends. The next snapshot starts
//! the other one, and the head then points there. All three keep their disk for good, so that a
//! file system filled by partitions doesn't stop Raft.

pub(crate) mod examine;
mod frames;
mod head;
mod recover;
pub(crate) mod survivor;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use head::Head;
use skidway_host::{BLOCK, File, Host, OpenMode, WriteMode};
use skidway_metadata::{DecodeError, Image};
use uuid::Uuid;

use crate::driver::{Config, StartError};
use crate::raft::Log;

pub(crate) use head::QuorumState;

const HEAD: &str = "head";
const LOGS: [&str; 2] = ["log-0", "log-1"];

/// The disk that appends may take before a snapshot is due, unless the snapshot is larger.
const ROOM: u64 = 4 << 20;

/// An append takes a whole block, however little it holds.
const PADDING: u64 = 64;

/// An id whose text, like Kafka's, can't be taken for a command-line option. The bit that is
/// set tells the id of a new cluster from that of a recovered one.
pub(crate) fn random_id(host: &Host) -> Uuid {
    Uuid::from_u64_pair(host.system.random() >> 1, host.system.random() | 1 << 63)
}

/// The metadata in a snapshot. Release 0.1.0 founded a cluster with an empty state.
pub(crate) fn decode_state(state: &[u8]) -> Result<Image, DecodeError> {
    if state.is_empty() { Ok(Image::default()) } else { Image::decode(state) }
}

pub(crate) struct Store {
    host: Host,
    pub(crate) dir: PathBuf,
    head: Head,
    head_file: Rc<dyn File>,
    logs: [Rc<dyn File>; 2],
    /// What both log files are known to have reserved.
    reserved: u64,
    /// The size of the current file's first frame.
    base: u64,
    /// Bytes of Raft's writes since the last snapshot, and how many call for the next.
    appended: u64,
    snapshot_bytes: u64,
}

impl Store {
    /// Opens the directory. All of the log that it returns is flushed.
    pub(crate) async fn open(host: &Host, config: &Config) -> Result<(Self, Log), StartError> {
        let dir = &config.dir;
        let failed = |error| StartError::Io(dir.clone(), error);
        host.disk.create_dir(dir).await.map_err(failed)?;
        let parent = dir.parent().filter(|parent| *parent != Path::new(""));
        let flushed = host.disk.flush_dir(parent.unwrap_or(Path::new(".")));
        flushed.await.map_err(failed)?;
        // The last process may have ended between renaming the head and flushing its name.
        host.disk.flush_dir(dir).await.map_err(failed)?;
        let (head, log) = recover::recover(host, config).await?;
        let snapshot_bytes = config.settings.snapshot_bytes;
        let store = Self::resume(host, dir, head, (&log, head.quorum_state), snapshot_bytes);
        let store = store.await.map_err(failed)?;
        if let Err(error) = recover::describe(host, dir, &head).await {
            tracing::warn!("{error}");
        }
        Ok((store, log))
    }

    /// Goes on from `head`, as it was read, with `log` in place of the one that it points to.
    async fn resume(
        host: &Host,
        dir: &Path,
        head: Head,
        (log, quorum_state): (&Log, QuorumState),
        snapshot_bytes: u64,
    ) -> io::Result<Self> {
        let open = |name| host.disk.open(&dir.join(name), OpenMode::Create);
        let mut store = Self {
            host: host.clone(),
            dir: dir.into(),
            head,
            head_file: open(HEAD).await?,
            logs: [open(LOGS[0]).await?, open(LOGS[1]).await?],
            reserved: 0,
            base: 0,
            appended: 0,
            snapshot_bytes,
        };
        host.disk.flush_dir(dir).await?;
        // Until the head that was read is durable, the file that it left may still be needed.
        store.head_file.flush().await?;
        // Starting afresh drops a torn tail, flushes what wasn't, and mends the head.
        store.replace(&[log.encode()], quorum_state).await?;
        Ok(store)
    }

    pub(crate) fn directory(&self) -> Uuid {
        self.head.directory
    }

    pub(crate) fn quorum_state(&self) -> QuorumState {
        self.head.quorum_state
    }

    pub(crate) fn is_snapshot_due(&self) -> bool {
        self.appended >= self.snapshot_bytes || self.head.flushed - self.base >= self.room()
    }

    /// Adds to the log. After `StorageFull` it may be called again.
    pub(crate) async fn append(
        &mut self,
        writes: &[Bytes],
        quorum_state: QuorumState,
    ) -> io::Result<()> {
        let mut head = Head { quorum_state, ..self.head };
        self.write_frame(&mut head, writes).await?;
        // Only with this second flush can a damaged last frame be told from a torn one.
        self.write_head(head).await?;
        self.appended += writes.iter().map(|write| write.len() as u64).sum::<u64>();
        Ok(())
    }

    /// Replaces the log. After `StorageFull` it may be called again.
    pub(crate) async fn replace(
        &mut self,
        writes: &[Bytes],
        quorum_state: QuorumState,
    ) -> io::Result<()> {
        let mut head = Head {
            quorum_state,
            file: 1 - self.head.file,
            salt: self.host.system.random(),
            flushed: 0,
            ..self.head
        };
        self.write_frame(&mut head, writes).await?;
        // Both blocks, or damage to one would bring the old file back.
        self.write_head(head).await?;
        self.write_head(head).await?;
        (self.base, self.appended) = (head.flushed, 0);
        self.reserve().await
    }

    async fn write_frame(&self, head: &mut Head, writes: &[Bytes]) -> io::Result<()> {
        let (position, frame) = (head.flushed, frames::encode(head.salt, head.flushed, writes));
        head.flushed += frame.len() as u64;
        let file = &self.logs[head.file];
        file.write(position, vec![frame], WriteMode::Flushed).await
    }

    async fn write_head(&mut self, mut head: Head) -> io::Result<()> {
        head.sequence = self.head.next_sequence();
        let written =
            self.head_file.write(head.position(), vec![head.encode()], WriteMode::Flushed);
        // It may have landed even so, and then a second try must not overwrite what it points at.
        written.await.map_err(io::Error::other)?;
        self.head = head;
        Ok(())
    }

    fn room(&self) -> u64 {
        let usual = self.snapshot_bytes.saturating_mul(PADDING).min(ROOM);
        usual.max(self.base)
    }

    /// Keeps disk in both files for the appends, and for a snapshot that has doubled.
    async fn reserve(&mut self) -> io::Result<()> {
        let wanted = (2 * self.base + self.room() * 5 / 4).next_multiple_of(32 * BLOCK as u64);
        if wanted <= self.reserved {
            return Ok(());
        }
        for file in &self.logs {
            match skidway_host::reserve(&**file, 0, wanted).await {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(()),
                allocated => allocated?,
            }
            file.flush().await.map_err(io::Error::other)?;
        }
        self.reserved = wanted;
        Ok(())
    }
}
