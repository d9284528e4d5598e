//! Finding data directories that are the same or nested, without writing anything.

use std::path::{self, Path, PathBuf};

/// A message about the first such pair. A path that is simply repeated is refused with the other
/// settings.
pub(super) fn find(paths: &[PathBuf]) -> Option<String> {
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
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_or_a_subdirectory_is_found_whether_or_not_it_exists_yet() {
        let scratch = tempfile::tempdir().unwrap();
        symlink(scratch.path(), scratch.path().join("link")).unwrap();
        let find = |names: [&str; 2]| find(&names.map(|name| scratch.path().join(name)));
        assert_eq!(find(["disk", "disk2"]), None);
        assert!(find(["disk", "link/disk"]).unwrap().contains("the same"));
        assert!(find(["link/disk/a", "disk"]).unwrap().contains("inside"));
    }
}
