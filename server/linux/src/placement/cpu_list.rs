//! Sets of CPUs, written as the kernel writes them: `0-3,8`.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::{fmt, io, mem};

use super::PlacementError;
use crate::checked;

/// One more than the highest CPU that an affinity mask can hold.
const CPU_LIMIT: usize = 8 * size_of::<libc::cpu_set_t>();

/// A set of CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuList(BTreeSet<usize>);

impl CpuList {
    pub(super) fn every() -> Self {
        (0..CPU_LIMIT).collect()
    }

    /// The calling thread's affinity mask.
    pub(crate) fn of_this_thread() -> io::Result<Self> {
        let mut mask = Self::from_iter([]).to_mask();
        // SAFETY: it writes a mask of the given size.
        checked(unsafe { libc::sched_getaffinity(0, size_of_val(&mask), &mut mask) })?;
        // SAFETY: each CPU is within the mask.
        let is_set = |cpu: &usize| unsafe { libc::CPU_ISSET(*cpu, &mask) };
        Ok((0..CPU_LIMIT).filter(is_set).collect())
    }

    /// Lets the calling thread, and any that it starts later, run only on these CPUs.
    pub fn confine_this_thread(&self) -> io::Result<()> {
        let mask = self.to_mask();
        // SAFETY: it reads a mask of the given size.
        checked(unsafe { libc::sched_setaffinity(0, size_of_val(&mask), &mask) }).map(drop)
    }

    pub(crate) fn to_mask(&self) -> libc::cpu_set_t {
        // SAFETY: all zeros are the empty mask, and a list holds no CPU beyond its end.
        unsafe {
            let mut mask = mem::zeroed();
            self.iter().for_each(|cpu| libc::CPU_SET(cpu, &mut mask));
            mask
        }
    }

    /// The CPUs, in rising order.
    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }

    pub(super) fn contains(&self, cpu: usize) -> bool {
        self.0.contains(&cpu)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

impl FromIterator<usize> for CpuList {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuList {
    type Err = PlacementError;

    fn from_str(text: &str) -> Result<Self, PlacementError> {
        let number = |word: &str| word.trim().parse::<usize>().ok().filter(|cpu| *cpu < CPU_LIMIT);
        let mut cpus = BTreeSet::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
                _ => return Err(PlacementError::BadList(text.into())),
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus = Vec::from_iter(self.iter());
        let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&Vec::from_iter(ranges).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_in_any_order_and_written_in_ranges() {
        let list: CpuList = "8, 2-3,0-2,10-11,1023\n".parse().unwrap();
        assert_eq!(list.to_string(), "0-3,8,10-11,1023");
    }

    #[test]
    fn every_set_of_ten_cpus_survives_being_written_and_read() {
        for bits in 1..1 << 10 {
            let list = CpuList::from_iter((0..10).filter(|cpu| bits >> cpu & 1 == 1));
            assert_eq!(list.to_string().parse::<CpuList>().unwrap(), list);
        }
    }

    #[test]
    fn a_bad_list_is_refused() {
        for text in ["", "a", "1,", "-1", "3-1", "1-2-3", "1024", "0-99999999999"] {
            assert!(text.parse::<CpuList>().is_err(), "{text:?}");
        }
    }
}
