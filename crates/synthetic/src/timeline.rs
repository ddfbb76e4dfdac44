//! A timeline, as `record --timeline` and `--span` write it. Tell each thread's story in turn, with
//! [`Synthetic::at`] to go back in time.

use perfdata::Extension;
use perfdata::extension::{Pause, Span, TimelineRecord, TimelineStart, Waker};

use crate::recording::Synthetic;

impl Synthetic {
    /// It must come first. `command` is the pid of the recorded command, or 0.
    pub fn timeline(&mut self, span_names: &[&str], command: u32) -> &mut Self {
        self.add_wait_events();
        let span_names = span_names.iter().map(|&name| name.into()).collect();
        self.timeline_record(TimelineRecord::Start(TimelineStart {
            span_names,
            command,
            ..TimelineStart::default()
        }))
    }

    pub fn timeline_record(&mut self, record: TimelineRecord) -> &mut Self {
        self.extension(Extension::Timeline(record))
    }

    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    /// The running thread is on the CPU for so long, and is sampled at each interval.
    pub fn runs(&mut self, length: u64, stack: &[impl AsRef<str>]) -> &mut Self {
        let end = self.time + length;
        self.samples(end / self.interval - self.time / self.interval, stack).at(end)
    }

    /// It sleeps for so long, and then runs at once.
    pub fn sleeps(&mut self, length: u64, waker: Waker, stack: &[impl AsRef<str>]) -> &mut Self {
        let left = self.time;
        self.blocked(length, stack).pause(left, left + length, waker)
    }

    /// It has just been made by the thread `parent`.
    pub fn born_of(&mut self, parent: u32) -> &mut Self {
        self.pause(self.time, self.time, Waker::Fork(parent))
    }

    /// It resumes now from a pause that has no sample.
    pub fn pause(&mut self, left: u64, woken: u64, waker: Waker) -> &mut Self {
        let pause = Pause { tid: self.tid, left, woken, resumed: self.time, cpu: self.cpu, waker };
        self.timeline_record(TimelineRecord::Pauses([pause].into_iter().collect()))
    }

    /// It ends a span with the name at this index.
    pub fn span_since(&mut self, name: u16, start: u64) -> &mut Self {
        let span = Span { name, pid: self.pid, tid: self.tid, start, length: self.time - start };
        self.timeline_record(TimelineRecord::Spans(vec![span]))
    }
}
