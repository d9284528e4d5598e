//! Sets of CPUs, and pinning to them.
#![allow(unsafe_code)]

use std::str::FromStr;
use std::{fmt, io, mem};

use anyhow::{Context, ensure};

use super::os_result;

const LIMIT: usize = libc::CPU_SETSIZE as usize;

/// One or more CPUs, written like `0,2-3`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpus(Vec<usize>);

impl Cpus {
    /// The CPUs on which the calling thread may run.
    pub fn allowed() -> io::Result<Self> {
        let mut mask = empty_mask();
        // SAFETY: the size is that of the mask.
        os_result(unsafe { libc::sched_getaffinity(0, mem::size_of_val(&mask), &mut mask) })?;
        // SAFETY: every index is below the mask's size.
        let is_set = |cpu: &usize| unsafe { libc::CPU_ISSET(*cpu, &mask) };
        Ok(Self((0..LIMIT).filter(is_set).collect()))
    }

    /// The CPUs' numbers, ascending.
    pub fn numbers(&self) -> &[usize] {
        &self.0
    }

    /// The highest CPU alone.
    pub fn last(&self) -> Self {
        Self(self.0[self.0.len() - 1..].to_vec())
    }

    /// One CPU alone, counting round from the lowest.
    pub fn nth(&self, index: usize) -> Self {
        Self(vec![self.0[index % self.0.len()]])
    }

    /// The two highest CPUs, if there are two.
    pub fn last_two(&self) -> Option<Self> {
        Some(Self(self.0.last_chunk::<2>()?.to_vec()))
    }

    /// These CPUs less `others`, if any are left.
    pub fn without(&self, others: &Self) -> Option<Self> {
        let mut rest = self.0.clone();
        rest.retain(|cpu| !others.0.contains(cpu));
        (!rest.is_empty()).then_some(Self(rest))
    }

    /// Confines the calling thread, and those it starts later. It allocates nothing, so a child
    /// may call it between fork and exec.
    pub fn pin_this_thread(&self) -> io::Result<()> {
        self.pin_thread(0)
    }

    /// Confines the thread with this id.
    pub fn pin_thread(&self, thread: libc::pid_t) -> io::Result<()> {
        let mut mask = empty_mask();
        for &cpu in &self.0 {
            // SAFETY: both constructors keep every number below the mask's size.
            unsafe { libc::CPU_SET(cpu, &mut mask) };
        }
        // SAFETY: the size is that of the mask.
        os_result(unsafe { libc::sched_setaffinity(thread, mem::size_of_val(&mask), &mask) })
    }
}

/// From now on the thread with this id, or with 0 the caller, runs only while no other wants its CPU.
pub fn run_only_when_idle(thread: libc::pid_t) -> io::Result<()> {
    // SAFETY: the structure holds only integers.
    let no_priority: libc::sched_param = unsafe { mem::zeroed() };
    // SAFETY: the pointer is to a live value of the right type.
    os_result(unsafe { libc::sched_setscheduler(thread, libc::SCHED_IDLE, &no_priority) })
}

fn empty_mask() -> libc::cpu_set_t {
    // SAFETY: the mask is an array of integers.
    unsafe { mem::zeroed() }
}

impl FromStr for Cpus {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let number = |part: &str| {
            let parsed = part.parse::<usize>().ok().filter(|cpu| *cpu < LIMIT);
            parsed.with_context(|| format!("{part:?} is not a CPU; write a list like 0,2-3"))
        };
        let mut cpus = Vec::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (number(first)?, number(last)?);
            ensure!(first <= last, "the range {range:?} runs backwards");
            cpus.extend(first..=last);
        }
        cpus.sort_unstable();
        cpus.dedup();
        Ok(Self(cpus))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers: Vec<_> = self.0.iter().map(usize::to_string).collect();
        f.write_str(&numbers.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_ranges_and_refuse_nonsense() {
        assert_eq!("4,0-2,1".parse::<Cpus>().unwrap().numbers(), [0, 1, 2, 4]);
        for bad in ["", "a", "3-1", "1,", "-1", "0-99999"] {
            assert!(bad.parse::<Cpus>().is_err(), "{bad:?}");
        }
    }
}
