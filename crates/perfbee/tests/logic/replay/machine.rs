//! A machine that does things at random, and knows what each of its samples must be called. It has
//! few ids and addresses, so that all of them are soon reused.

use std::collections::BTreeMap;

use fastrand::Rng;
use synthetic::{Binary, Program, SECOND, Synthetic, XDP};

use crate::common::Scratch;

const IDS: std::ops::Range<u32> = 1..12;
/// Code is laid out in slots, of one function each.
const SLOT_LEN: u64 = 16;
const SLOTS: u64 = 24;
const USER: u64 = 0x40_0000;
const BPF: u64 = 0xffff_ffff_c000_0000;
const NOWHERE: &str = "[unknown]";

/// The function in each slot that has one.
type Space = BTreeMap<u64, String>;

#[derive(Debug, PartialEq)]
pub struct Named {
    pub time: u64,
    pub task: (u64, u64),
    pub comm: String,
    /// Each function, and the id of its BPF program.
    pub stack: Vec<(String, Option<u64>)>,
}

pub struct Machine {
    pub file: Synthetic,
    pub expected: Vec<Named>,
    pub rng: Rng,
    binaries: Vec<(Binary, Vec<String>)>,
    /// By tid: its pid and its name.
    threads: BTreeMap<u32, (u32, String)>,
    processes: BTreeMap<u32, Space>,
    /// By the slot of each of their functions.
    programs: BTreeMap<u64, (Program, String)>,
    serial: u32,
}

impl Machine {
    /// Its binaries are in `scratch`.
    pub fn new(scratch: &Scratch, seed: u64) -> Self {
        let binary = |len: u32| {
            let functions: Vec<_> = (0..len).map(|n| format!("function_{n}_of_{len}")).collect();
            let lines = functions.iter().zip(1..).map(|(name, line)| match line % 3 {
                0 => format!("inlined:50 in {name}:{line}"),
                _ => format!("{name}:{line}"),
            });
            let path = scratch.path(&format!("binary_{len}"));
            (Binary::write(path, &lines.collect::<Vec<_>>()), functions)
        };
        let mut file = Synthetic::new();
        file.thread(1, 1, "init").time = 1;
        Self {
            file,
            expected: Vec::new(),
            rng: Rng::with_seed(seed),
            binaries: [1, 2, 5, 9, 14].map(binary).into(),
            threads: [(1, (1, "init".into()))].into(),
            processes: [(1, Space::new())].into(),
            programs: BTreeMap::new(),
            serial: 0,
        }
    }

    /// A thread does one thing, later than all before. It is a sample but for one time in `odds`.
    pub fn step(&mut self, odds: u32) {
        let (&tid, &(pid, _)) = self.rng.choice(&self.threads).unwrap();
        self.file.switch_to(pid, tid).time += 1;
        self.serial += 1;
        if self.rng.u32(..odds) > 0 {
            return self.sample();
        }
        match self.rng.u32(..20) {
            0..5 => self.map(),
            5..9 => self.start_task(),
            9..12 => self.exit(),
            12 => self.exec(),
            13 => self.rename(),
            14..17 => self.load(),
            17..19 => self.unload(),
            _ => self.file.time += self.rng.u64(..20 * SECOND),
        }
    }

    fn sample(&mut self) {
        let (kernel, user) = (self.rng.u32(..3), self.rng.u32(1..10));
        let mut frames: Vec<_> = (0..kernel).map(|_| self.bpf_frame()).collect();
        frames.extend((0..user).map(|_| self.user_frame()));
        self.write_sample(frames);
    }

    fn bpf_frame(&mut self) -> (u64, (String, Option<u64>)) {
        let slot = self.rng.u64(..SLOTS);
        let known = self.programs.get(&slot).map(|(it, name)| (name.clone(), Some(it.id.into())));
        (middle(BPF, slot), known.unwrap_or((NOWHERE.into(), None)))
    }

    fn user_frame(&mut self) -> (u64, (String, Option<u64>)) {
        let slot = self.rng.u64(..SLOTS);
        let name = self.processes[&self.file.pid].get(&slot).map_or(NOWHERE, String::as_str);
        (middle(USER, slot), (name.into(), None))
    }

    fn write_sample(&mut self, frames: Vec<(u64, (String, Option<u64>))>) {
        let (addresses, stack): (Vec<_>, _) = frames.into_iter().unzip();
        let &mut Synthetic { pid, tid, time, .. } = self.file.sample_at(&addresses);
        let comm = self.threads[&tid].1.clone();
        self.expected.push(Named { time, task: (pid.into(), tid.into()), comm, stack });
    }

    /// Over whatever is there, so that older mappings are cut, split or gone.
    fn map(&mut self) {
        let (binary, functions) = self.rng.choice(&self.binaries).unwrap();
        let slot = self.rng.u64(..SLOTS);
        self.file.map_at(binary, USER + SLOT_LEN * slot);
        self.processes.get_mut(&self.file.pid).unwrap().extend((slot..).zip(functions.clone()));
    }

    fn start_task(&mut self) {
        let (id, (pid, comm)) = (self.rng.u32(IDS), self.threads[&self.file.tid].clone());
        if self.threads.contains_key(&id) || self.processes.contains_key(&id) {
            return;
        }
        if self.rng.bool() {
            self.file.spawn(id);
        } else {
            self.file.fork(id);
            self.processes.insert(id, self.processes[&pid].clone());
        }
        self.threads.insert(id, (self.file.pid, comm));
    }

    /// A process outlives its main thread while it has others.
    fn exit(&mut self) {
        let (pid, tid) = (self.file.pid, self.file.tid);
        if self.threads.len() == 1 {
            return;
        }
        self.file.exit();
        // The kernel has more to do after it has announced the exit.
        self.sample();
        self.threads.remove(&tid);
        if !self.threads.values().any(|thread| thread.0 == pid) {
            self.processes.remove(&pid);
        }
    }

    /// The other threads end, and this one takes the id of the main thread.
    fn exec(&mut self) {
        let (pid, caller, comm) = (self.file.pid, self.file.tid, format!("exec_{}", self.serial));
        for (tid, _) in self.threads.extract_if(.., |_, thread| thread.0 == pid) {
            if tid != caller {
                self.file.switch_to(pid, tid).exit();
            }
        }
        self.file.switch_to(pid, pid).exec(&comm);
        self.threads.insert(pid, (pid, comm));
        // Until the call returns, its callers are in the program that is gone.
        let in_call = vec![self.bpf_frame(), self.user_frame()];
        self.write_sample(in_call);
        self.processes.insert(pid, Space::new());
        self.map();
        let returned = vec![self.user_frame()];
        self.write_sample(returned);
    }

    fn rename(&mut self) {
        let (pid, tid, comm) = (self.file.pid, self.file.tid, format!("named_{}", self.serial));
        self.file.thread(pid, tid, &comm);
        self.threads.insert(tid, (pid, comm));
    }

    /// Some have the name and the tag of an earlier one, as when an agent restarts.
    fn load(&mut self) {
        let (first, len) = (self.rng.u64(..SLOTS), self.rng.u64(1..5));
        if self.programs.range(first..first + len).next().is_some() {
            return;
        }
        let functions: Vec<_> = (0..len).map(|n| format!("part_{n}_of_{len}")).collect();
        let mut program = Program::new(self.serial, XDP, &functions[0]).with_code(&functions);
        program.address = BPF + SLOT_LEN * first;
        self.file.load(&program);
        let symbols = program.symbols().map(|(name, _)| (program.clone(), name));
        self.programs.extend((first..).zip(symbols));
    }

    fn unload(&mut self) {
        let Some((program, _)) = self.rng.choice(self.programs.values()).cloned() else { return };
        self.file.unload(&program);
        self.programs.retain(|_, (it, _)| it.id != program.id);
    }
}

fn middle(start: u64, slot: u64) -> u64 {
    start + SLOT_LEN * slot + SLOT_LEN / 2
}
