//! The thread that reacts to each load at once, before the program is gone.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, epoll, eventfd};

use super::poll::Message;
use super::track::Tracker;
use crate::sys::hotplug::Uevents;
use crate::sys::{bpf, cpus};

pub struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    tracker: Mutex<Tracker>,
    poller: Option<Sender<Message>>,
    uevents: Option<Uevents>,
    stop: AtomicBool,
    wake: OwnedFd,
}

impl Watcher {
    pub fn spawn(tracker: Tracker, poller: Option<Sender<Message>>) -> io::Result<Self> {
        let epoll = tracker.epoll();
        let wake = eventfd(0, EventfdFlags::CLOEXEC)?;
        let uevents = Uevents::listen();
        for fd in uevents.iter().map(AsFd::as_fd).chain([wake.as_fd()]) {
            bpf::wake_on(epoll.as_fd(), fd)?;
        }
        let (tracker, stop) = (Mutex::new(tracker), AtomicBool::new(false));
        let shared = Arc::new(Shared { tracker, poller, uevents, stop, wake });
        let theirs = Arc::clone(&shared);
        let thread = thread::Builder::new().name("perfbee-bpf".into()).spawn(move || {
            hurry();
            while !theirs.stop.load(Ordering::Relaxed) {
                drop(theirs.update(|| None));
                let _ = epoll::wait(&*epoll, &mut [MaybeUninit::uninit(); 64], None);
            }
        })?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// The tracker, once it has handled everything stamped until now.
    pub fn update(&self) -> MutexGuard<'_, Tracker> {
        self.shared.update(|| cpus::online().ok())
    }
}

impl Shared {
    /// `online` is asked under the lock, so that it is no older than the rings.
    fn update(&self, online: fn() -> Option<Vec<u32>>) -> MutexGuard<'_, Tracker> {
        let mut tracker = self.tracker.lock().unwrap_or_else(PoisonError::into_inner);
        let new = self.uevents.as_ref().map(Uevents::onlined_cpus).unwrap_or_default();
        tracker.follow_cpus(&new, online().as_deref());
        for (program, loader) in tracker.update() {
            if let Some(poller) = &self.poller {
                let _ = poller.send(Message::Loaded { program, loader });
            }
        }
        tracker
    }
}

/// Takes the lowest real-time priority, where that is allowed. An ordinary thread may wait for
/// milliseconds behind the loader. This one only ever works for as long as the loads take.
fn hurry() {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the parameter outlives the call, which changes only this thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) };
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        let _ = rustix::io::write(&self.shared.wake, &1u64.to_ne_bytes());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
