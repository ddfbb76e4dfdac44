//! The frames of interpreted code: which processes have an interpreter, and what the steps that
//! `bpf/interpreter` reads for a sample are called.

mod elf;
mod lines;
mod messages;
mod placement;

mod python;

mod language;

mod binaries;
mod processes;

mod functions;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use binaries::Binaries;
use functions::Functions;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle, OpenObject};
use messages::{
    MOST_STEPS, SkeletonBuilder, Step, StepKind, StepsHeader, TextHeader, Waiting, WaitingStep,
};
use perfdata::RecordBuf;
use perfdata::call_chain::StackEnd;
use perfdata::extension::InterpretedFrame;
use perfdata::record::Mmap;
use placement::{Interpreted, Native, Run};
use processes::Processes;

use crate::sys::ringbuf::RingBuf;
use crate::sys::{Packed, Plain};

pub struct Interpreters {
    binaries: Binaries,
    processes: Processes,
    functions: Functions,
    texts: RingBuf,
    /// The maps of `maps.h`, in its order.
    maps: [MapHandle; 3],
    /// Makes the keys of code that was read in user space.
    hasher: RandomState,
}

/// A stack with both kinds of frame.
pub struct Merged {
    /// From the leaf on.
    pub addresses: Vec<u64>,
    /// Why it ends early, if the interpreter had more frames than could be read.
    pub cut: Option<StackEnd>,
}

impl Interpreters {
    pub fn new() -> libbpf_rs::Result<Self> {
        let mut object = MaybeUninit::uninit();
        let made = SkeletonBuilder::default().open(&mut object)?.load()?;
        let (interpreters, told, texts) =
            (&made.maps.interpreters, &made.maps.told, &made.maps.texts);
        let maps = [interpreters.try_into()?, told.try_into()?, texts.try_into()?];
        Ok(Self {
            binaries: Binaries::default(),
            processes: Processes::new(interpreters.try_into()?),
            functions: Functions::default(),
            texts: RingBuf::new(&maps[2])?,
            maps,
            hasher: RandomState::new(),
        })
    }

    /// Makes the walkers in an object that has yet to be loaded work for this recording.
    pub fn lend_maps(&self, object: &mut OpenObject) -> libbpf_rs::Result<()> {
        for mut theirs in object.maps_mut() {
            if let Some(own) = self.maps.iter().find(|own| own.name() == theirs.name()) {
                theirs.reuse_fd(own.as_fd())?;
            }
        }
        Ok(())
    }

    /// Readable when a new process may have an interpreter, or there are many names to take.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.texts.wake_fd()
    }

    /// Takes each executable mapping of a binary as soon as it is known.
    pub fn mapped(&mut self, mmap: &Mmap<'_>, time: u64, file: &File, out: &mut RecordBuf) {
        if let Some((number, bias)) = self.binaries.mapped(mmap, file, out)
            && let Some(binary) = self.binaries.get(number)
        {
            self.processes.add(mmap.pid, time, binary.language.attached(number, bias));
        }
    }

    /// Called in each round, once its samples are drained and before any of them is merged.
    pub fn drain(&mut self, out: &mut RecordBuf) {
        self.processes.retry();
        self.texts.drain(|mut message| {
            if let Some(header) = TextHeader::take(&mut message) {
                self.functions.add_text(&header, message);
            }
        });
        if self.functions.is_full() {
            self.functions.begin_generation(out);
            self.hasher = RandomState::new();
            let (told, salt) = (&self.maps[1], self.hasher.hash_one(0));
            let _ = told.update(
                &(told.max_entries() - 1).to_ne_bytes(),
                &salt.to_ne_bytes(),
                MapFlags::ANY,
            );
        }
    }

    /// The steps of a thread that is off the CPU, as its walker would have written them. Its
    /// `registers` are in the kernel's order.
    pub fn read_waiting(
        &mut self,
        (pid, tid): (u32, u32),
        thread_pointer: u64,
        registers: &[u64; 33],
    ) -> Option<Vec<u8>> {
        let (number, argument) = if cfg!(target_arch = "aarch64") { (8, 0) } else { (15, 14) };
        let futex =
            if registers[number] == libc::SYS_futex as u64 { registers[argument] } else { 0 };
        let thread = &Waiting { tid, thread_pointer, futex };
        let attached = self.processes.find(pid)?;
        let (bias, binary) = (attached.bias, attached.binary);
        let (steps, is_at_lock) = self.binaries.get(binary)?.language.walk(&attached, thread);
        let mut bytes =
            StepsHeader { bias, binary, is_at_lock: is_at_lock.into() }.as_bytes().to_vec();
        for step in steps {
            let (kind, value, instruction) = match step {
                WaitingStep::Frame { code, instruction, delegates } => {
                    let key = code.map_or(0, |code| {
                        let key = self.hasher.hash_one((binary, &code));
                        self.functions.add_code(key, code);
                        key
                    });
                    let kind = if delegates {
                        StepKind::STEP_DELEGATING_FRAME
                    } else {
                        StepKind::STEP_FRAME
                    };
                    (kind, key, instruction)
                }
                WaitingStep::Anchor(address) => (StepKind::STEP_ANCHOR, address, 0),
                WaitingStep::Cut => (StepKind::STEP_CUT, 0, 0),
            };
            bytes.extend_from_slice(Step { value, instruction, kind: kind.0 }.as_bytes());
        }
        Some(bytes)
    }

    /// Puts the frames in a sample's `steps` among its `native` ones, which are addresses with
    /// their stack pointers. `out` gets the names that are new, and must be written first.
    pub fn merge(
        &mut self,
        (pid, mut steps): (u32, &[u8]),
        (native, is_whole): (impl Iterator<Item = (u64, Option<u64>)>, bool),
        out: &mut RecordBuf,
    ) -> Option<Merged> {
        let header = StepsHeader::take(&mut steps)?;
        let binary = self.binaries.get(header.binary)?;
        let lock = (header.is_at_lock != 0).then(|| InterpretedFrame::GLOBAL_LOCK.address());
        let mut interpreted = Interpreted { runs: Vec::new(), lock, is_cut: false };
        let (mut run, is_full) = (Run::default(), steps.len() >= MOST_STEPS * size_of::<Step>());
        while let Some(Step { value, instruction, kind }) = Step::take(&mut steps) {
            let kind = StepKind(kind);
            match kind {
                StepKind::STEP_FRAME | StepKind::STEP_DELEGATING_FRAME => {
                    let frame = self.functions.frame((value, instruction), (pid, binary), out);
                    let delegates = kind != StepKind::STEP_FRAME && run.frames.is_empty();
                    let list = if delegates { &mut run.delegating } else { &mut run.frames };
                    list.push(frame.unwrap_or(InterpretedFrame::UNKNOWN).address());
                }
                StepKind::STEP_ANCHOR => run.anchor = Some(value).filter(|&it| it != 0),
                _ => interpreted.is_cut = true,
            }
            let has_own_loop =
                kind == StepKind::STEP_FRAME && binary.language.has_loop_for_each_frame();
            if kind == StepKind::STEP_ANCHOR || has_own_loop || steps.is_empty() {
                let has_frames = |it: &Run| !it.frames.is_empty() || !it.delegating.is_empty();
                interpreted.runs.extend(Some(std::mem::take(&mut run)).filter(has_frames));
            }
        }
        let classify = |(index, (address, stack_pointer)): (usize, (u64, _))| {
            let at = address.wrapping_sub(header.bias).wrapping_sub((index > 0).into());
            Native {
                address,
                stack_pointer,
                is_interpreter: binary.has_code_at(at),
                is_loop: binary.language.loops().iter().any(|code| code.contains(&at)),
            }
        };
        let native: Vec<_> = native.enumerate().map(classify).collect();
        if is_whole && binary.language.has_loop_for_each_frame() {
            interpreted.check_against(&native);
        }
        let addresses = placement::merge(&native, is_whole, &interpreted);
        let cut = if is_full { StackEnd::TooDeep } else { StackEnd::InterpretedFrames };
        Some(Merged { addresses, cut: interpreted.is_cut.then_some(cut) })
    }
}
