//! Users, by name.

use std::ffi::CString;

const LONGEST_ENTRY: usize = 1 << 16;

pub fn user_named(name: &str) -> Option<u32> {
    let (name, mut text) = (CString::new(name).ok()?, vec![0; LONGEST_ENTRY]);
    let mut found = std::ptr::null_mut();
    // SAFETY: zeros are a valid entry, and every pointer is to a live buffer of the stated size.
    unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        libc::getpwnam_r(name.as_ptr(), &mut entry, text.as_mut_ptr(), text.len(), &mut found);
        (!found.is_null()).then_some(entry.pw_uid)
    }
}
