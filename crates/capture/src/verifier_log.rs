//! Reads the verifier's log while the kernel writes it, and frees what has been read.

use std::io::{self, Read};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libbpf_rs::libbpf_sys as raw;
use rustix::mm::{Advice, MapFlags, ProtFlags};

use crate::sys::bpf;

/// The level with only the verdict's reason and the statistics, which does not slow the verifier.
pub const SUMMARY_LEVEL: u32 = 4;
/// The level at which the kernel takes back each path that ends well.
pub const LAST_PATH_LEVEL: u32 = 1 | SUMMARY_LEVEL;
const EVERY_PATH: u32 = 2;
/// Since Linux 6.4, a log that is full overwrites its start unless this is set.
const FIXED: u32 = 8;

/// The least and the most that a kernel takes.
pub const SIZES: std::ops::RangeInclusive<usize> = 128..=(u32::MAX >> 2) as usize;
/// The kernel takes back the end of a line now and then, so we read no closer to its end.
const DISTANCE: usize = 1 << 16;
/// A multiple of every page size.
const FREED_AT_ONCE: usize = 1 << 20;

/// Gives `load` a level and a buffer on another thread, and meanwhile gives `read` the log.
pub fn follow<T>(
    size: usize,
    load: impl FnOnce(u32, &mut [u8]) + Send,
    read: impl FnOnce(&mut Log<'_>) -> T,
) -> io::Result<T> {
    static LEVEL: LazyLock<u32> =
        LazyLock::new(|| EVERY_PATH | SUMMARY_LEVEL | if knows_fixed() { FIXED } else { 0 });
    let (buffer, is_written, level) = (Buffer::new(size)?, AtomicBool::new(false), *LEVEL);
    let reader = std::thread::current();
    Ok(std::thread::scope(|scope| {
        scope.spawn(|| {
            let _written = Written(&is_written, reader);
            block_signals();
            // SAFETY: the memory is mapped until the scope ends. `load` only passes it to the
            // kernel, and `Log` reads it as the memory of another writer.
            load(level, unsafe { std::slice::from_raw_parts_mut(buffer.start(), buffer.len) });
        });
        read(&mut Log { buffer: &buffer, is_written: &is_written, position: 0, freed: 0 })
    }))
}

/// Tells the reader that no more will come, even after a panic.
struct Written<'a>(&'a AtomicBool, std::thread::Thread);

impl Drop for Written<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
        self.1.unpark();
    }
}

/// A signal would make the verifier give up, and the log begin anew.
fn block_signals() {
    // SAFETY: the set is filled before it is used, and only this thread's mask changes.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

fn knows_fixed() -> bool {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    let mut log = [0; 1024];
    let mut options = raw::bpf_prog_load_opts {
        sz: size_of::<raw::bpf_prog_load_opts>() as _,
        log_level: SUMMARY_LEVEL | FIXED,
        log_size: log.len() as u32,
        log_buf: log.as_mut_ptr(),
        ..Default::default()
    };
    let (kind, name) = (raw::BPF_PROG_TYPE_SOCKET_FILTER, c"perfbee_probe".as_ptr());
    // SAFETY: the strings, the two instructions and the log outlive the call, which returns a new
    // descriptor.
    let loaded = unsafe {
        let code = RETURN_ZERO.as_ptr().cast();
        bpf::new_fd(raw::bpf_prog_load(kind, name, c"Dual BSD/GPL".as_ptr(), code, 2, &mut options))
    };
    loaded.is_ok()
}

/// Only the pages that the kernel has written take memory.
struct Buffer {
    address: usize,
    len: usize,
}

impl Buffer {
    /// It is smaller than `len` if the address space is limited.
    fn new(len: usize) -> io::Result<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        match unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), len, access, flags) } {
            Ok(start) => Ok(Self { address: start.expose_provenance(), len }),
            Err(_) if len > FREED_AT_ONCE => Self::new(len / 4),
            Err(error) => Err(error.into()),
        }
    }

    fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// Past the end, as past the log, it is 0.
    fn byte(&self, at: usize) -> u8 {
        // SAFETY: it is within the mapping.
        if at < self.len { unsafe { self.start().add(at).read_volatile() } } else { 0 }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows from it any more.
        let _ = unsafe { rustix::mm::munmap(self.start().cast(), self.len) };
    }
}

pub struct Log<'a> {
    buffer: &'a Buffer,
    is_written: &'a AtomicBool,
    position: usize,
    freed: usize,
}

impl Log<'_> {
    /// The bytes read so far.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Whether it has been read to the end of its buffer, so that the rest is missing.
    pub fn is_cut(&self) -> bool {
        self.position + 1 >= self.buffer.len
    }
}

impl Read for Log<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = into.len().min(self.buffer.len - self.position);
        while !self.is_written.load(Ordering::Acquire)
            && self.buffer.byte(self.position + len + DISTANCE) == 0
        {
            std::thread::park_timeout(Duration::from_millis(10));
        }
        std::sync::atomic::fence(Ordering::Acquire);
        // SAFETY: the range is within the mapping, and the kernel has finished with it.
        let mut text =
            unsafe { std::slice::from_raw_parts(self.buffer.start().add(self.position), len) };
        if let Ok(last) = std::ffi::CStr::from_bytes_until_nul(text) {
            text = last.to_bytes();
        }
        into[..text.len()].copy_from_slice(text);
        self.position += text.len();
        while self.position - self.freed >= FREED_AT_ONCE {
            // SAFETY: the pages are within the mapping, and nothing needs their text any more.
            unsafe {
                let pages = self.buffer.start().add(self.freed).cast();
                rustix::mm::madvise(pages, FREED_AT_ONCE, Advice::LinuxDontNeed)?;
            }
            self.freed += FREED_AT_ONCE;
        }
        Ok(text.len())
    }
}
