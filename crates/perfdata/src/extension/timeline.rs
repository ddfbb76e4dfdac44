//! What `--timeline` and `--span` record: each time that a thread was off the CPU, and the requests.
//!
//! Times are on the clock of the samples. Between two of its pauses a thread runs. The stack of a
//! pause is that of the wait sample which its thread has next, at or just after `resumed`.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum TimelineRecord {
    /// The recording has a timeline. It comes before the others.
    Start(TimelineStart),
    /// In any order, as are the lists.
    Pauses(Pauses),
    Spans(Vec<Span>),
    /// Spans that `record --min-span` counted, and did not keep.
    Counted(Vec<CountedSpans>),
    /// Pauses or spans that ended in this stretch are missing.
    Lost {
        start: u64,
        end: u64,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimelineStart {
    /// One for each `--span`, such as `PortalRun`.
    pub span_names: Vec<String>,
    /// The indexes of those that are Go functions, whose thread runs other goroutines meanwhile.
    pub go_functions: Vec<u16>,
    /// From `record --min-span`, or 0. With it, only what bears on a kept span is there.
    pub min_span: u64,
    /// The pid of the recorded command, or 0.
    pub command: u32,
}

/// One stay off the CPU: blocked from `left` to `woken`, and then runnable until `resumed`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pause {
    pub tid: u32,
    pub left: u64,
    /// When the waker was at work on it, so a thread that is the waker ran at this time.
    pub woken: u64,
    pub resumed: u64,
    /// Where it resumed.
    pub cpu: u32,
    pub waker: Waker,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Waker {
    /// It did not sleep: `woken` is `left`.
    Preempted,
    /// A followed thread, by its own hand or by a packet over loopback.
    Thread(u32),
    /// A followed thread that was exiting, and that no signal had killed.
    Exit(u32),
    /// This followed thread made it at `left`, which is `woken` too. It begins a thread's life.
    Fork(u32),
    /// A thread that is not followed. Its id is 0 if it has none in the recorder's pid namespace.
    Outsider(u32),
    Timer,
    Disk,
    Network,
    /// Any other interrupt.
    Interrupt,
    /// It was asleep when the recording ended, at `woken` and `resumed`.
    StillWaiting,
    Unknown,
}

/// One request, on the thread that served it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "SpanFields", into = "SpanFields")]
pub struct Span {
    /// An index into [`TimelineStart::span_names`].
    pub name: u16,
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub length: u64,
}

/// A busy server has millions, so they go without the names of their fields.
type SpanFields = (u16, u32, u32, u64, u64);

impl From<SpanFields> for Span {
    fn from((name, pid, tid, start, length): SpanFields) -> Self {
        Self { name, pid, tid, start, length }
    }
}

impl From<Span> for SpanFields {
    fn from(span: Span) -> Self {
        (span.name, span.pid, span.tid, span.start, span.length)
    }
}

impl Span {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.length)
    }
}

/// So many more spans had a length within 1% of this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CountedSpans {
    pub name: u16,
    pub length: u64,
    pub count: u64,
}

/// Each is a row of numbers, most of them small differences, which MessagePack keeps short.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pauses {
    rows: Vec<PauseRow>,
    #[serde(skip)]
    last_resumed: u64,
}

/// The thread, the time since the row before resumed, the time runnable, the time blocked, the
/// CPU, and the kind and the id of the waker.
type PauseRow = (u32, i64, u64, u64, u32, u8, u32);

impl Pauses {
    pub fn push(&mut self, pause: Pause) {
        let Pause { tid, left, woken, resumed, cpu, waker } = pause;
        let (kind, id) = waker.encode();
        let step = resumed.wrapping_sub(self.last_resumed) as i64;
        let woken = woken.min(resumed);
        self.rows.push((tid, step, resumed - woken, woken.saturating_sub(left), cpu, kind, id));
        self.last_resumed = resumed;
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Pause> {
        self.rows.iter().scan(0u64, |resumed, &(tid, step, runnable, blocked, cpu, kind, id)| {
            *resumed = resumed.wrapping_add_signed(step);
            let woken = resumed.saturating_sub(runnable);
            let (left, waker) = (woken.saturating_sub(blocked), Waker::decode(kind, id));
            Some(Pause { tid, left, woken, resumed: *resumed, cpu, waker })
        })
    }
}

impl FromIterator<Pause> for Pauses {
    fn from_iter<I: IntoIterator<Item = Pause>>(pauses: I) -> Self {
        let mut all = Self::default();
        pauses.into_iter().for_each(|pause| all.push(pause));
        all
    }
}

impl Waker {
    /// The followed thread that it is.
    pub fn thread(self) -> Option<u32> {
        match self {
            Self::Thread(tid) | Self::Exit(tid) | Self::Fork(tid) => Some(tid),
            _ => None,
        }
    }

    fn encode(self) -> (u8, u32) {
        match self {
            Self::Unknown => (0, 0),
            Self::Preempted => (1, 0),
            Self::Thread(tid) => (2, tid),
            Self::Exit(tid) => (3, tid),
            Self::Fork(tid) => (4, tid),
            Self::Outsider(tid) => (5, tid),
            Self::Timer => (6, 0),
            Self::Disk => (7, 0),
            Self::Network => (8, 0),
            Self::Interrupt => (9, 0),
            Self::StillWaiting => (10, 0),
        }
    }

    /// The numbers are those of the format, and of the recorder's BPF programs.
    pub fn decode(kind: u8, tid: u32) -> Self {
        match kind {
            1 => Self::Preempted,
            2 => Self::Thread(tid),
            3 => Self::Exit(tid),
            4 => Self::Fork(tid),
            5 => Self::Outsider(tid),
            6 => Self::Timer,
            7 => Self::Disk,
            8 => Self::Network,
            9 => Self::Interrupt,
            10 => Self::StillWaiting,
            _ => Self::Unknown,
        }
    }
}
