//! This process's own memory, and what it shares with the kernel.

use std::io;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags};

/// Gives freed memory back to the kernel. glibc would keep it, apart for each thread that used it.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes only a number, and any thread may call it.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Memory of a ring or a BPF map, which the kernel and other processes change too.
pub(crate) struct Mapping(NonNull<[AtomicU64]>);

// SAFETY: the mapping belongs to this value alone, and is tied to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    pub fn new(map: impl AsFd, offset: usize, bytes: usize, access: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let start = unsafe {
            rustix::mm::mmap(
                std::ptr::null_mut(),
                bytes,
                access,
                MapFlags::SHARED,
                map,
                offset as u64,
            )?
        };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self(NonNull::slice_from_raw_parts(start, bytes / 8)))
    }

    /// Without write access, only relaxed loads may be used on them.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned, and stay mapped as long as `self`.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows from it any more.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), self.0.len() * 8) };
    }
}

/// Reads another process's memory, as far as it goes.
pub(crate) fn read_from(tid: u32, address: u64, into: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes only within `into`, and checks the other process's address.
    let read = unsafe { libc::process_vm_readv(tid as i32, &local, 1, &remote, 1, 0) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}

/// Writes all of `bytes` into another process's memory.
pub(crate) fn write_to(tid: u32, address: u64, bytes: &[u8]) -> io::Result<()> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: the kernel only reads `bytes`, and checks the other process's address.
    match usize::try_from(unsafe { libc::process_vm_writev(tid as i32, &local, 1, &remote, 1, 0) })
    {
        Ok(written) if written == bytes.len() => Ok(()),
        Ok(_) => Err(rustix::io::Errno::FAULT.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}
