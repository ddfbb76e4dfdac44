//! Empties a program's ring buffers, as their reader would. A full one changes its path.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use libbpf_rs::libbpf_sys as raw;
use memmap2::{MmapOptions, MmapRaw};

use crate::object::LoadedObject;

pub struct Ring {
    consumer: MmapRaw,
    producer: MmapRaw,
    size: u64,
}

impl Ring {
    pub fn all_of(object: &LoadedObject) -> io::Result<Vec<Self>> {
        let page = rustix::param::page_size();
        let rings = object.maps().filter(|map| map.1.kind == raw::BPF_MAP_TYPE_RINGBUF);
        let rings = rings.map(|(_, declared, fd)| {
            let at = |offset: usize| MmapOptions::new().offset(offset as u64).len(page).clone();
            Ok(Self {
                consumer: at(0).map_raw(fd.as_raw_fd())?,
                producer: at(page).map_raw_read_only(fd.as_raw_fd())?,
                size: declared.max_entries.into(),
            })
        });
        rings.collect()
    }

    /// Not after every packet: the kernel wakes a reader that has caught up, which a busy one has not.
    pub fn drain(&self) {
        // SAFETY: each page starts with its position, and is mapped for as long as `self` lives.
        let (consumer, produced) = unsafe {
            let produced = self.producer.as_ptr().cast::<u64>().read_volatile();
            (AtomicU64::from_ptr(self.consumer.as_mut_ptr().cast()), produced)
        };
        if produced.wrapping_sub(consumer.load(Ordering::Relaxed)) > self.size / 4 {
            consumer.store(produced, Ordering::Release);
        }
    }
}
