//! The limits that a container or a service manager sets, in either version of cgroups.

use std::fs;
use std::path::{Path, PathBuf};

/// The groups that a process is in. A limit on any of their ancestors binds it too.
pub(crate) struct Cgroups {
    mount: PathBuf,
    /// Lines of `id:controllers:path`, with no controllers for version 2.
    membership: String,
}

impl Cgroups {
    pub(crate) fn of_this_process() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self { mount: "/sys/fs/cgroup".into(), membership }
    }

    /// The CPU quota, rounded up to whole CPUs.
    pub(crate) fn cpu_quota(&self) -> Option<usize> {
        let quota_in = |dir: PathBuf| {
            let (quota, period) = match number(&dir, "cpu.max", 0) {
                Some(quota) => (quota, number(&dir, "cpu.max", 1)?),
                None => {
                    (number(&dir, "cpu.cfs_quota_us", 0)?, number(&dir, "cpu.cfs_period_us", 0)?)
                }
            };
            Some(quota.div_ceil(period.max(1)).max(1) as usize)
        };
        self.directories("cpu").filter_map(quota_in).min()
    }

    /// The memory past which the process is throttled or killed, in bytes.
    pub(crate) fn memory_limit(&self) -> Option<u64> {
        let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
        let limits_in = |dir: PathBuf| files.map(|file| number(&dir, file, 0));
        self.directories("memory").flat_map(limits_in).flatten().min()
    }

    /// In a container the mount may be the group itself, which is then found as the last ancestor.
    fn directories(&self, controller: &str) -> impl Iterator<Item = PathBuf> {
        let groups = self.membership.lines().filter_map(move |line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let hierarchy = match controllers {
                "" => "",
                _ => controllers.split(',').find(|name| *name == controller)?,
            };
            Some((self.mount.join(hierarchy), path.trim_start_matches('/')))
        });
        groups.flat_map(|(root, path)| Path::new(path).ancestors().map(move |up| root.join(up)))
    }
}

/// The `word`th word of a file, as a number. "No limit" is written `max` or `-1`, which give
/// `None`.
fn number(dir: &Path, file: &str, word: usize) -> Option<u64> {
    let text = fs::read_to_string(dir.join(file)).ok()?;
    text.split_whitespace().nth(word)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(membership: &str, files: &[(&str, &str)]) -> (Option<usize>, Option<u64>) {
        let mount = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        let cgroups = Cgroups { mount: mount.path().into(), membership: membership.into() };
        (cgroups.cpu_quota(), cgroups.memory_limit())
    }

    #[test]
    fn the_tightest_ancestor_binds_in_version_2() {
        let files = [
            ("pod/cpu.max", "250000 100000\n"),
            ("pod/memory.max", "4096\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.high", "2048\n"),
            ("other/cpu.max", "1000 100000\n"),
        ];
        assert_eq!(limits("0::/pod/app\n", &files), (Some(3), Some(2048)));
    }

    #[test]
    fn a_version_1_container_sees_its_group_at_the_mount() {
        let membership = "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n0::/\n";
        let files = [
            ("cpu/cpu.cfs_quota_us", "50000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("memory/memory.limit_in_bytes", "8192\n"),
        ];
        assert_eq!(limits(membership, &files), (Some(1), Some(8192)));
    }

    #[test]
    fn no_limit_is_found_where_none_is_set() {
        let files = [("cpu/cpu.cfs_quota_us", "-1\n"), ("cpu/cpu.cfs_period_us", "100000\n")];
        assert_eq!(limits("4:cpu:/\n0::/\n", &files), (None, None));
        assert_eq!(limits("nonsense", &[]), (None, None));
    }
}
