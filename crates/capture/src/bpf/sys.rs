//! System calls: mostly the `bpf()` commands that look at existing objects.

use std::ffi::c_char;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;

use libbpf_rs::libbpf_sys as raw;
pub use raw::{bpf_btf_info, bpf_map_info, bpf_prog_info};
use rustix::event::epoll;

#[derive(Clone, Copy)]
pub enum Object {
    Program,
    Map,
    Btf,
    Link,
}

/// libbpf returns a failure as a negative errno.
pub fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// # Safety
/// `result` comes straight from a libbpf call that returns a new descriptor.
pub unsafe fn new_fd(result: i32) -> io::Result<OwnedFd> {
    // SAFETY: nothing else owns the descriptor, as the caller promises.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

impl Object {
    /// Fails with `NotFound` if the object is gone.
    pub fn open(self, id: u32) -> io::Result<OwnedFd> {
        // SAFETY: each takes only a number, and returns a new descriptor.
        unsafe {
            new_fd(match self {
                Self::Program => raw::bpf_prog_get_fd_by_id(id),
                Self::Map => raw::bpf_map_get_fd_by_id(id),
                Self::Btf => raw::bpf_btf_get_fd_by_id(id),
                Self::Link => raw::bpf_link_get_fd_by_id(id),
            })
        }
    }

    /// The ids in use, in ascending order.
    pub fn ids(self) -> io::Result<Vec<u32>> {
        let next = match self {
            Self::Program => raw::bpf_prog_get_next_id,
            Self::Map => raw::bpf_map_get_next_id,
            Self::Btf => raw::bpf_btf_get_next_id,
            Self::Link => raw::bpf_link_get_next_id,
        };
        let (mut ids, mut id) = (Vec::new(), 0);
        loop {
            // SAFETY: it writes one u32, to a place that is ours.
            match checked(unsafe { next(id, &mut id) }) {
                Ok(_) => ids.push(id),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(ids),
                Err(error) => return Err(error),
            }
        }
    }
}

/// Fills `info`, whose pointers say where the kernel is to put arrays.
///
/// # Safety
/// `T` is the kernel's description of this kind of object, and each pointer in it is null or
/// points to as much writable memory as its length field says.
pub unsafe fn fill<T>(fd: BorrowedFd<'_>, info: &mut T) -> io::Result<()> {
    let mut len = size_of::<T>() as u32;
    // SAFETY: `info` has `len` bytes, and the caller answers for its pointers.
    let result =
        unsafe { raw::bpf_obj_get_info_by_fd(fd.as_raw_fd(), (info as *mut T).cast(), &mut len) };
    checked(result).map(drop)
}

macro_rules! plain_info {
    ($($name:ident: $type:ty,)*) => {$(
        /// The fixed fields, and the length of each array.
        pub fn $name(fd: BorrowedFd<'_>) -> io::Result<$type> {
            let mut info = <$type>::default();
            // SAFETY: it is all zeros, so it has no pointers.
            unsafe { fill(fd, &mut info) }.map(|()| info)
        }
    )*};
}

plain_info! {
    program_info: bpf_prog_info,
    map_info: bpf_map_info,
    btf_info: bpf_btf_info,
}

pub fn btf_by_id(id: u32) -> io::Result<Vec<u8>> {
    btf_data(Object::Btf.open(id)?.as_fd())
}

pub fn btf_data(fd: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let mut data = vec![0u8; btf_info(fd)?.btf_size as usize];
    let mut info = bpf_btf_info {
        btf: data.as_mut_ptr() as u64,
        btf_size: data.len() as u32,
        ..Default::default()
    };
    // SAFETY: the one pointer is to `data`, with its length.
    unsafe { fill(fd, &mut info) }.map(|()| data)
}

/// Text that the kernel wrote into a buffer.
pub fn text(buffer: &[u8]) -> String {
    let bytes = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    perfdata::text::from_bytes(bytes).into_owned()
}

/// A name in a fixed field.
pub fn name(field: &[c_char]) -> String {
    text(&field.iter().map(|c| c.to_ne_bytes()[0]).collect::<Vec<_>>())
}

pub fn may_open_by_id() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| crate::probe::Capabilities::current().admin);
    *ANSWER
}

/// # Safety
/// The map has keys of four bytes, and values of at most `value.len()` bytes.
pub unsafe fn lookup(map: BorrowedFd<'_>, key: u32, value: &mut [u8]) -> io::Result<()> {
    // SAFETY: the caller answers for both sizes.
    let result = unsafe {
        raw::bpf_map_lookup_elem(
            map.as_raw_fd(),
            (&raw const key).cast(),
            value.as_mut_ptr().cast(),
        )
    };
    checked(result).map(drop)
}

/// Makes `epoll` return each time that `source` has something new.
pub fn wake_on(epoll: BorrowedFd<'_>, source: impl AsFd) -> io::Result<()> {
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    Ok(epoll::add(epoll, source, epoll::EventData::new_u64(0), flags)?)
}
