//! Reading mapped files that their owners may cut short at any moment.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::{mem, ptr};

thread_local! {
    /// `None` outside [`guarded`].
    static HAS_FAULTED: Cell<Option<bool>> = const { Cell::new(None) };
}

/// The action that was there before ours, and the size of a page.
static INSTALLED: OnceLock<(libc::sigaction, usize)> = OnceLock::new();

/// Runs `read`, in which a page that a mapped file has lost turns into zeros for good, and does not
/// end the process. Returns also whether that happened.
pub fn guarded<T>(read: impl FnOnce() -> T) -> (T, bool) {
    INSTALLED.get_or_init(install);
    let outer = HAS_FAULTED.replace(Some(false));
    let value = std::hint::black_box(read());
    (value, HAS_FAULTED.replace(outer) == Some(true))
}

fn install() -> (libc::sigaction, usize) {
    // SAFETY: zeros are a valid action, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let (mut action, mut before): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut before);
        (before, rustix::param::page_size())
    }
}

extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some((before, page)) = INSTALLED.get() else { return };
    // SAFETY: the kernel passes a valid `info`. The page that is replaced could not be read, so
    // nothing relies on its contents. These calls are allowed in a signal handler.
    unsafe {
        if HAS_FAULTED.get().is_some() && (*info).si_code == libc::BUS_ADRERR {
            let start = (*info).si_addr().map_addr(|address| address & !(page - 1));
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if libc::mmap(start, *page, libc::PROT_READ, flags, -1, 0) == start {
                return HAS_FAULTED.set(Some(true));
            }
        }
        libc::sigaction(signal, before, ptr::null_mut());
        libc::raise(signal);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn what_a_file_has_lost_reads_as_zeros() {
        let page = rustix::param::page_size();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&vec![7; 3 * page]).unwrap();
        // SAFETY: it is read only under the guard.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        assert_eq!(guarded(|| bytes[page]), (7, false));
        file.set_len(page as u64).unwrap();
        assert_eq!(guarded(|| [0, page, 2 * page].map(|at| bytes[at])), ([7, 0, 0], true));
    }
}
