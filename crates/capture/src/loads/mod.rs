//! Seeing each `BPF_PROG_LOAD` of a command before the kernel does, by seccomp's notifications.

mod filter;
mod jump_tables;
mod loader;
mod probes;

mod keeper;
mod load;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use filter::Notification;
use keeper::Keeper;
pub use load::{Load, LoadersLog};
use loader::{Loader, on_thread};
use rustix::event::PollFlags;

use crate::sys::{Cause, limits, memory, procfs};

pub struct Loads {
    listener: OwnedFd,
    /// Only where other processes are watched.
    keeper: Option<Keeper>,
}

impl Loads {
    /// Watches the processes that `fork` makes, and all their descendants. A filter cannot be
    /// taken off again, so `fork` runs on a thread of its own.
    pub fn of_children<T: Send>(fork: impl FnOnce() -> T + Send) -> Result<(Self, T), Cause> {
        check_proc()?;
        let (listener, forked) = on_thread(|| filter::install().map(|it| (it, fork())))?;
        let keeper = Keeper::start(listener.as_fd())
            .map_err(|error| Cause::without_fix(format!("cannot fork: {error}")))?;
        // After the fork, so that the command keeps the limits that it was given.
        limits::raise_limits();
        Ok((Self { listener, keeper: Some(keeper) }, forked))
    }

    /// Waits for a load. Once [`Loads::have_ended`], it returns at once.
    pub fn next(&mut self, timeout: Duration) -> io::Result<Option<Request<'_>>> {
        if !filter::poll(self.listener.as_fd(), Some(timeout)).contains(PollFlags::IN) {
            return Ok(None);
        }
        let mut own = filter::NO_NOTIFICATION;
        let into = self.keeper.as_mut().map_or(&mut own, Keeper::latest);
        match filter::receive(self.listener.as_fd(), into) {
            Ok(()) => {}
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        let (notification, tid) = (*into, into.pid);
        let pid = procfs::process_of(tid).unwrap_or(tid);
        let comm = procfs::printable_comm(pid).unwrap_or_default();
        Ok(Some(Request { pid, tid, comm, listener: Some(self.listener.as_fd()), notification }))
    }

    /// Whether every watched process is gone, and has been waited for.
    pub fn have_ended(&self) -> bool {
        filter::poll(self.listener.as_fd(), Some(Duration::ZERO)).contains(PollFlags::HUP)
    }
}

/// Readable when a load waits.
impl AsFd for Loads {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Loads {
    fn drop(&mut self) {
        if self.have_ended() {
            self.keeper.take().into_iter().for_each(Keeper::dismiss);
        }
    }
}

/// Runs `call` on another thread, and gives each of its loads to `seen`.
pub fn of_call<T: Send>(
    call: impl FnOnce() -> T + Send,
    mut seen: impl FnMut(Request<'_>),
) -> Result<T, Cause> {
    check_proc()?;
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        let thread = scope.spawn(move || {
            let _ = sender.send(filter::install()?);
            Ok(call())
        });
        if let Ok(listener) = receiver.recv() {
            let mut loads = Loads { listener, keeper: None };
            while !thread.is_finished() {
                loads.next(Duration::from_millis(20))?.into_iter().for_each(&mut seen);
            }
        }
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn check_proc() -> Result<(), Cause> {
    let detail = "/proc belongs to another pid namespace, or is not mounted";
    let ours = procfs::proc_is_ours().then_some(());
    ours.ok_or_else(|| Cause::new(detail, "run `mount -t proc proc /proc`"))
}

/// A thread that waits in `bpf(BPF_PROG_LOAD)`. If this is dropped, it goes on.
///
/// Each answer returns whether it arrived. If not, the thread is gone, or a signal interrupted it
/// and it may ask again.
pub struct Request<'a> {
    pub pid: u32,
    pub tid: u32,
    /// The name of its process.
    pub comm: String,
    /// `None` once it is answered.
    listener: Option<BorrowedFd<'a>>,
    notification: Notification,
}

impl Request<'_> {
    /// Fails with `NotFound` if the thread no longer waits.
    pub fn read(&self) -> io::Result<Load> {
        let [_, address, size, ..] = self.notification.data.args;
        let load = Loader::open(self.pid, self.tid)
            .and_then(|loader| Load::read(loader, address, size as u32));
        // Or else its id may be another task's by now.
        match self.listener.is_some_and(|it| filter::still_waits(it, self.notification.id)) {
            true => load.map_err(|error| match error.kind() {
                kind @ io::ErrorKind::PermissionDenied => {
                    io::Error::new(kind, "reading its loader needs CAP_SYS_PTRACE; run as root")
                }
                _ => error,
            }),
            false => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Writes what the kernel would have, for a call that [`Request::answer_with`] is to end.
    pub fn give_log(&self, LoadersLog { text, address }: &LoadersLog) -> io::Result<()> {
        let [_, attributes, size, ..] = self.notification.data.args;
        if text.is_empty() {
            return Ok(());
        }
        // A thread that no longer waits may use that memory for something else.
        if !self.listener.is_some_and(|it| filter::still_waits(it, self.notification.id)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        if size as u32 as usize >= load::LOG_LENGTH + 4 {
            let length = (text.len() as u32).to_ne_bytes();
            memory::write_to(self.tid, attributes.wrapping_add(load::LOG_LENGTH as u64), &length)?;
        }
        memory::write_to(self.tid, *address, text)
    }

    /// The kernel carries out the call as it was made.
    pub fn go_on(mut self) -> bool {
        self.listener.take().is_some_and(|it| filter::go_on(it, self.notification.id))
    }

    /// The call returns a copy of `program`, or fails as it would with no room for a descriptor.
    pub fn answer_with(mut self, program: BorrowedFd<'_>) -> bool {
        self.listener.take().is_some_and(|it| filter::give(it, self.notification.id, program))
    }

    pub fn fail(mut self, errno: i32) -> bool {
        self.listener.take().is_some_and(|it| filter::fail(it, self.notification.id, errno))
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        if let Some(listener) = self.listener {
            filter::go_on(listener, self.notification.id);
        }
    }
}
