//! Copies of new programs, made inside the kernel by `copy.bpf.c`.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver};

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle, RingBuffer, RingBufferBuilder};
use perfdata::extension::{BpfFunction, BpfMap, BpfProgram};

use self::skeleton::types::{copied_function, copied_map, copied_program, part, piece};
use super::info::{MapInfo, ProgramInfo};
use super::on_demand::OnDemandHook;
use super::translate;
use crate::sys::{Cause, Plain, bpf, btf, load};

crate::sys::include_skeleton!(skeleton, "copy");

/// The smaller is for a low memlock limit.
const BUFFER_BYTES: [u32; 2] = [8 << 20, 256 << 10];
/// Copies that can be under way at once. One that overflowed never ends, and is pushed out.
const MOST_UNFINISHED: usize = 256;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Hooks {
    pub fentry: bool,
    pub system_calls: bool,
}

pub struct Copier {
    pub hooks: Hooks,
    on_load: Option<OwnedFd>,
    on_call: Option<OwnedFd>,
    links: Vec<OwnedFd>,
    reader: RingBuffer<'static>,
    buffer: MapHandle,
    overflows: MapHandle,
    finished: Receiver<ProgramInfo>,
}

impl Copier {
    pub fn load(hooks: Hooks) -> Result<Self, Cause> {
        load::prepare()?;
        if hooks.fentry {
            load::fentry_loads()?;
        }
        let [large, small] = BUFFER_BYTES;
        let loaded = Self::with_buffer(hooks, large).or_else(|error| {
            use libbpf_rs::ErrorKind::{OutOfMemory, PermissionDenied};
            match error.kind() {
                OutOfMemory | PermissionDenied => Self::with_buffer(hooks, small),
                _ => Err(error),
            }
        });
        Ok(loaded?)
    }

    fn with_buffer(hooks: Hooks, bytes: u32) -> libbpf_rs::Result<Self> {
        let mut storage = MaybeUninit::uninit();
        let mut open = skeleton::CopySkelBuilder::default().open(&mut storage)?;
        open.maps.perfbee_copies.set_max_entries(bytes)?;
        let traces_perf = hooks.fentry && traces_perf_events();
        open.progs.perfbee_on_load.set_autoload(traces_perf);
        open.progs.perfbee_on_name.set_autoload(hooks.fentry && !traces_perf);
        open.progs.perfbee_on_call.set_autoload(hooks.system_calls);
        let loaded = open.load()?;

        let buffer = MapHandle::try_from(&loaded.maps.perfbee_copies)?;
        let (sender, finished) = mpsc::channel();
        let mut unfinished = BTreeMap::new();
        let mut reader = RingBufferBuilder::new();
        reader.add(&buffer, move |bytes| {
            if let Some(info) = add_piece(&mut unfinished, bytes) {
                let _ = sender.send(info);
            }
            0
        })?;
        let reader = reader.build()?;

        let keep = |program: &dyn AsFd| program.as_fd().try_clone_to_owned();
        let programs = &loaded.progs;
        let on_load =
            if traces_perf { &programs.perfbee_on_load } else { &programs.perfbee_on_name };
        Ok(Self {
            hooks,
            on_load: hooks.fentry.then(|| keep(&**on_load)).transpose()?,
            on_call: hooks.system_calls.then(|| keep(&*programs.perfbee_on_call)).transpose()?,
            links: Vec::new(),
            overflows: MapHandle::try_from(&loaded.maps.perfbee_full)?,
            reader,
            buffer,
            finished,
        })
    }

    /// It does without fentry if it has the other hook. Some kernels load what they cannot attach.
    pub fn attach(&mut self) -> Result<(), Cause> {
        self.links.extend(self.on_call.take().as_ref().map(bpf::attach).transpose()?);
        match self.on_load.take().as_ref().map(bpf::attach).transpose() {
            Ok(link) => self.links.extend(link),
            Err(_) if self.hooks.system_calls => self.hooks.fentry = false,
            Err(error) => return Err(load::explain_fentry(error)),
        }
        Ok(())
    }

    /// Leaves the hook on system calls to be attached when it is needed.
    pub fn hook_on_demand(&mut self) -> Option<OnDemandHook> {
        self.on_call.take().map(OnDemandHook::new)
    }

    pub fn take(&mut self) -> impl Iterator<Item = ProgramInfo> {
        // It fails only if the callback does.
        self.reader.consume_raw();
        self.finished.try_iter()
    }

    /// How many copies did not fit the buffer.
    pub fn overflows(&self) -> u64 {
        let count = self.overflows.lookup(&0u32.to_ne_bytes(), MapFlags::ANY).ok().flatten();
        count.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_ne_bytes)
    }
}

/// The perf core became traceable in Linux 5.16, which added this field. An older kernel's BTF may
/// list the function all the same.
fn traces_perf_events() -> bool {
    btf::has_field("bpf_prog_aux", "verified_insns") && btf::has_function("perf_event_bpf_event")
}

impl AsFd for Copier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.buffer.as_fd()
    }
}

/// The bytes of each part of one copy.
#[derive(Default)]
struct Parts([Vec<u8>; part::PART_END.0 as usize]);

// SAFETY: it holds only integers.
unsafe impl Plain for piece {}
// SAFETY: it holds only integers.
unsafe impl Plain for copied_program {}
// SAFETY: it holds only integers.
unsafe impl Plain for copied_function {}
// SAFETY: it holds only integers.
unsafe impl Plain for copied_map {}
// SAFETY: it is an integer.
unsafe impl Plain for u64 {}
// SAFETY: it holds only integers.
unsafe impl<const N: usize> Plain for [u32; N] {}

/// Returns the copy that this piece completes.
fn add_piece(unfinished: &mut BTreeMap<u32, Parts>, mut bytes: &[u8]) -> Option<ProgramInfo> {
    let header = piece::take(&mut bytes)?;
    let body = bytes.get(..header.len as usize)?;
    if header.part == part::PART_END {
        return unfinished.remove(&header.program)?.assemble(header.program);
    }
    if header.part == part::PART_BEGIN {
        if unfinished.len() == MOST_UNFINISHED {
            unfinished.pop_first();
        }
        unfinished.insert(header.program, Parts::default());
    }
    unfinished.get_mut(&header.program)?.0.get_mut(header.part.0 as usize)?.extend(body);
    None
}

impl Parts {
    fn take(&mut self, which: part) -> Vec<u8> {
        std::mem::take(&mut self.0[which.0 as usize])
    }

    fn list<T: Plain>(&mut self, which: part) -> Vec<T> {
        let bytes = self.take(which);
        let mut rest = &bytes[..];
        std::iter::from_fn(|| T::take(&mut rest)).collect()
    }

    fn assemble(mut self, id: u32) -> Option<ProgramInfo> {
        let begin: copied_program = self.list(part::PART_BEGIN).pop()?;
        let infos: Vec<[u32; 2]> = self.list(part::PART_FUNCTION_INFO);
        let functions: Vec<copied_function> = self.list(part::PART_FUNCTIONS);
        let functions = functions.iter().enumerate().map(|(index, function)| {
            let [instruction, type_id] = infos.get(index).copied().unwrap_or_default();
            let copied_function { address, len, tag } = *function;
            BpfFunction { address, len: len as u32, tag, instruction, type_id }
        });
        let maps: Vec<copied_map> = self.list(part::PART_MAPS);
        let places: Vec<_> = maps.iter().map(place).collect();
        let mut translated = self.take(part::PART_INSTRUCTIONS);
        translate::number_calls(&mut translated, infos.iter().map(|&[start, _]| start).collect());
        translate::as_dumped(&mut translated, &places);
        let program = BpfProgram {
            id,
            kind: begin.kind,
            name: bpf::text(&begin.name),
            tag: begin.tag,
            btf_id: begin.btf_id,
            functions: functions.collect(),
            code: self.take(part::PART_CODE),
            translated,
            lines: super::info::lines(
                &self.list(part::PART_LINE_INFO),
                &self.list(part::PART_LINE_ADDRESSES),
            ),
            map_ids: maps.iter().map(|map| map.id).collect(),
            ..BpfProgram::default()
        };
        let btf = Some(self.take(part::PART_BTF)).filter(|btf| !btf.is_empty());
        Some(ProgramInfo { program, maps: maps.iter().map(describe).collect(), btf })
    }
}

fn place(map: &copied_map) -> translate::MapPlace {
    let is_one_value =
        map.kind == libbpf_rs::libbpf_sys::BPF_MAP_TYPE_ARRAY && map.max_entries == 1;
    let len = if is_one_value { map.value_size.into() } else { 0 };
    translate::MapPlace {
        id: map.id,
        address: map.address,
        value: map.value_address..map.value_address.saturating_add(len),
    }
}

fn describe(map: &copied_map) -> MapInfo {
    let copied_map { id, kind, key_size, value_size, max_entries, .. } = *map;
    MapInfo {
        map: BpfMap { id, kind, name: bpf::text(&map.name), key_size, value_size, max_entries },
        btf_id: map.btf_id,
        types: [map.key_type, map.value_type],
    }
}
