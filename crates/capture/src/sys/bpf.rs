//! The commands of `bpf()`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Once};

use libbpf_rs::libbpf_sys as raw;
pub use raw::{bpf_btf_info, bpf_link_info, bpf_map_info, bpf_prog_info};
use rustix::event::epoll;

use super::Capabilities;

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
    link_info: bpf_link_info,
}

pub fn program_by_id(id: u32) -> io::Result<bpf_prog_info> {
    program_info(Object::Program.open(id)?.as_fd())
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
    static ANSWER: LazyLock<bool> = LazyLock::new(|| Capabilities::current().admin);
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

/// Makes a map of a kind whose keys are indices.
pub fn create_array(
    kind: u32,
    name: &CStr,
    value_bytes: u32,
    len: u32,
    flags: u32,
) -> io::Result<OwnedFd> {
    let sz = size_of::<raw::bpf_map_create_opts>() as _;
    let options = raw::bpf_map_create_opts { sz, map_flags: flags, ..Default::default() };
    // SAFETY: both pointers are valid for the call, which returns a new descriptor.
    unsafe { new_fd(raw::bpf_map_create(kind, name.as_ptr(), 4, value_bytes, len, &options)) }
}

/// The program in each filled slot of a tail-call table. `None` for any other kind of map.
pub fn prog_array(id: u32) -> Option<BTreeMap<u32, u32>> {
    // The kernel empties a table when its last descriptor closes, so none is kept.
    let map = Object::Map.open(id).ok()?;
    let info = map_info(map.as_fd()).ok().filter(|it| it.type_ == raw::BPF_MAP_TYPE_PROG_ARRAY)?;
    let filled = (0..info.max_entries).filter_map(|slot| {
        let mut program = [0; 4];
        // SAFETY: a tail-call table has keys and values of four bytes.
        unsafe { lookup(map.as_fd(), slot, &mut program) }.ok()?;
        Some((slot, u32::from_ne_bytes(program)))
    });
    Some(filled.collect())
}

/// Runs the iterator behind a link, and returns what it wrote.
pub fn iterate(link: impl AsFd) -> io::Result<Vec<u8>> {
    // SAFETY: it takes only a number, and returns a new descriptor.
    let mut items = File::from(unsafe { new_fd(raw::bpf_iter_create(link.as_fd().as_raw_fd())) }?);
    let mut output = Vec::new();
    // The kernel pauses a long silent run with EAGAIN.
    while let Err(error) = items.read_to_end(&mut output) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error);
        }
    }
    Ok(output)
}

/// The input of `BPF_PROG_TEST_RUN`. A kind of program takes only some of these.
#[derive(Default)]
pub struct TestRun<'a> {
    pub packet: Option<&'a [u8]>,
    pub context: Option<&'a [u64]>,
    pub repeat: i32,
    pub cpu: Option<u32>,
}

impl TestRun<'_> {
    /// Returns what the program returned.
    pub fn run(&self, program: impl AsFd) -> io::Result<u32> {
        let mut options = raw::bpf_test_run_opts {
            sz: size_of::<raw::bpf_test_run_opts>() as _,
            data_in: self.packet.map_or(std::ptr::null(), |it| it.as_ptr().cast()),
            data_size_in: self.packet.map_or(0, size_of_val) as u32,
            ctx_in: self.context.map_or(std::ptr::null(), |it| it.as_ptr().cast()),
            ctx_size_in: self.context.map_or(0, size_of_val) as u32,
            repeat: self.repeat,
            flags: self.cpu.map_or(0, |_| raw::BPF_F_TEST_RUN_ON_CPU),
            cpu: self.cpu.unwrap_or(0),
            ..Default::default()
        };
        // SAFETY: each pointer is null, or to a slice of the size given.
        checked(unsafe { raw::bpf_prog_test_run_opts(program.as_fd().as_raw_fd(), &mut options) })?;
        Ok(options.retval)
    }
}

/// Makes `epoll` return each time that `source` has something new.
pub fn wake_on(epoll: BorrowedFd<'_>, source: impl AsFd) -> io::Result<()> {
    let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
    Ok(epoll::add(epoll, source, epoll::EventData::new_u64(0), flags)?)
}

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Lets libbpf's log through to standard error.
pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// Silences libbpf. It must come before any call that may log.
pub fn set_up() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        libbpf_rs::set_print(Some((libbpf_rs::PrintLevel::Info, |level, line| {
            if level == libbpf_rs::PrintLevel::Warn {
                COMPLAINT.with_borrow_mut(|first| _ = first.get_or_insert_with(|| line.clone()));
            }
            if VERBOSE.load(Ordering::Relaxed) {
                let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
            }
        })));
    });
}

thread_local! {
    static COMPLAINT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Also returns libbpf's first warning during `call`, which says more than its errno.
pub fn with_complaint<T>(call: impl FnOnce() -> T) -> (T, Option<String>) {
    set_up();
    COMPLAINT.set(None);
    let result = call();
    let first_line =
        |text: String| Some(text.lines().next()?.trim_start_matches("libbpf: ").into());
    (result, COMPLAINT.take().and_then(first_line))
}

/// Attaches a tracing program to the place that it was loaded for, and returns the link.
pub fn attach(program: &OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: a tracing program needs no name, and the call returns a new descriptor.
    unsafe { new_fd(raw::bpf_raw_tracepoint_open(std::ptr::null(), program.as_raw_fd())) }
}
