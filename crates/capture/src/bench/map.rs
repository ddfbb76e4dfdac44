//! The entries of a loaded map.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{null, null_mut};

use libbpf_rs::libbpf_sys as raw;

use crate::object::{DeclaredMap, LoadedObject};
use crate::sys::bpf;

const BATCH_BYTES: usize = 1 << 20;

pub struct Map<'a> {
    fd: BorrowedFd<'a>,
    declared: &'a DeclaredMap,
    value_bytes: usize,
}

impl<'a> Map<'a> {
    pub fn of(object: &'a LoadedObject, index: usize) -> io::Result<Self> {
        let (declared, fd) = object.map(index).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { fd, declared, value_bytes: declared.bytes_for_all_cpus() })
    }

    fn fits(&self, key: &[u8], value: Option<&[u8]>) -> io::Result<*const libc::c_void> {
        if key.len() != self.declared.key_size
            || value.is_some_and(|it| it.len() != self.value_bytes)
        {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(if key.is_empty() { null() } else { key.as_ptr().cast() })
    }

    /// Without a value, it removes the entry, or zeroes that of an array.
    pub fn set(&self, key: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        let (fd, key_at) = (self.fd.as_raw_fd(), self.fits(key, value)?);
        let result = match value {
            None if self.declared.is_array() => {
                return self.set(key, Some(&vec![0; self.value_bytes]));
            }
            // SAFETY: the key has the map's size.
            None => match unsafe { raw::bpf_map_delete_elem(fd, key_at) } {
                result if result == -libc::ENOENT => 0,
                result => result,
            },
            // SAFETY: the key and the value have the map's sizes.
            Some(value) => unsafe {
                raw::bpf_map_update_elem(fd, key_at, value.as_ptr().cast(), 0)
            },
        };
        bpf::checked(result).map(drop)
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let (key, mut value) = (self.fits(key, None).ok()?, vec![0; self.value_bytes]);
        // SAFETY: the key and the value have the map's sizes.
        let result = unsafe {
            raw::bpf_map_lookup_elem(self.fd.as_raw_fd(), key, value.as_mut_ptr().cast())
        };
        (result == 0).then_some(value)
    }

    /// Visits each entry, but for those of an array that are all zeros.
    pub fn each(&self, mut visit: impl FnMut(&[u8], &[u8])) {
        let zeros = vec![0; self.value_bytes];
        let mut visit = |key: &[u8], value: &[u8]| {
            if !self.declared.is_array() || value != zeros {
                visit(key, value);
            }
        };
        if self.each_in_batches(&mut visit).is_ok() {
            return;
        }
        let (mut last, mut key) = (None::<Vec<u8>>, vec![0u8; self.declared.key_size]);
        loop {
            let after = last.as_ref().map_or(null(), |last| last.as_ptr().cast());
            // SAFETY: both keys have the map's size.
            if unsafe {
                raw::bpf_map_get_next_key(self.fd.as_raw_fd(), after, key.as_mut_ptr().cast())
            } != 0
            {
                return;
            }
            self.get(&key).inspect(|value| visit(&key, value));
            last = Some(key.clone());
        }
    }

    /// Older kernels have this for only some kinds of map.
    fn each_in_batches(&self, visit: &mut impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        let (key_size, value_size) = (self.declared.key_size.max(1), self.value_bytes.max(1));
        let room = (BATCH_BYTES / (key_size + value_size)).max(1);
        let (mut keys, mut values) = (vec![0u8; room * key_size], vec![0u8; room * value_size]);
        let (mut from, mut next) = (None::<Vec<u8>>, vec![0u8; key_size.max(8)]);
        loop {
            let mut count = room as u32;
            // SAFETY: there is room for `count` keys and values, and for a key in each position.
            let result = unsafe {
                raw::bpf_map_lookup_batch(
                    self.fd.as_raw_fd(),
                    from.as_mut().map_or(null_mut(), |from| from.as_mut_ptr().cast()),
                    next.as_mut_ptr().cast(),
                    keys.as_mut_ptr().cast(),
                    values.as_mut_ptr().cast(),
                    &mut count,
                    null(),
                )
            };
            let is_last = result == -libc::ENOENT;
            if !is_last {
                bpf::checked(result)?;
            }
            let entries = keys.chunks(key_size).zip(values.chunks(value_size));
            entries.take(count as usize).for_each(|(key, value)| visit(key, value));
            if is_last {
                return Ok(());
            }
            from = Some(next.clone());
        }
    }
}
