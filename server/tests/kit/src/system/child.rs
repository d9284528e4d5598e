//! Child processes that cannot outlive this one.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};
use std::sync::mpsc;
use std::{io, thread};

use super::{Cpus, os_result};

/// A signal for a [`Child`].
#[derive(Clone, Copy, Debug)]
#[repr(i32)]
pub enum Signal {
    /// SIGTERM.
    Terminate = libc::SIGTERM,
    /// SIGHUP.
    HangUp = libc::SIGHUP,
    /// SIGSTOP.
    Stop = libc::SIGSTOP,
    /// SIGCONT.
    Continue = libc::SIGCONT,
}

/// A process that gets SIGKILL when this value is dropped, or when this process ends in any way.
#[derive(Debug)]
pub struct Child {
    process: process::Child,
    _keeps_parent_thread: mpsc::Sender<()>,
}

impl Child {
    /// Starts `command`, confined to `cpus` if given.
    pub fn spawn(mut command: Command, cpus: Option<Cpus>) -> io::Result<Self> {
        let prepare = move || {
            // SAFETY: the call takes no pointer.
            os_result(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) })?;
            cpus.as_ref().map_or(Ok(()), Cpus::pin_this_thread)
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };

        // The kernel sends the death signal when the spawning *thread* ends, so each child gets
        // a parent thread that lives as long as this value.
        let (keep, released) = mpsc::channel::<()>();
        let (report, spawned) = mpsc::channel();
        thread::spawn(move || {
            let _ = report.send(command.spawn());
            let _ = released.recv();
        });
        Ok(Self { process: spawned.recv().map_err(io::Error::other)??, _keeps_parent_thread: keep })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.process.try_wait()
    }

    /// Waits for the process to end.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait()
    }

    /// Sends `signal`, unless the process has ended and its id may be another's.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        if self.exit_status()?.is_some() {
            return Ok(());
        }
        // SAFETY: the call takes no pointer.
        os_result(unsafe { libc::kill(self.id() as libc::pid_t, signal as libc::c_int) })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn child_outlives_the_thread_that_started_it_but_not_its_handle() {
        let mut command = Command::new("sleep");
        command.arg("600");
        let starter = thread::spawn(|| Child::spawn(command, None).unwrap());
        let mut child = starter.join().unwrap();
        assert_eq!(child.exit_status().unwrap(), None);
        let entry = format!("/proc/{}", child.id());
        drop(child);
        assert!(!Path::new(&entry).exists());
    }
}
