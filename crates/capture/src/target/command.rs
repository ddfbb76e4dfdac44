//! A command that is forked first and calls `exec` later, so that events can be opened in between.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::fs::Access;
use rustix::process::{Pid, PidfdFlags, Rlimit, Signal, WaitOptions};

use super::Error;
use crate::sys::limits::RAISED_LIMITS;

/// How long a command that was sent SIGTERM is waited for. One that ignores it is left running.
const PATIENCE: Duration = Duration::from_secs(5);

/// Where the command's standard output goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stdout {
    Inherit,
    /// Standard output carries the recording.
    ToStderr,
    /// A full-screen view has the terminal, so each standard stream on it becomes `/dev/null`.
    OffTerminal,
}

pub struct Command {
    name: String,
    pid: Pid,
    pidfd: Option<OwnedFd>,
    /// A byte sent here starts the command, and closing it before that ends it. A failed `exec`
    /// answers with its errno.
    gate: Option<UnixStream>,
    status: Option<ExitStatus>,
}

impl Command {
    /// `words` must not be empty.
    pub fn fork(words: &[OsString], stdout: Stdout) -> Result<Self, Error> {
        // The limits at the first fork: later commands must not inherit the ones raised since.
        static LIMITS: OnceLock<[Rlimit; 2]> = OnceLock::new();
        let limits = LIMITS.get_or_init(|| RAISED_LIMITS.map(rustix::process::getrlimit));

        let name = words[0].to_string_lossy().into_owned();
        let failed = |cause| Error::Exec { command: name.clone(), cause };
        let c_string = |word: &OsStr| CString::new(word.as_bytes()).map_err(|e| failed(e.into()));
        let program = c_string(find_program(&words[0])?.as_os_str())?;
        let words = words.iter().map(|word| c_string(word)).collect::<Result<Vec<_>, _>>()?;
        let argv: Vec<_> = words.iter().map(|w| w.as_ptr()).chain([std::ptr::null()]).collect();
        let (gate, childs_gate) = UnixStream::pair().map_err(failed)?;

        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            for (resource, limit) in RAISED_LIMITS.into_iter().zip(limits) {
                let _ = rustix::process::setrlimit(resource, *limit);
            }
            drop(gate);
            wait_and_exec(childs_gate.as_raw_fd(), &program, &argv, stdout);
        }
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(|| failed(io::Error::last_os_error()))?;
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok();
        Ok(Self { name, pid, pidfd, gate: Some(gate), status: None })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Lets the command call `exec`, and returns once it has.
    pub fn start(&mut self) -> Result<(), Error> {
        let Some(mut gate) = self.gate.take() else { return Ok(()) };
        let mut errno = [0; 4];
        // If the child was killed meanwhile, both calls fail and its status tells the rest.
        if gate.write_all(&[1]).and_then(|()| gate.read_exact(&mut errno)).is_err() {
            return Ok(());
        }
        self.reap(WaitOptions::empty());
        let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
        Err(Error::Exec { command: self.name.clone(), cause })
    }

    /// Readable once the command has exited. `None` where a sandbox refuses pidfds.
    pub fn exit_fd(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    pub fn try_wait(&mut self) -> Option<ExitStatus> {
        self.reap(WaitOptions::NOHANG)
    }

    pub(super) fn terminate(&mut self) {
        let _ = rustix::process::kill_process(self.pid, Signal::TERM);
        let deadline = Instant::now() + PATIENCE;
        while self.try_wait().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn reap(&mut self, options: WaitOptions) -> Option<ExitStatus> {
        if self.status.is_none() {
            let waited =
                rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), options));
            self.status = match waited {
                Ok(exited) => exited.map(|(_, status)| ExitStatus::from_raw(status.as_raw())),
                // With SIGCHLD ignored, the kernel reaps the child and its status is gone.
                Err(_) => Some(ExitStatus::default()),
            };
        }
        self.status
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        if self.gate.take().is_some() && self.status.is_none() {
            // Another fork may hold a copy of the gate, so closing it is not enough.
            let _ = rustix::process::kill_process(self.pid, Signal::KILL);
            self.reap(WaitOptions::empty());
        }
    }
}

/// The status as a shell reports it: 128 and the signal's number for a command that was killed.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

fn wait_and_exec(
    gate: RawFd,
    program: &CString,
    argv: &[*const libc::c_char],
    stdout: Stdout,
) -> ! {
    // SAFETY: every pointer is to a live buffer of the stated size, and `argv` ends with null.
    unsafe {
        // Rust ignores SIGPIPE, and `exec` would pass that on.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        if stdout == Stdout::ToStderr {
            libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        }
        if stdout == Stdout::OffTerminal {
            let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            for stream in (0..=libc::STDERR_FILENO).filter(|&stream| libc::isatty(stream) == 1) {
                libc::dup2(null, stream);
            }
        }
        let mut byte = 0_u8;
        let mut got = -1;
        while got < 0 {
            got = libc::read(gate, (&raw mut byte).cast(), 1);
            if got < 0 && *libc::__errno_location() != libc::EINTR {
                break;
            }
        }
        if got == 1 {
            libc::execvp(program.as_ptr(), argv.as_ptr());
            let errno = (*libc::__errno_location()).to_ne_bytes();
            libc::write(gate, errno.as_ptr().cast(), errno.len());
        }
        libc::_exit(127)
    }
}

/// Searches before the fork, so that a mistyped command is refused before anything is written.
fn find_program(name: &OsStr) -> Result<PathBuf, Error> {
    let shown = || name.to_string_lossy().into_owned();
    if name.as_bytes().contains(&b'/') {
        let checked = check_executable(Path::new(name));
        return checked
            .map(|()| name.into())
            .map_err(|cause| Error::Exec { command: shown(), cause });
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&path)
        .map(|folder| Path::new(".").join(folder).join(name))
        .find(|candidate| check_executable(candidate).is_ok())
        .ok_or_else(|| Error::CommandNotFound(shown()))
}

fn check_executable(path: &Path) -> io::Result<()> {
    if path.metadata()?.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok(rustix::fs::access(path, Access::EXEC_OK)?)
}

/// Whether we were started with this signal ignored, as `nohup` does with SIGHUP.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// A copy of a descriptor that we were started with. Call it before anything is opened.
pub fn inherited_descriptor(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes any number, and returns an error or a descriptor that nothing owns.
    unsafe {
        match libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) {
            ..0 => Err(io::Error::last_os_error()),
            copy => Ok(std::os::fd::FromRawFd::from_raw_fd(copy)),
        }
    }
}
