//! Replays a capture, and adds each sample to the windows that are open at its time.

use std::io::PipeReader;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use analysis::Selection;
use analysis::function::FramePolicy;
use analysis::waits::{self, View};
use analysis::{Event, Profile, Recording, Replay, Sample, Selected};
use perfdata::Reader;

use super::edges::{EDGE_EVENT, Stamped};
use super::{CaptureCounts, Detail, Reading};

const FORGET_EVERY: Duration = Duration::from_secs(5);

struct Window {
    id: u64,
    view: View,
    start: u64,
    profile: Profile,
}

/// Returns when the recorder has ended.
pub fn replay(
    pipe: PipeReader,
    reading: &Reading,
    edges: &Receiver<Stamped>,
    counts: &CaptureCounts,
) -> anyhow::Result<()> {
    let mut replay = Replay::new(Reader::pipe(pipe)?, &reading.symbols)?;
    let mut windows = Vec::new();
    let (mut lost, mut forgot) = (0, Instant::now());
    while replay.step(|recording, sample| {
        if recording.events()[sample.event].name != EDGE_EVENT {
            counts.samples.fetch_add(1, Ordering::Relaxed);
            add(&mut windows, recording, sample);
        } else if let Ok(edge) = edges.try_recv() {
            pass(edge, sample.time, &mut windows, recording, reading.policy, counts);
        }
    }) {
        let lost_before = std::mem::replace(&mut lost, replay.recording().about.lost());
        counts.lost.fetch_add(lost - lost_before, Ordering::Relaxed);
        if windows.is_empty() && forgot.elapsed() >= FORGET_EVERY {
            replay.forget_history();
            forgot = Instant::now();
        }
    }
    Ok(())
}

fn add(windows: &mut [Window], recording: &Recording, sample: &Sample<'_>) {
    let is_idle_task = recording.thread(sample.thread).tid == 0;
    for window in windows {
        // Interrupts do real work on the idle task, XDP's among it, but that is no thread's time.
        let is_work = !is_idle_task
            || (window.view == View::Cpu
                && !analysis::is_idling(recording, sample.thread, sample.leaf));
        if is_work && window.takes(&recording.events()[sample.event]) {
            window.profile.add(recording, sample);
        }
    }
}

fn pass(
    edge: Stamped,
    time: u64,
    windows: &mut Vec<Window>,
    recording: &Recording,
    policy: FramePolicy,
    counts: &CaptureCounts,
) {
    match edge {
        Stamped::Open { id, has_waits } => {
            let view = if has_waits { View::Wall } else { View::Cpu };
            windows.push(Window { id, view, start: time, profile: Profile::default() });
        }
        Stamped::Close { id, detail, reply, _permit } => {
            let window = windows.extract_if(.., |window| window.id == id).next();
            if let Some(window) = window.filter(|_| !reply.is_closed()) {
                window.profile.filter.report_gaps(recording);
                let pprof = window.into_pprof(recording, time, policy, detail);
                counts.warnings.count("profiles", &analysis::notices(recording));
                drop(_permit);
                let _ = reply.send(pprof);
            }
        }
    }
}

impl Window {
    fn takes(&self, event: &Event) -> bool {
        event.attr.is_clock() || (self.view == View::Wall && waits::Kind::is_wait(event))
    }

    fn into_pprof(
        self,
        recording: &Recording,
        end: u64,
        policy: FramePolicy,
        detail: Detail,
    ) -> anyhow::Result<Vec<u8>> {
        let all = recording.events();
        let events: Vec<_> = (0..all.len()).filter(|&event| self.takes(&all[event])).collect();
        let selection = Selection::of_view(self.view, events, &self.profile);
        let mut pprof = Vec::new();
        let span = Some((self.start, end));
        let write = match detail {
            Detail::Compact => export::pprof::write_compact,
            Detail::Full => export::pprof::write,
        };
        write(
            &Selected { recording, profile: &self.profile, selection: &selection, policy },
            span,
            &mut pprof,
        )?;
        Ok(pprof)
    }
}
