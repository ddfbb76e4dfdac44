//! The thread that asks for a load: its memory, its descriptors, and what it is allowed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use rustix::thread::{CapabilitySet, LinkNameSpaceType};

use crate::sys::{limits, memory, procfs};

/// Stands for a descriptor that the loader does not have, so that the kernel refuses ours too.
const NO_DESCRIPTOR: RawFd = RawFd::MAX;

pub struct Loader {
    tid: u32,
    /// `None` for a thread of our own.
    process: Option<OwnedFd>,
    /// Our copy of each of its descriptors.
    taken: BTreeMap<RawFd, OwnedFd>,
    /// Those that count in our user namespace.
    capabilities: CapabilitySet,
    /// Only if it is not ours.
    network: Option<File>,
}

impl Loader {
    pub fn open(pid: u32, tid: u32) -> io::Result<Self> {
        let id = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::NotFound)?;
        let open = || rustix::process::pidfd_open(id, PidfdFlags::empty());
        let process = (pid != std::process::id()).then(open).transpose()?;
        limits::match_locked_memory(pid);
        let theirs = |kind| format!("/proc/{tid}/ns/{kind}");
        let inode = |path: String| fs::metadata(path).map(|it| it.ino()).ok();
        let shares = |kind| inode(theirs(kind)) == inode(format!("/proc/self/ns/{kind}"));
        let held = procfs::status(tid, "CapEff").filter(|_| shares("user"));
        let held = held.and_then(|hex| u64::from_str_radix(&hex, 16).ok()).unwrap_or(0);
        let network = (!shares("net")).then(|| File::open(theirs("net"))).transpose()?;
        let capabilities = CapabilitySet::from_bits_retain(held);
        Ok(Self { tid, process, taken: BTreeMap::new(), capabilities, network })
    }

    pub fn read(&self, address: u64, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        match len == 0 || memory::read_from(self.tid, address, &mut bytes)? == len {
            true => Ok(bytes),
            false => Err(Errno::FAULT.into()),
        }
    }

    /// At most `most` bytes, without the NUL that ends them.
    pub fn read_text(&self, address: u64, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        memory::read_from(self.tid, address, &mut bytes)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(most));
        Ok(bytes)
    }

    /// The number of our copy of one of its descriptors.
    pub fn take(&mut self, theirs: RawFd) -> io::Result<RawFd> {
        if let Some(known) = self.taken.get(&theirs) {
            return Ok(known.as_raw_fd());
        }
        let copy = match &self.process {
            _ if theirs < 0 => Err(Errno::BADF),
            Some(process) => {
                rustix::process::pidfd_getfd(process, theirs, PidfdGetfdFlags::empty())
            }
            // SAFETY: the thread that owns it waits, and a closed one only fails the call.
            None => rustix::io::fcntl_dupfd_cloexec(unsafe { BorrowedFd::borrow_raw(theirs) }, 3),
        };
        match copy {
            Ok(copy) => Ok(self.taken.entry(theirs).or_insert(copy).as_raw_fd()),
            Err(Errno::BADF) => Ok(NO_DESCRIPTOR),
            Err(error) => Err(error.into()),
        }
    }

    /// The copies that [`Loader::take`] made.
    pub fn copies(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.taken.values().map(AsFd::as_fd)
    }

    /// Runs `call` with no capability that the loader lacks: the verifier's rules depend on them,
    /// and the loader may be given the result. The number of a device means something only in its
    /// network namespace.
    pub fn in_its_place<T: Send>(
        &self,
        names_device: bool,
        call: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        on_thread(|| {
            if let Some(network) = self.network.as_ref().filter(|_| names_device) {
                let kind = Some(LinkNameSpaceType::Network);
                rustix::thread::move_into_link_name_space(network.as_fd(), kind)?;
            }
            let mut sets = rustix::thread::capabilities(None)?;
            if !self.capabilities.contains(sets.effective) {
                sets.effective &= self.capabilities;
                rustix::thread::set_capabilities(None, sets)?;
            }
            call()
        })
    }
}

/// For a call that changes its thread for good.
pub fn on_thread<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(call).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
