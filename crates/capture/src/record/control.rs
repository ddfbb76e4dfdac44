//! Steering a running recorder from another thread or a signal handler.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Enable,
    Disable,
    Snapshot,
    Ping,
    Stop,
}

/// Called once the order is carried out, or with why it is not.
pub type Answer = Box<dyn FnOnce(Result<(), &str>) + Send>;
type Asked = (Order, Answer);

#[derive(Clone)]
pub struct Control {
    /// Set it, then write to the waker, to end the recording.
    pub stop: Arc<AtomicBool>,
    /// Set it, then write to the waker, to save what an overwriting recorder holds.
    pub snapshot: Arc<AtomicBool>,
    /// The writing end, then the reading end.
    ends: Arc<(UnixStream, UnixStream)>,
    asking: SyncSender<Asked>,
    asked: Arc<Mutex<Receiver<Asked>>>,
}

impl Control {
    pub fn new() -> io::Result<Self> {
        let ends = UnixStream::pair()?;
        ends.0.set_nonblocking(true)?;
        ends.1.set_nonblocking(true)?;
        let ((stop, snapshot), (asking, asked)) = (Default::default(), mpsc::sync_channel(1));
        Ok(Self { stop, snapshot, ends: Arc::new(ends), asking, asked: Arc::new(asked.into()) })
    }

    /// Waits until the order before it has been taken.
    pub fn ask(&self, order: Order, answer: impl FnOnce(Result<(), &str>) + Send + 'static) {
        let _ = self.asking.send((order, Box::new(answer)));
        self.wake();
    }

    /// Call it after [`Control::clear_wakeups`]. A further order brings a wake-up of its own.
    pub fn take_order(&self) -> Option<Asked> {
        self.asked.lock().ok()?.try_recv().ok()
    }

    pub fn request_stop(&self) {
        self.stop.store(true, Ordering::SeqCst);
        self.wake();
    }

    fn wake(&self) {
        // A full socket has woken the recorder already.
        let _ = (&self.ends.0).write(&[0]);
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::SeqCst)
    }

    pub fn waker(&self) -> io::Result<UnixStream> {
        self.ends.0.try_clone()
    }

    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.ends.1.as_fd()
    }

    pub fn clear_wakeups(&self) {
        let _ = (&self.ends.1).read(&mut [0; 256]);
    }
}
