//! `cordoned.log.dirs`: the data directories that get no new replicas.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::value::{FromValue, Value};

/// Some or all of a broker's data directories.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CordonedDirs(Vec<PathBuf>);

impl CordonedDirs {
    /// The setting's name.
    pub const NAME: &str = "cordoned.log.dirs";
    const ALL: &str = "*";

    /// Reads a value that was checked when it was set.
    pub fn parse(text: &str) -> Self {
        let items = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        Self(items.map(PathBuf::from).collect())
    }

    /// Whether nothing is cordoned.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this entry of `log.dirs` is cordoned.
    pub fn contains(&self, dir: &Path) -> bool {
        self.is_all() || self.0.iter().any(|it| it == dir)
    }

    /// Whether it leaves none of `dirs`. If those are not known, and so empty, only `*` does.
    pub fn covers(&self, dirs: &[impl AsRef<Path>]) -> bool {
        self.is_all() || !dirs.is_empty() && dirs.iter().all(|it| self.contains(it.as_ref()))
    }

    /// The first directory that it names, but that is not one of `dirs`.
    pub fn first_unknown(&self, dirs: &[impl AsRef<Path>]) -> Option<&Path> {
        let mut named = self.0.iter().map(PathBuf::as_path).filter(|_| !self.is_all());
        named.find(|&it| dirs.iter().all(|dir| dir.as_ref() != it))
    }

    fn is_all(&self) -> bool {
        self.0.iter().any(|it| it == Path::new(Self::ALL))
    }
}

/// As [`CordonedDirs::parse`] reads it.
impl fmt::Display for CordonedDirs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|it| it.to_string_lossy())).join(","))
    }
}

impl FromValue for CordonedDirs {
    fn read(value: Value<'_>) -> Result<Self, String> {
        let dirs = Self::parse(value.text()?);
        if dirs.is_all() && dirs.0.len() > 1 {
            return Err("* stands for all directories, so list nothing beside it".into());
        }
        Ok(dirs)
    }
}
