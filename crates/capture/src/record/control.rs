//! Steering a running recorder from another thread or a signal handler.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone)]
pub struct Control {
    /// Set it, then write to the waker, to end the recording.
    pub stop: Arc<AtomicBool>,
    /// Set it, then write to the waker, to save what an overwriting recorder holds.
    pub snapshot: Arc<AtomicBool>,
    /// The writing end, then the reading end.
    ends: Arc<(UnixStream, UnixStream)>,
}

impl Control {
    pub fn new() -> io::Result<Self> {
        let ends = UnixStream::pair()?;
        ends.0.set_nonblocking(true)?;
        ends.1.set_nonblocking(true)?;
        Ok(Self { stop: Arc::default(), snapshot: Arc::default(), ends: Arc::new(ends) })
    }

    pub fn request_stop(&self) {
        self.stop.store(true, Ordering::SeqCst);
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
