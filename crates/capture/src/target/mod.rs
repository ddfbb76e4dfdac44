//! What is measured: a command, processes, threads, CPUs or cgroups.

mod attach;
pub mod binaries;
mod command;
mod exit;
mod family;
mod user;

use std::ffi::OsString;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

pub(crate) use attach::{InDoubt, Unopened, attach};
pub use command::{Command, Stdout, exit_code, inherited_descriptor, is_ignored};
use exit::ExitWatch;
pub use family::with_descendants;
pub(crate) use family::{follow_family, is_in_family};
use rustix::event::{PollFd, PollFlags, Timespec};
pub use user::user_named;

use crate::sys::limits;

/// How often to look at a task whose end no descriptor announces.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// The tasks or CPUs to measure, with every name resolved. Ids are those of our pid namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// A command that has been forked, from its `exec` on.
    Command { pid: u32 },
    /// `-p`: every thread of these processes, and of their descendants where events are inherited.
    Processes(Vec<u32>),
    /// `-t`.
    Threads(Vec<u32>),
    /// `-a`, `-C` and `-G`. `None` is every CPU, and no cgroup is every task.
    Machine { cpus: Option<Vec<u32>>, cgroups: Vec<PathBuf> },
}

impl Scope {
    /// The cgroups that bound it. There are none if some event is counted in all of them.
    pub fn cgroups(&self) -> &[PathBuf] {
        match self {
            Self::Machine { cgroups, .. } if !cgroups.contains(&PathBuf::new()) => cgroups,
            _ => &[],
        }
    }

    pub fn is_whole_machine(&self) -> bool {
        matches!(self, Self::Machine { cpus: None, .. }) && self.cgroups().is_empty()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run `{0}`: command not found")]
    CommandNotFound(String),
    #[error("cannot run `{command}`: {cause}")]
    Exec { command: String, cause: io::Error },
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("there is no thread {0}")]
    NoThread(u32),
    #[error("{tid} is a thread of process {pid}: use `-t {tid}` or `-p {pid}`")]
    NotAProcess { tid: u32, pid: u32 },
    #[error(
        "/proc belongs to another pid namespace, or is not mounted: run `mount -t proc proc /proc`"
    )]
    ForeignProc,
}

/// A scope, and what ends the measurement: the command's exit, or that of every task in scope.
pub struct Target {
    scope: Scope,
    command: Option<Command>,
    watches: Vec<ExitWatch>,
}

impl Target {
    /// Checks `scope`, and forks `command`, which waits for [`Target::start`]. Without a scope the
    /// command is measured; with neither, the whole machine.
    pub fn new(scope: Option<Scope>, command: &[OsString], stdout: Stdout) -> Result<Self, Error> {
        let watches = match &scope {
            Some(Scope::Processes(pids)) => {
                pids.iter().map(|&pid| ExitWatch::process(pid)).collect()
            }
            Some(Scope::Threads(tids)) => tids.iter().map(|&tid| ExitWatch::thread(tid)).collect(),
            _ => Ok(Vec::new()),
        }?;
        let command = (!command.is_empty()).then(|| Command::fork(command, stdout)).transpose()?;
        // After the fork, so that the command keeps the limit it was given.
        limits::raise_limits();
        let scope = match (scope, &command) {
            (Some(scope), _) => scope,
            (None, Some(command)) => Scope::Command { pid: command.pid() },
            (None, None) => Scope::Machine { cpus: None, cgroups: Vec::new() },
        };
        Ok(Self { scope, command, watches })
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Lets the command call `exec`, and returns once it has.
    pub fn start(&mut self) -> Result<(), Error> {
        self.command.as_mut().map_or(Ok(()), Command::start)
    }

    pub fn has_ended(&mut self) -> bool {
        let watched = !self.watches.is_empty();
        self.watches.retain(|watch| !watch.has_ended());
        if watched && self.watches.is_empty() {
            self.watches.push(ExitWatch::Ended);
            return true;
        }
        self.command.as_mut().is_some_and(|command| command.try_wait().is_some())
    }

    /// Descriptors that become readable when [`Target::has_ended`] may have changed.
    pub fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        let command = self.command.as_ref().and_then(Command::exit_fd);
        self.watches.iter().filter_map(ExitWatch::fd).chain(command).collect()
    }

    /// The longest sleep on [`Target::wake_fds`] that notices the end in good time.
    pub fn longest_sleep(&self) -> Duration {
        let silent = self.watches.iter().any(|watch| watch.fd().is_none())
            || self.command.as_ref().is_some_and(|command| command.exit_fd().is_none());
        if silent { LOOK_INTERVAL } else { Duration::from_secs(3600) }
    }

    /// Sleeps until the target ends, `timeout` passes or one of `also` is readable. Returns whether
    /// the target has ended.
    pub fn wait(&mut self, timeout: Option<Duration>, also: &[BorrowedFd<'_>]) -> bool {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        while !self.has_ended() {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let sleep = left.unwrap_or(Duration::MAX).min(self.longest_sleep());
            let own = self.wake_fds();
            let all = also.iter().chain(&own);
            let mut polled: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
            let _ = rustix::event::poll(&mut polled, Timespec::try_from(sleep).ok().as_ref());
            let woken = polled[..also.len()].iter().any(|fd| !fd.revents().is_empty());
            if woken || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return self.has_ended();
            }
        }
        true
    }

    /// Ends the command with SIGTERM if it still runs, as perf does, and waits for it. Returns its
    /// status only if it ended by itself. Dropping a target instead leaves a started command running.
    pub fn finish(mut self) -> Option<ExitStatus> {
        let command = self.command.as_mut()?;
        let status = command.try_wait();
        if status.is_none() {
            command.terminate();
        }
        status
    }
}
