//! Reading a BPF ring buffer.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};
use rustix::event::{Timespec, epoll};

use super::bpf;

pub struct RingBuf {
    ring: RingBuffer<'static>,
    /// Messages from the ring, each after its length.
    inbox: Arc<Mutex<Vec<u8>>>,
    woken: OwnedFd,
}

impl RingBuf {
    /// The map must stay open for [`RingBuf::wake_fd`] to work.
    pub fn new(map: &impl MapCore) -> libbpf_rs::Result<Self> {
        let inbox = Arc::new(Mutex::new(Vec::new()));
        let (filled, size) = (Arc::clone(&inbox), map.max_entries() as usize);
        let mut ring = RingBufferBuilder::new();
        ring.add(map, move |message: &[u8]| {
            let mut inbox = filled.lock().unwrap_or_else(PoisonError::into_inner);
            inbox.extend_from_slice(&message.len().to_ne_bytes());
            inbox.extend_from_slice(message);
            // One ringful holds all that was there at the start. Writers could keep us for ever.
            -i32::from(inbox.len() > size)
        })?;
        let woken = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(io::Error::from)?;
        bpf::wake_on(woken.as_fd(), map)?;
        Ok(Self { ring: ring.build()?, inbox, woken })
    }

    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        let _ = epoll::wait(&self.woken, &mut [MaybeUninit::uninit()], Some(&Timespec::default()));
        self.ring.consume_raw();
        let mut inbox = self.inbox.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rest = inbox.as_slice();
        while let Some((len, after)) = rest.split_first_chunk() {
            let message;
            (message, rest) = after.split_at(usize::from_ne_bytes(*len));
            each(message);
        }
        inbox.clear();
    }

    /// Readable after a writer has asked for a wake-up. The map itself is whenever it holds anything.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.woken.as_fd()
    }
}
