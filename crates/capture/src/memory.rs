//! This process's own memory.

/// Gives freed memory back to the kernel. glibc would keep it, apart for each thread that used it.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes only a number, and any thread may call it.
    unsafe {
        libc::malloc_trim(0);
    }
}
