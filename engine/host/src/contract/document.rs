//! What [`Format`] promises on a host's disk.

use super::{TestSite, pattern};
use crate::document::{Format, ReadError};
use crate::{BLOCK, Host, OpenMode};

const fn version(version: u32) -> Format {
    Format { magic: *b"SKIDTEST", version }
}

pub async fn a_document_is_replaced_whole(host: Host, site: TestSite) {
    let (disk, path) = (&*host.disk, site.dir.join("state"));
    assert_eq!(version(1).read(disk, &path).await.unwrap(), None);
    for len in [3 * BLOCK, 0, 10] {
        let body = pattern(1, len);
        version(1).write(disk, &path, &body).await.unwrap();
        let document = version(1).read(disk, &path).await.unwrap().unwrap();
        assert!(document.body == body, "of {len} bytes");
    }
    assert_eq!(disk.list(&site.dir).await.unwrap().len(), 1);
}

pub async fn an_older_document_is_read_and_a_newer_one_refused(host: Host, site: TestSite) {
    let (disk, path) = (&*host.disk, site.dir.join("state"));
    version(2).write(disk, &path, b"body").await.unwrap();
    let older = version(3).read(disk, &path).await.unwrap().unwrap();
    assert_eq!(older.version, 2);
    let newer = version(1).read(disk, &path).await;
    assert!(matches!(newer, Err(ReadError::Newer { found: 2, .. })));
}

pub async fn a_document_that_was_cut_is_damaged(host: Host, site: TestSite) {
    let (disk, path) = (&*host.disk, site.dir.join("state"));
    version(1).write(disk, &path, &[7; 100]).await.unwrap();
    let file = disk.open(&path, OpenMode::Existing).await.unwrap();
    for size in [100, 0] {
        file.set_size(size).await.unwrap();
        let cut = version(1).read(disk, &path).await;
        assert!(matches!(cut, Err(ReadError::Damaged(_))), "{cut:?}");
    }
}
