//! Counts how often each BPF instruction runs, by adding counters to programs as they are loaded.

mod flow;

mod callers;
mod hits;
mod rewrite;

mod counters;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use perfdata::Extension;
use perfdata::bpf_code::Submitted;
use perfdata::exact::{Exact, ExactRecording};
use perfdata::extension::{BpfCounts, Notice, NoticeCode};
use rustc_hash::FxHashSet;

use self::counters::Counters;
use self::flow::Flow;
use crate::loads::{Load, Request};
use crate::sys::bpf::{self, Object};

/// The helper with which a light skeleton loads its programs from within the kernel.
const SYS_BPF: i32 = 166;
/// How long the kernel may take to let go of the programs of a process that has ended.
const UNLOADING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Counting {
    programs: Vec<Program>,
    /// An object's programs share one.
    btfs: FxHashSet<Rc<[u8]>>,
    /// The names of programs, by why they are not counted.
    uncounted: BTreeMap<String, BTreeSet<String>>,
    /// Those that the kernel refused as they were.
    rejected: BTreeSet<String>,
    has_dispatcher: bool,
}

struct Program {
    /// Without its BTF.
    submitted: Submitted,
    btf: Rc<[u8]>,
    counters: Counters,
    /// In the kernel.
    id: u32,
    name: String,
    pid: u32,
    comm: String,
}

/// What a recording of counts holds.
pub struct Counts {
    pub recording: ExactRecording,
    pub programs: usize,
    pub instructions: u64,
    /// They are in the recording too.
    pub notices: Vec<Notice>,
}

impl Counting {
    /// Answers with the counted program, or else lets the load go on as it was made.
    pub fn answer(&mut self, request: Request<'_>) {
        let load = match request.read() {
            Ok(load) if load.is_probe() => return,
            Ok(load) => load,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => {
                let name = format!("a program of {}", request.comm);
                return self.leave(name, format!("cannot read its load: {error}"));
            }
        };
        // libxdp, in any later process, refuses a dispatcher with a second map.
        if load.program.name == "xdp_dispatcher" {
            self.has_dispatcher = true;
            return;
        }
        // Counters must not get a program past the verifier that it would have stopped.
        let name = load.program.whole_name();
        let Ok(log) = load.rehearse() else {
            self.rejected.insert(name);
            return;
        };
        self.rejected.remove(&name);
        if load.program.instructions.iter().any(|it| it.helper() == Some(SYS_BPF)) {
            let why = "a light skeleton loads them inside the kernel";
            self.leave(format!("the programs that {name} loads"), why.into());
        }
        match Counters::load(&load) {
            Err(why) => self.leave(name, why),
            Ok((counters, loaded)) => {
                let id = bpf::program_info(loaded.as_fd()).map_or(0, |info| info.id);
                match request.give_log(&log) {
                    Ok(()) => {}
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return,
                    Err(error) => {
                        return self.leave(name, format!("cannot pass on its log: {error}"));
                    }
                }
                let (pid, comm) = (request.pid, request.comm.clone());
                if request.answer_with(loaded.as_fd()) {
                    let Load { program: mut submitted, .. } = load;
                    let btf = self.share(std::mem::take(&mut submitted.btf));
                    self.programs.push(Program { submitted, btf, counters, id, name, pid, comm });
                }
            }
        }
    }

    fn leave(&mut self, name: String, why: String) {
        self.uncounted.entry(why).or_default().insert(name);
    }

    fn share(&mut self, btf: Vec<u8>) -> Rc<[u8]> {
        let shared = self.btfs.get(&btf[..]).cloned().unwrap_or_else(|| btf.into());
        self.btfs.insert(shared.clone());
        shared
    }

    /// The counts so far.
    pub fn counts(&self) -> Counts {
        let all: Vec<_> = self.programs.iter().map(|it| it.counters.read()).collect();
        let executed = all.iter().flat_map(|it| &it.executed);
        let mut counts = Counts {
            recording: ExactRecording::new(Exact::Executed),
            programs: all.len(),
            instructions: executed.fold(0, |sum, it| it.saturating_add(sum)),
            notices: Vec::new(),
        };
        for (program, of_program) in self.programs.iter().zip(all) {
            program.add_to(&mut counts.recording, of_program);
        }
        for (why, names) in &self.uncounted {
            let text = format!("cannot count {}: {why}", list(names));
            counts.add(Notice::warning(NoticeCode::BpfNotCounted, text));
        }
        if !self.rejected.is_empty() {
            let text = format!(
                "cannot count {}: the kernel refuses it without counters too; `perfbee verify` shows why",
                list(&self.rejected)
            );
            counts.add(Notice::note(NoticeCode::BpfNotCounted, text));
        }
        if self.has_dispatcher {
            let text = "libxdp's xdp_dispatcher is not counted, since libxdp could not unload it \
                        then; the programs that it calls are";
            counts.add(Notice::note(NoticeCode::BpfNotCounted, text));
        }
        counts
    }

    /// Names the counted programs that outlive their loaders.
    pub fn left_loaded(&self) -> Option<Notice> {
        let deadline = Instant::now() + UNLOADING;
        let mut left: Vec<&Program> = self.programs.iter().collect();
        loop {
            // Opening a program would keep it loaded.
            let ids = Object::Program.ids().unwrap_or_default();
            left.retain(|it| ids.binary_search(&it.id).is_ok());
            if left.is_empty() || Instant::now() > deadline {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let names = left.iter().map(|it| format!("{} (id {})", it.name, it.id)).collect();
        let text = format!(
            "still loaded with counters, and so slower until loaded anew: {}; runs after the \
             command's end are not in the recording",
            list(&names)
        );
        (!left.is_empty()).then(|| Notice::warning(NoticeCode::BpfStillCounted, text))
    }
}

impl Counts {
    pub fn add(&mut self, notice: Notice) {
        self.recording.extension(Extension::Notice(notice.clone()));
        self.notices.push(notice);
    }
}

impl Program {
    fn add_to(&self, recording: &mut ExactRecording, mut counts: BpfCounts) {
        let Ok(flow) = Flow::new(&self.submitted, &self.counters.around) else { return };
        let lines = hits::end_lines_at_joins(&flow, &self.submitted.lines);
        let submitted = Submitted { btf: self.btf.to_vec(), lines, ..self.submitted.clone() };
        counts.hits = hits::of_lines(&flow, &submitted, &counts);
        let id = recording.add_program(&submitted, self.pid, &self.comm);
        let chains = callers::of_functions(&flow, &counts.executed);
        for (function, calls) in flow.functions.iter().zip(chains) {
            let mut stack: Vec<_> = [0].iter().chain(&calls).map(|&at| (id, at as u32)).collect();
            for at in function.clone() {
                stack[0].1 = at as u32;
                recording.add(&stack, counts.executed[at]);
            }
        }
        if let Some(program) = recording.programs_mut().last_mut() {
            program.counts = Some(counts);
        }
    }
}

fn list(names: &BTreeSet<String>) -> String {
    const MOST: usize = 20;
    let shown = names.iter().take(MOST).map(String::as_str).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MOST) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
