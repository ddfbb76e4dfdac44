//! A thread that polls what the kernel sends no records of: attachments, tail-call tables,
//! run-time statistics and the perf events that share hooks with programs.

mod pace;
mod stats;
mod tail_calls;
mod trace_events;

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use perfdata::extension::{BpfAttachment, BpfLoader, BpfRecord};
use rustc_hash::{FxHashMap, FxHashSet};

use self::pace::Pace;
use self::stats::Stats;
use self::tail_calls::ProgArrays;
use self::trace_events::TraceEvents;
use super::attach::{self, Scan};
use crate::sys::bpf::Object;
use crate::sys::procfs;

pub enum Message {
    Loaded {
        program: u32,
        loader: u32,
    },
    /// Run-time statistics have been turned on, or off.
    Stats(bool),
    Stop,
}

pub struct Poller {
    found: Receiver<BpfRecord>,
    mailbox: Sender<Message>,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    pub fn spawn(clockid: i32, live: bool, with_stats: bool, seldom: bool) -> io::Result<Self> {
        let ((output, found), (mailbox, messages)) = (mpsc::channel(), mpsc::channel());
        let mut state = PollThread {
            clockid,
            live,
            output,
            older: Object::Program.ids().unwrap_or_default(),
            new: FxHashMap::default(),
            stats: None,
            tables: ProgArrays::default(),
            trace_events: TraceEvents::default(),
            has_event_programs: false,
            attachments: FxHashSet::default(),
        };
        state.switch_stats(with_stats);
        let builder = thread::Builder::new().name("perfbee-poll".into());
        let thread = Some(builder.spawn(move || state.run(&messages, seldom))?);
        Ok(Self { found, mailbox, thread })
    }

    pub fn mailbox(&self) -> Sender<Message> {
        self.mailbox.clone()
    }

    pub fn take(&self) -> impl Iterator<Item = BpfRecord> {
        self.found.try_iter()
    }

    /// Polls a last time, and stops.
    pub fn finish(&mut self) {
        let _ = self.mailbox.send(Message::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.finish();
    }
}

struct PollThread {
    clockid: i32,
    live: bool,
    output: Sender<BpfRecord>,
    /// The programs from before the recording, until their holders are known.
    older: Vec<u32>,
    /// The programs that came lately and have not been seen attached, with their loaders' pids.
    new: FxHashMap<u32, (u32, Instant)>,
    stats: Option<Stats>,
    tables: ProgArrays,
    trace_events: TraceEvents,
    /// Until then, no perf event can be mistaken for a program.
    has_event_programs: bool,
    attachments: FxHashSet<BpfAttachment>,
}

impl PollThread {
    /// After this long, a program is left to the poll of the whole machine.
    const NEW_FOR_SECONDS: u64 = 10;

    fn run(mut self, messages: &Receiver<Message>, seldom: bool) {
        let milliseconds = if seldom { [20, 5000, 100, 5000] } else { [20, 100, 100, 1000] };
        let [mut stats, mut tables, mut new, mut machine] = milliseconds.map(Pace::every);
        let mut events = Pace::every(100);
        'polling: loop {
            stats.run_if_due(|| self.poll_stats());
            tables.run_if_due(|| self.poll_tables());
            new.run_if_due(|| self.poll_new_programs());
            machine.run_if_due(|| self.poll_machine());
            let wants_events = self.has_event_programs && !seldom;
            if wants_events {
                events.run_if_due(|| self.poll_trace_events());
            }
            let busy = [
                (self.stats.is_some(), stats.due),
                (!self.new.is_empty(), new.due),
                (wants_events, events.due),
            ];
            let others = busy.into_iter().filter_map(|(has_work, due)| has_work.then_some(due));
            let next = others.fold(tables.due.min(machine.due), Instant::min);
            let first = messages.recv_timeout(next.saturating_duration_since(Instant::now()));
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Loaded { program, loader } => {
                        self.new.insert(program, (loader, Instant::now()));
                        [&mut stats, &mut tables, &mut new].into_iter().for_each(Pace::hurry);
                    }
                    Message::Stats(on) => self.switch_stats(on),
                    Message::Stop => break 'polling,
                }
            }
        }
        self.switch_stats(false);
        self.poll_tables();
        self.poll_new_programs();
        if machine.is_worth_a_last_run() {
            self.poll_machine();
        }
    }

    fn send(&self, records: impl IntoIterator<Item = BpfRecord>) {
        for record in records {
            let _ = self.output.send(record);
        }
    }

    fn switch_stats(&mut self, on: bool) {
        let last = self.stats.take().map(Stats::finish);
        self.send(last.map(BpfRecord::Stats));
        self.stats = on.then(|| Stats::start(self.clockid, self.live));
    }

    fn poll_stats(&mut self) {
        let due = self.stats.as_mut().and_then(Stats::poll);
        self.send(due.map(BpfRecord::Stats));
    }

    fn poll_tables(&mut self) {
        let changes = self.tables.poll(self.clockid);
        self.send(changes.into_iter().map(BpfRecord::TailCall));
    }

    fn poll_trace_events(&mut self) {
        let new = self.trace_events.poll();
        self.send(new.into_iter().map(BpfRecord::TraceEvent));
    }

    /// This looks only at the loaders, so it stays cheap on a machine with many processes.
    fn poll_new_programs(&mut self) {
        self.new.retain(|&id, (_, since)| {
            since.elapsed().as_secs() < Self::NEW_FOR_SECONDS && Object::Program.open(id).is_ok()
        });
        let (programs, mut loaders): (Vec<u32>, Vec<u32>) =
            self.new.iter().map(|(&program, &(loader, _))| (program, loader)).unzip();
        loaders.sort_unstable();
        loaders.dedup();
        if !programs.is_empty()
            && let Ok(scan) = attach::scan(&programs, &loaders, false)
        {
            self.has_event_programs |= scan.has_event_programs;
            self.add(scan.attachments);
        }
    }

    fn poll_machine(&mut self) {
        let older = std::mem::take(&mut self.older);
        let programs = Object::Program.ids().unwrap_or_default();
        self.attachments.retain(|known| programs.binary_search(&known.program).is_ok());
        if programs.is_empty() {
            return;
        }
        let pids = procfs::processes().unwrap_or_default();
        let scan = attach::scan(&programs, &pids, !older.is_empty());
        let Ok(Scan { attachments, holders, has_event_programs }) = scan else { return };
        self.has_event_programs = has_event_programs;
        let loaders = older.into_iter().filter_map(|program| {
            let pid = *holders.get(&program)?;
            Some(BpfLoader { program, pid, comm: procfs::printable_comm(pid)?, inferred: true })
        });
        self.send(loaders.map(BpfRecord::Loader));
        self.add(attachments);
    }

    fn add(&mut self, attachments: Vec<BpfAttachment>) {
        for attachment in attachments {
            self.new.remove(&attachment.program);
            if self.attachments.insert(attachment.clone()) {
                self.send([BpfRecord::Attachment(attachment)]);
            }
        }
    }
}
