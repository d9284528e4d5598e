//! Recognising Kafka's data directories, without writing anything.

use std::path::{self, Path, PathBuf};

/// A data directory of Kafka's in which a node with its data at `ours` would create something.
///
/// Even a directory of ours inside one would keep Kafka from starting again.
pub(super) fn overlapping(ours: &Path) -> Option<PathBuf> {
    let ours = path::absolute(ours).ok()?;
    let existing = ours.ancestors().find_map(|it| it.canonicalize().ok())?;
    let around = existing.ancestors().map(Path::to_path_buf);
    // Our own metadata has a `meta.properties` too, for Kafka's tools.
    let metadata =
        Some(ours.join("metadata")).filter(|it| it.join("__cluster_metadata-0").exists());
    let within = metadata.into_iter().chain([ours.join("logs")]);
    around.chain(within).find(|dir| dir.join("meta.properties").exists())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn it_is_found_around_us_within_us_and_through_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let theirs = root.join("kafka/logs");
        fs::create_dir_all(theirs.join("orders-0")).unwrap();
        fs::write(theirs.join("meta.properties"), "version=1").unwrap();
        symlink(theirs.join("orders-0"), root.join("link")).unwrap();
        for ours in ["kafka/logs", "kafka/logs/new/data", "kafka", "link/new"] {
            assert_eq!(overlapping(&root.join(ours)), Some(theirs.clone()), "{ours}");
        }
        let ours = root.join("kafka/skidway");
        fs::create_dir_all(ours.join("metadata")).unwrap();
        fs::write(ours.join("metadata/meta.properties"), "version=1").unwrap();
        assert_eq!(overlapping(&ours), None);
        fs::create_dir(ours.join("metadata/__cluster_metadata-0")).unwrap();
        assert_eq!(overlapping(&ours), Some(ours.join("metadata")));
    }
}
