//! Loads an object's programs, with maps of their own.

use std::ffi::CString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use libbpf_rs::libbpf_sys as raw;
use object::{Object, ObjectSection};

use super::elf;
use super::file::{Declared, ObjectFile};
use super::handle::{self, Handle};
use super::maps::{self, DeclaredMap};
use crate::sys::{Capabilities, Cause, bpf, explain, limits};

/// A program as the kernel is given it: relocated, with its sub-functions appended.
#[derive(Debug, Clone)]
pub struct Code {
    pub name: String,
    pub section: String,
    pub kind: u32,
    pub expected_attach_type: u32,
    pub flags: u32,
    pub license: CString,
    /// Eight bytes each.
    pub instructions: Vec<u8>,
    pub functions: Vec<raw::bpf_func_info>,
    pub lines: Vec<raw::bpf_line_info>,
    /// Empty if the object has none.
    pub btf: Vec<u8>,
}

/// libbpf adds this only as it loads the program.
fn section_flags(section: &str) -> u32 {
    let takes_fragments = section.trim_start_matches('?').starts_with("xdp.frags");
    if takes_fragments { raw::BPF_F_XDP_HAS_FRAGS } else { 0 }
}

/// Where the verifier is to write. It ends its text with a zero.
pub struct Log<'a> {
    pub level: u32,
    pub buffer: &'a mut [u8],
}

/// A program that reached the verifier.
pub struct Attempt {
    pub code: Code,
    /// `ENOSPC` if the log did not fit.
    pub outcome: io::Result<OwnedFd>,
    pub elapsed: Duration,
}

pub struct LoadedProgram {
    pub code: Code,
    pub fd: OwnedFd,
}

/// A program, those in its object's tail-call tables, and the maps. Dropping it unloads them.
pub struct LoadedObject {
    handle: Handle,
    programs: Vec<LoadedProgram>,
    maps: Vec<(DeclaredMap, RawFd)>,
}

/// A program of a handle, ready to be loaded.
type Relocated = (*mut raw::bpf_program, Code);

impl ObjectFile {
    /// Loads one program and no other, so its tail-call tables stay empty. A map that is left for
    /// its loader to size gets one entry.
    pub fn load_alone(&self, program: &str, log: Log<'_>) -> Result<Attempt, Cause> {
        let chosen = self.choose(&[program.into()])?;
        let (handle, programs) =
            self.prepare(&elf::without_slots(self.bytes()), &chosen[..1], true)?;
        let (program, code) = programs.into_iter().next().ok_or_else(|| self.failure("no code"))?;
        log.buffer.iter_mut().take(1).for_each(|first| *first = 0);
        // SAFETY: the program is the handle's, which is closed before the buffer's loan ends.
        unsafe {
            bpf::checked(raw::bpf_program__set_log_level(program, log.level))?;
            let (start, size) = (log.buffer.as_mut_ptr().cast(), log.buffer.len() as _);
            bpf::checked(raw::bpf_program__set_log_buf(program, start, size))?;
        }
        let start = Instant::now();
        let (outcome, complaint) = load(&handle);
        let elapsed = start.elapsed();
        match outcome {
            Err(error) if log.buffer.first().is_none_or(|&first| first == 0) => {
                Err(self.refusal(error, complaint))
            }
            _ => Ok(Attempt { code, outcome: outcome.and_then(|()| descriptor(program)), elapsed }),
        }
    }

    /// Loads a program, with the tail-call tables as the object declares them.
    pub fn load(&self, program: &str) -> Result<LoadedObject, Cause> {
        let mut chosen = self.choose(&[program.into()])?;
        chosen.extend(self.programs().iter().filter(|it| it.is_tail_called && it.name != program));
        let (handle, programs) = self.prepare(self.bytes(), &chosen, false)?;
        let (outcome, complaint) = load(&handle);
        outcome.map_err(|error| {
            self.rejection(&chosen).unwrap_or_else(|| self.refusal(error, complaint))
        })?;
        let loaded = |(program, code)| Ok(LoadedProgram { code, fd: descriptor(program)? });
        let programs = programs.into_iter().map(loaded).collect::<io::Result<_>>()?;
        // SAFETY: the maps are the handle's.
        let fds = handle.maps().map(|map| unsafe {
            if raw::bpf_map__autocreate(map) { raw::bpf_map__fd(map) } else { -1 }
        });
        let maps = self.maps().iter().cloned().zip(fds).collect();
        Ok(LoadedObject { handle, programs, maps })
    }

    /// Makes the maps, and relocates the chosen programs.
    fn prepare(
        &self,
        bytes: &[u8],
        chosen: &[&Declared],
        sizes_maps: bool,
    ) -> Result<(Handle, Vec<Relocated>), Cause> {
        limits::raise_limits();
        let handle = self.instance(bytes)?;
        if sizes_maps {
            // SAFETY: the maps are the handle's, and not made yet.
            handle.maps().for_each(|map| unsafe { maps::give_an_entry(map) });
        }
        let programs: Vec<_> = handle.programs().zip(self.programs()).collect();
        let choose = || {
            for (program, declared) in &programs {
                // SAFETY: the program is the handle's, and not loaded yet.
                unsafe { raw::bpf_program__set_autoload(*program, chosen.contains(declared)) };
            }
        };
        choose();
        if chosen.iter().all(|it| it.kind != raw::BPF_PROG_TYPE_STRUCT_OPS) {
            // SAFETY: the maps are the handle's, and not made yet.
            handle.maps().for_each(|map| unsafe {
                if raw::bpf_map__type(map) == raw::BPF_MAP_TYPE_STRUCT_OPS {
                    raw::bpf_map__set_autocreate(map, false);
                }
            });
        }
        // SAFETY: the object is open.
        let prepare = || bpf::checked(unsafe { raw::bpf_object__prepare(handle.as_ptr()) });
        let (outcome, complaint) = bpf::with_complaint(prepare);
        outcome.map_err(|error| self.refusal(error, complaint))?;
        // libbpf has just switched on every program that a struct_ops map names.
        choose();
        let (btf, license) = (handle.btf_bytes(), license(bytes));
        let found = chosen.iter().filter_map(|it| programs.iter().find(|found| found.1 == *it));
        // SAFETY: the programs are the handle's, and each array has the length that libbpf gives.
        let found = found.map(|&(it, declared)| unsafe {
            let size = 8 * raw::bpf_program__insn_cnt(it) as usize;
            let functions = raw::bpf_program__func_info_cnt(it) as usize;
            let lines = raw::bpf_program__line_info_cnt(it) as usize;
            let code = Code {
                name: declared.name.clone(),
                section: declared.section.clone(),
                kind: declared.kind,
                expected_attach_type: raw::bpf_program__expected_attach_type(it),
                flags: raw::bpf_program__flags(it) | section_flags(&declared.section),
                license: license.clone(),
                instructions: handle::items(raw::bpf_program__insns(it).cast(), size),
                functions: handle::items(raw::bpf_program__func_info(it), functions),
                lines: handle::items(raw::bpf_program__line_info(it), lines),
                btf: btf.clone(),
            };
            (it, code)
        });
        let found = found.collect();
        Ok((handle, found))
    }

    /// Names the first of the programs that the verifier rejects.
    fn rejection(&self, programs: &[&Declared]) -> Option<Cause> {
        // The level of statistics alone, which is short, and unlike 0 is not tried twice.
        let mut buffer = vec![0; 1 << 16];
        let rejected = programs.iter().find(|program| {
            let attempt = self.load_alone(&program.name, Log { level: 4, buffer: &mut buffer });
            attempt.is_ok_and(|attempt| attempt.outcome.is_err())
        })?;
        let path = self.path().display();
        Some(Cause::new(
            format!("the verifier rejects {} in {path}", rejected.name),
            format!("`perfbee verify {path}` shows why"),
        ))
    }

    fn refusal(&self, error: io::Error, complaint: Option<String>) -> Cause {
        let held = Capabilities::current();
        match error.raw_os_error() {
            Some(errno @ (libc::EPERM | libc::ENOSYS)) if !held.admin || held.confined => {
                let cause = match held.bpf && held.perfmon && !held.confined {
                    true => Cause::new("networking programs need CAP_NET_ADMIN", "run as root"),
                    false => explain::bpf_failure(errno),
                };
                cause.context(&format!("cannot load {}", self.path().display()))
            }
            _ => self.failure(&complaint.unwrap_or_else(|| error.to_string())),
        }
    }

    fn failure(&self, why: &str) -> Cause {
        Cause::without_fix(format!("cannot load {}: {why}", self.path().display()))
    }
}

impl LoadedObject {
    /// The chosen program comes first.
    pub fn programs(&self) -> &[LoadedProgram] {
        &self.programs
    }

    pub fn btf_fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the descriptor is open for as long as the object is.
        unsafe {
            let fd = raw::bpf_object__btf_fd(self.handle.as_ptr());
            (fd >= 0).then(|| BorrowedFd::borrow_raw(fd))
        }
    }

    /// By its index in [`ObjectFile::maps`]. `None` if it was not made.
    pub fn map(&self, index: usize) -> Option<(&DeclaredMap, BorrowedFd<'_>)> {
        let (declared, fd) = self.maps.get(index).filter(|map| map.1 >= 0)?;
        // SAFETY: the descriptor is open for as long as the object is.
        Some((declared, unsafe { BorrowedFd::borrow_raw(*fd) }))
    }

    pub fn maps(&self) -> impl Iterator<Item = (usize, &DeclaredMap, BorrowedFd<'_>)> {
        (0..self.maps.len()).filter_map(|index| self.map(index).map(|it| (index, it.0, it.1)))
    }
}

fn load(handle: &Handle) -> (io::Result<()>, Option<String>) {
    bpf::with_complaint(|| {
        // SAFETY: the object is open.
        bpf::checked(unsafe { raw::bpf_object__load(handle.as_ptr()) }).map(drop)
    })
}

fn descriptor(program: *mut raw::bpf_program) -> io::Result<OwnedFd> {
    // SAFETY: the program's object is open, and so is its descriptor.
    let fd = unsafe { BorrowedFd::borrow_raw(bpf::checked(raw::bpf_program__fd(program))?) };
    fd.try_clone_to_owned()
}

fn license(bytes: &[u8]) -> CString {
    let file = object::File::parse(bytes).ok();
    let data = file.as_ref().and_then(|file| file.section_by_name("license")?.data().ok());
    CString::new(bpf::text(data.unwrap_or_default())).unwrap_or_default()
}
