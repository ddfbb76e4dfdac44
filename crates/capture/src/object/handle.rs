//! An object that libbpf has opened.

use std::ffi::{CStr, CString, c_char};
use std::io;
use std::ptr::{NonNull, null, null_mut};

use libbpf_rs::Btf;
use libbpf_rs::libbpf_sys as raw;

use crate::sys::bpf;

pub struct Handle {
    object: NonNull<raw::bpf_object>,
}

// SAFETY: libbpf ties an object to no thread.
unsafe impl Send for Handle {}

impl Handle {
    /// libbpf names the maps of global data after `name`. The error is its complaint.
    pub fn open(name: &str, bytes: &[u8]) -> Result<Self, String> {
        let name = CString::new(name).unwrap_or_default();
        let options = raw::bpf_object_open_opts {
            sz: size_of::<raw::bpf_object_open_opts>() as _,
            object_name: name.as_ptr(),
            ..Default::default()
        };
        let (object, complaint) = bpf::with_complaint(|| {
            // SAFETY: all three outlive the call, and libbpf copies what it keeps.
            let object = unsafe {
                raw::bpf_object__open_mem(bytes.as_ptr().cast(), bytes.len() as _, &options)
            };
            NonNull::new(object).ok_or_else(io::Error::last_os_error)
        });
        let object = object.map_err(|error| complaint.unwrap_or_else(|| error.to_string()))?;
        let handle = Self { object };
        for map in handle.maps() {
            // SAFETY: the map is the object's. With no path, nothing can fail.
            unsafe { raw::bpf_map__set_pin_path(map, null()) };
        }
        Ok(handle)
    }

    pub fn as_ptr(&self) -> *mut raw::bpf_object {
        self.object.as_ptr()
    }

    /// They live as long as the handle.
    pub fn programs(&self) -> impl Iterator<Item = *mut raw::bpf_program> {
        let mut last = null_mut();
        std::iter::from_fn(move || {
            // SAFETY: `last` is null, or a program of this object.
            last = unsafe { raw::bpf_object__next_program(self.as_ptr(), last) };
            (!last.is_null()).then_some(last)
        })
    }

    /// They live as long as the handle.
    pub fn maps(&self) -> impl Iterator<Item = *mut raw::bpf_map> {
        let mut last = null_mut();
        std::iter::from_fn(move || {
            // SAFETY: `last` is null, or a map of this object.
            last = unsafe { raw::bpf_object__next_map(self.as_ptr(), last) };
            (!last.is_null()).then_some(last)
        })
    }

    /// The map that holds a section of global data.
    pub fn data_map(&self, section: &str) -> Option<*mut raw::bpf_map> {
        let name = CString::new(section).ok()?;
        // SAFETY: both pointers are valid, and a map that is found is the object's.
        unsafe {
            let map = raw::bpf_object__find_map_by_name(self.as_ptr(), name.as_ptr());
            (!map.is_null() && raw::bpf_map__is_internal(map)).then_some(map)
        }
    }

    /// What a section of global data starts with.
    pub fn data(&self, section: &str) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the map is the object's. The result is null, or points to `size` bytes.
        unsafe {
            let data = raw::bpf_map__initial_value(self.data_map(section)?, &mut size);
            (!data.is_null()).then(|| items(data.cast::<u8>(), size as usize))
        }
    }

    pub fn btf(&self) -> Option<Btf<'_>> {
        // SAFETY: the object lives as long as the handle.
        Btf::from_bpf_object(unsafe { self.object.as_ref() }).ok().flatten()
    }

    pub fn btf_bytes(&self) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: the BTF is checked for null. Its data is null, or has `size` bytes.
        unsafe {
            let btf = raw::bpf_object__btf(self.as_ptr());
            let data = if btf.is_null() { null() } else { raw::btf__raw_data(btf, &mut size) };
            items(data.cast::<u8>(), size as usize)
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is ours, and nothing refers to it any more.
        unsafe { raw::bpf_object__close(self.as_ptr()) }
    }
}

/// # Safety
/// `first` is null, or points to `count` items.
pub unsafe fn items<T: Copy>(first: *const T, count: usize) -> Vec<T> {
    match first.is_null() {
        true => Vec::new(),
        // SAFETY: as the caller promises.
        false => unsafe { std::slice::from_raw_parts(first, count) }.to_vec(),
    }
}

/// # Safety
/// `name` is null, or a C string.
pub unsafe fn text(name: *const c_char) -> String {
    match name.is_null() {
        true => String::new(),
        // SAFETY: as the caller promises.
        false => bpf::text(unsafe { CStr::from_ptr(name) }.to_bytes()),
    }
}
