//! What [`Disk`](crate::Disk) and [`File`] promise, short of a loss of power.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;

use super::{TestSite, eventually, kind, pattern};
use crate::WriteMode::{Flushed, Written};
use crate::{BLOCK, Budget, Chunk, DirEntry, File, Host, OpenMode};

const fn at(block: usize) -> u64 {
    (block * BLOCK) as u64
}

fn empty(blocks: usize) -> Chunk {
    Chunk::new(blocks * BLOCK, &Budget::new(usize::MAX))
}

fn blocks(seed: u8, count: usize) -> Bytes {
    let mut chunk = empty(count);
    chunk.extend_from_slice(&pattern(seed, count * BLOCK));
    chunk.bytes()
}

fn block_of(data: &Bytes, index: usize) -> Bytes {
    data.slice(index * BLOCK..(index + 1) * BLOCK)
}

async fn file_of(host: &Host, site: &TestSite, name: &str, data: &Bytes) -> Rc<dyn File> {
    let path = site.dir.join(name);
    let file = host.disk.open(&path, OpenMode::Create).await.unwrap();
    file.write(0, vec![data.clone()], Written).await.unwrap();
    file
}

async fn contents(file: &dyn File) -> Bytes {
    let blocks = file.size().await.unwrap() as usize / BLOCK + 1;
    file.read(0, empty(blocks)).await.unwrap().bytes()
}

async fn names(host: &Host, site: &TestSite) -> Vec<String> {
    let entries = host.disk.list(&site.dir).await.unwrap();
    entries.into_iter().map(|entry| entry.name).collect()
}

pub async fn open_modes_find_keep_and_empty_a_file(host: Host, site: TestSite) {
    let open = |mode| host.disk.open(&site.dir.join("file"), mode);
    assert_eq!(kind(open(OpenMode::Existing).await), ErrorKind::NotFound);
    let data = blocks(1, 1);
    drop(file_of(&host, &site, "file", &data).await);

    for mode in [OpenMode::Existing, OpenMode::Create] {
        let file = open(mode).await.unwrap();
        assert!(contents(&*file).await == data);
        file.write(0, vec![data.clone()], Flushed).await.unwrap();
    }
    let file = open(OpenMode::Replace).await.unwrap();
    assert_eq!(file.size().await.unwrap(), 0);
}

pub async fn a_missing_name_is_not_found(host: Host, site: TestSite) {
    let (disk, missing) = (&host.disk, site.dir.join("missing"));
    let kinds = [
        kind(disk.open(&missing.join("file"), OpenMode::Create).await),
        kind(disk.list(&missing).await),
        kind(disk.rename(&missing, &site.dir.join("other")).await),
        kind(disk.remove_file(&missing).await),
        kind(disk.remove_dir(&missing).await),
        kind(disk.flush_dir(&missing).await),
    ];
    assert_eq!(kinds, [ErrorKind::NotFound; 6]);
}

pub async fn buffers_land_back_to_back_and_a_hole_reads_as_zeros(host: Host, site: TestSite) {
    let (old, first, second) = (blocks(1, 1), blocks(2, 2), blocks(3, 1));
    let file = file_of(&host, &site, "file", &old).await;
    file.write(at(2), vec![first.clone(), second.clone()], Flushed).await.unwrap();
    file.write(at(3), vec![old.clone()], Written).await.unwrap();
    file.flush().await.unwrap();

    let expected = [&old[..], &[0; BLOCK], &first[..BLOCK], &old, &second].concat();
    assert!(contents(&*file).await == expected);
}

pub async fn a_write_takes_any_number_of_buffers(host: Host, site: TestSite) {
    let file = file_of(&host, &site, "file", &blocks(1, 1)).await;
    file.write(at(9), Vec::new(), Written).await.unwrap();
    assert_eq!(file.size().await.unwrap(), at(1));

    // One system call takes at most 1,024 buffers.
    let count = 1100;
    let data = blocks(2, count);
    let buffers = (0..count).map(|index| block_of(&data, index));
    file.write(0, buffers.collect(), Flushed).await.unwrap();
    assert!(contents(&*file).await == data);
}

pub async fn many_writes_can_be_in_flight(host: Host, site: TestSite) {
    let count = 600;
    let data = blocks(1, count);
    let file = file_of(&host, &site, "file", &blocks(2, 1)).await;
    let write = |index| file.write(at(index), vec![block_of(&data, index)], Written);
    try_join_all((0..count).rev().map(write)).await.unwrap();
    assert!(contents(&*file).await == data);
}

pub async fn a_read_is_short_only_at_the_end(host: Host, site: TestSite) {
    let data = blocks(1, 4);
    let file = file_of(&host, &site, "file", &data).await;
    let read = async |block, count| file.read(at(block), empty(count)).await.unwrap().bytes();
    assert!(read(1, 2).await == data[BLOCK..3 * BLOCK]);
    assert!(read(3, 2).await == data[3 * BLOCK..]);
    assert!(read(4, 1).await.is_empty());
    assert!(read(9, 1).await.is_empty());
}

pub async fn a_chunk_is_read_into_piece_by_piece(host: Host, site: TestSite) {
    let data = blocks(1, 4);
    let file = file_of(&host, &site, "file", &data).await;
    let chunk = file.read_more(at(1), BLOCK, empty(8)).await.unwrap();
    assert!(chunk.bytes() == data[BLOCK..2 * BLOCK]);
    let chunk = file.read_more(at(2), 3 * BLOCK, chunk).await.unwrap();
    assert!(chunk.bytes() == data[BLOCK..]);
}

pub async fn a_file_is_cut_and_extended_to_any_length(host: Host, site: TestSite) {
    let data = blocks(1, 3);
    let file = file_of(&host, &site, "file", &data).await;
    let mut expected = data.to_vec();
    for size in [BLOCK + 7, 3 * BLOCK + 1, 0] {
        file.set_size(size as u64).await.unwrap();
        expected.resize(size, 0);
        assert_eq!(file.size().await.unwrap(), size as u64);
        assert!(contents(&*file).await == expected, "at {size} bytes");
    }
}

pub async fn allocating_extends_a_file_and_changes_no_byte(host: Host, site: TestSite) {
    let data = blocks(1, 2);
    let file = file_of(&host, &site, "file", &data).await;
    for len in [0, at(1)] {
        file.allocate(0, len).await.unwrap();
        assert!(contents(&*file).await == data);
    }
    file.allocate(at(1), at(2)).await.unwrap();
    assert!(contents(&*file).await == [&data[..], &[0; BLOCK]].concat());
}

pub async fn dropping_an_operation_cancels_nothing(host: Host, site: TestSite) {
    let path = site.dir.join("file");
    let budget = Budget::new(BLOCK);
    let mut chunk = Chunk::new(BLOCK, &budget);
    chunk.extend_from_slice(&pattern(1, BLOCK));
    let file = host.disk.open(&path, OpenMode::Create).await.unwrap();
    drop(file.write(0, vec![chunk.bytes()], Flushed));
    drop((chunk, file));
    drop(host.disk.create_dir(&site.dir.join("dir")));
    drop(host.disk.open(&site.dir.join("new"), OpenMode::Create));

    let file = host.disk.open(&path, OpenMode::Existing).await.unwrap();
    while contents(&*file).await != pattern(1, BLOCK) || names(&host, &site).await.len() < 3 {
        host.sleep(Duration::from_millis(1)).await;
    }
    file.flush().await.unwrap();
    assert_eq!(names(&host, &site).await, ["dir", "file", "new"]);
    eventually(&host, || budget.used() == 0).await;
}

pub async fn a_listing_is_sorted_and_gives_kinds_and_lengths(host: Host, site: TestSite) {
    for _ in 0..2 {
        host.disk.create_dir(&site.dir.join("b/c/d")).await.unwrap();
    }
    let file = file_of(&host, &site, "é", &blocks(1, 1)).await;
    file.set_size(5).await.unwrap();
    file_of(&host, &site, "a", &blocks(1, 2)).await;
    host.disk.flush_dir(&site.dir).await.unwrap();

    let expected = [("a", false, at(2)), ("b", true, 0), ("é", false, 5)];
    let expected = expected.map(|(name, is_dir, len)| DirEntry { name: name.into(), is_dir, len });
    assert_eq!(host.disk.list(&site.dir).await.unwrap(), expected);
    assert_eq!(host.disk.list(&site.dir.join("b/c/d")).await.unwrap(), []);
}

pub async fn renaming_replaces_a_file_and_moves_a_directory_whole(host: Host, site: TestSite) {
    let (disk, path) = (&host.disk, |name| site.dir.join(name));
    let (old, new) = (blocks(1, 1), blocks(2, 2));
    disk.create_dir(&path("from")).await.unwrap();
    let replaced = file_of(&host, &site, "from/file", &old).await;
    file_of(&host, &site, "draft", &new).await;
    disk.rename(&path("draft"), &path("from/file")).await.unwrap();
    disk.rename(&path("from"), &path("to")).await.unwrap();

    assert_eq!(names(&host, &site).await, ["to"]);
    let file = disk.open(&path("to/file"), OpenMode::Existing).await;
    assert!(contents(&*file.unwrap()).await == new);
    assert!(contents(&*replaced).await == old);
}

pub async fn a_removed_file_keeps_working_while_it_is_open(host: Host, site: TestSite) {
    let data = blocks(1, 1);
    let file = file_of(&host, &site, "file", &data).await;
    host.disk.remove_file(&site.dir.join("file")).await.unwrap();
    assert!(names(&host, &site).await.is_empty());

    file.write(at(1), vec![data.clone()], Flushed).await.unwrap();
    assert!(contents(&*file).await == data.repeat(2));
}

pub async fn only_an_empty_directory_is_removed(host: Host, site: TestSite) {
    let (outer, inner) = (site.dir.join("outer"), site.dir.join("outer/inner"));
    host.disk.create_dir(&inner).await.unwrap();
    assert_eq!(kind(host.disk.remove_dir(&outer).await), ErrorKind::DirectoryNotEmpty);
    host.disk.remove_dir(&inner).await.unwrap();
    host.disk.remove_dir(&outer).await.unwrap();
    assert!(names(&host, &site).await.is_empty());
}

pub async fn a_lock_excludes_until_it_is_dropped(host: Host, site: TestSite) {
    let path = site.dir.join("lock");
    let lock = host.disk.lock(&path).await.unwrap();
    assert_eq!(names(&host, &site).await, ["lock"]);
    assert_eq!(kind(host.disk.lock(&path).await), ErrorKind::WouldBlock);
    drop(lock);
    host.disk.lock(&path).await.unwrap();
}

pub async fn available_space_is_part_of_the_total(host: Host, site: TestSite) {
    let space = host.disk.space(&site.dir).await.unwrap().unwrap();
    assert!((1..=space.total).contains(&space.available), "{space:?}");
}

pub async fn a_directory_and_its_file_are_on_one_mount(host: Host, site: TestSite) {
    file_of(&host, &site, "file", &blocks(1, 1)).await;
    let mount = |name| host.disk.mount_id(&site.dir.join(name));
    assert_eq!(mount("").await.unwrap(), mount("file").await.unwrap());
    assert_eq!(kind(mount("missing").await), ErrorKind::NotFound);
}
