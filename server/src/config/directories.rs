//! Finding data directories that are Kafka's, the same or nested, without writing anything.

use std::path::{self, Path, PathBuf};

/// A data directory of Kafka's in which a node with its data at `ours` would create something.
///
/// Even a directory of ours inside one would keep Kafka from starting again.
pub(super) fn kafka_dir_near(ours: &Path) -> Option<PathBuf> {
    let ours = path::absolute(ours).ok()?;
    let existing = ours.ancestors().find_map(|it| it.canonicalize().ok())?;
    let around = existing.ancestors().map(Path::to_path_buf);
    // Our own metadata has a `meta.properties` too, for Kafka's tools.
    let metadata =
        Some(ours.join("metadata")).filter(|it| it.join("__cluster_metadata-0").exists());
    let within = metadata.into_iter().chain([ours.join("logs")]);
    around.chain(within).find(|dir| dir.join("meta.properties").exists())
}

/// A message about the first pair that is the same or nested. A path that is simply repeated is
/// refused with the other settings.
pub(super) fn find_overlap(paths: &[PathBuf]) -> Option<String> {
    let real = Vec::from_iter(paths.iter().filter_map(|it| Some((it, resolve(it)?))));
    let mut pairs = real.iter().flat_map(|one| real.iter().map(move |other| (one, other)));
    let ((outer, one), (inner, other)) =
        pairs.find(|(one, other)| one.0 != other.0 && other.1.starts_with(&one.1))?;
    Some(if one == other {
        format!("{outer:?} and {inner:?} are the same data directory: give it once")
    } else {
        format!("the data directory {inner:?} is inside {outer:?}: use separate directories")
    })
}

/// The absolute path, with symbolic links resolved in the part of it that exists.
pub(super) fn resolve(path: &Path) -> Option<PathBuf> {
    let whole = path::absolute(path).ok()?;
    let real = |part: &Path| Some(part.canonicalize().ok()?.join(whole.strip_prefix(part).ok()?));
    whole.ancestors().find_map(real)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn kafkas_is_found_around_us_within_us_and_through_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let theirs = root.join("kafka/logs");
        fs::create_dir_all(theirs.join("orders-0")).unwrap();
        fs::write(theirs.join("meta.properties"), "version=1").unwrap();
        symlink(theirs.join("orders-0"), root.join("link")).unwrap();
        for ours in ["kafka/logs", "kafka/logs/new/data", "kafka", "link/new"] {
            assert_eq!(kafka_dir_near(&root.join(ours)), Some(theirs.clone()), "{ours}");
        }
        let ours = root.join("kafka/skidway");
        fs::create_dir_all(ours.join("metadata")).unwrap();
        fs::write(ours.join("metadata/meta.properties"), "version=1").unwrap();
        assert_eq!(kafka_dir_near(&ours), None);
        fs::create_dir(ours.join("metadata/__cluster_metadata-0")).unwrap();
        assert_eq!(kafka_dir_near(&ours), Some(ours.join("metadata")));
    }

    #[test]
    fn a_link_or_a_subdirectory_is_found_whether_or_not_it_exists_yet() {
        let scratch = tempfile::tempdir().unwrap();
        symlink(scratch.path(), scratch.path().join("link")).unwrap();
        let find = |names: [&str; 2]| find_overlap(&names.map(|name| scratch.path().join(name)));
        assert_eq!(find(["disk", "disk2"]), None);
        assert!(find(["disk", "link/disk"]).unwrap().contains("the same"));
        assert!(find(["link/disk/a", "disk"]).unwrap().contains("inside"));
    }
}
