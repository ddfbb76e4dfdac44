//! Samples a program during passes of its own, which are not timed: sampling slows them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use perfdata::attr::flag;

use super::instance::Instance;
use super::setup::Bench;
use crate::bpf::{BpfSource, Mode};
use crate::event;
use crate::record::{self, CallGraph, Control, Options, Output, Rate, Recorder};
use crate::source::CodeRanges;
use crate::sys::{Cause, bpf};
use crate::target::{Scope, Stdout, Target};

/// Most samples fall in the system call around the program, and are dropped.
const FREQUENCY: u64 = 20_000;
/// More would only slow a long pass down.
const WANTED_SAMPLES: f64 = 2000.0;

impl Bench {
    /// Writes a recording of the samples in the program and its helpers, over whole passes that
    /// last about `duration`.
    pub fn profile(&mut self, side: usize, duration: Duration, file: &File) -> Result<(), Cause> {
        let mut instance = self.instance(side)?;
        let code = CodeRanges::default();
        note_code(&instance, &code)?;
        let times = &self.sides[side].tally.rounds;
        let pass =
            times.iter().sum::<f64>() / times.len() as f64 * self.packets.count() as f64 / 1e9;
        let options = Options {
            rate: Rate::Frequency(((WANTED_SAMPLES / pass) as u64).clamp(1000, FREQUENCY)),
            call_graph: CallGraph::FramePointers,
            inherit: false,
            only_within: Some(code.clone()),
            ..Options::default()
        };
        let (control, allowed_cpus) = (Control::new()?, self.allowed_cpus);
        let thread = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        std::thread::scope(|scope| {
            let ((started, has_started), control) = (mpsc::channel(), &control);
            let recorder = scope.spawn(move || -> Result<(), record::Error> {
                let _ = rustix::thread::sched_setaffinity(None, &allowed_cpus);
                let mut target =
                    Target::new(Some(Scope::Threads(vec![thread])), &[], Stdout::Inherit)?;
                let recorder = start("cycles:k", &options, &mut target, file)
                    .or_else(|_| start("cpu-clock:k", &options, &mut target, file))?;
                let _ = started.send(());
                recorder.run(&mut target, control, |_| {}).map(drop)
            });
            let mut run = || -> Result<(), Cause> {
                let start = Instant::now();
                loop {
                    self.packets.each_batch(|batch| {
                        batch.frames().try_for_each(|(index, frame)| {
                            instance
                                .run(frame)
                                .map(drop)
                                .map_err(|it| self.packets.blame(index, it))
                        })
                    })?;
                    if start.elapsed() >= duration {
                        return Ok(());
                    }
                    if let Some(undo) = &self.sides[side].undo {
                        undo.apply(&instance.object);
                    } else {
                        instance = self.instance(side)?;
                        note_code(&instance, &code)?;
                    }
                }
            };
            let ran = if has_started.recv().is_ok() { run() } else { Ok(()) };
            control.request_stop();
            let recorded =
                recorder.join().map_err(|_| Cause::without_fix("the recorder failed"))?;
            recorded.map_err(Cause::from_line).and(ran)
        })
    }
}

fn start(
    event: &str,
    options: &Options,
    target: &mut Target,
    file: &File,
) -> Result<Recorder, record::Error> {
    let mut options = Options { events: event::parse_lists([event])?, ..options.clone() };
    options.events.iter_mut().for_each(|it| it.attr.set(flag::EXCLUDE_CALLCHAIN_USER, true));
    let source = BpfSource::new(Mode::User, false, &options);
    let source = source.map_err(|error| record::Error::Refused(error.to_string()))?;
    Recorder::start(options, target, vec![Box::new(source)], Output::File(file.try_clone()?))
}

fn note_code(instance: &Instance, code: &CodeRanges) -> Result<(), Cause> {
    for program in instance.object.programs() {
        let functions = functions(program.fd.as_fd())?;
        if !bpf::may_open_by_id() {
            return Err(Cause::new(
                "sampling a program's lines needs CAP_SYS_ADMIN",
                "run as root",
            ));
        } else if functions.is_empty() {
            let fix = "set kernel.kptr_restrict=1 and net.core.bpf_jit_enable=1";
            return Err(Cause::new(
                "the kernel hides the program's code, or did not compile it",
                fix,
            ));
        }
        code.add(functions.into_iter());
    }
    Ok(())
}

fn functions(program: BorrowedFd<'_>) -> io::Result<Vec<Range<u64>>> {
    let count = bpf::program_info(program)?.nr_jited_ksyms;
    let (mut starts, mut lengths) = (vec![0u64; count as usize], vec![0u32; count as usize]);
    let mut info = bpf::bpf_prog_info {
        nr_jited_ksyms: count,
        jited_ksyms: starts.as_mut_ptr() as u64,
        nr_jited_func_lens: count,
        jited_func_lens: lengths.as_mut_ptr() as u64,
        ..Default::default()
    };
    // SAFETY: both pointers are to arrays of the length given.
    unsafe { bpf::fill(program, &mut info) }?;
    let functions = starts.into_iter().zip(lengths).filter(|it| it.0 != 0);
    Ok(functions.map(|(start, length)| start..start + u64::from(length)).collect())
}
