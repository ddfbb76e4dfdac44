//! One recorder, and the thread that replays it.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use capture::record::Control;
use capture::source::Source;
use capture::target::{Scope, Target};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::edges::{Edge, EdgeSender, Edges};
use super::{CaptureCounts, Detail, Settings, windows};
use crate::record::live;

/// Dropping it stops the recorder.
pub struct Capture {
    edges: EdgeSender,
    control: Control,
    /// Why it has ended, once it has.
    end: watch::Receiver<Option<String>>,
    started: Instant,
    windows: Cell<u64>,
}

impl Capture {
    pub fn start(
        settings: &Settings,
        target: Target,
        counts: Arc<CaptureCounts>,
    ) -> anyhow::Result<Self> {
        let options = settings.recording.clone();
        let (stamped_sender, stamped) = mpsc::channel();
        let (source, edges) = Edges::new(&options, stamped_sender)?;
        let programs = settings.bpf.source(false, &options)?.polling_seldom();
        let sources: Vec<Box<dyn Source>> = vec![Box::new(programs), Box::new(source)];
        let (live, pipe) = live::start(options, target, sources)?;

        let (control, reading) = (live.control(), settings.reading.clone());
        let (ended, end) = watch::channel(None);
        std::thread::Builder::new().name("perfbee-replay".into()).spawn(move || {
            counts.started.fetch_add(1, Ordering::Relaxed);
            counts.running.fetch_add(1, Ordering::Relaxed);
            let replayed = windows::replay(pipe, &reading, &stamped, &counts);
            // The recorder's error explains a stream that ended early, unless the reader caused it.
            let why = match (live.finish(), replayed) {
                (_, Err(error)) if error.is::<analysis::Error>() => format!("{error:#}"),
                (Err(error), _) | (_, Err(error)) => format!("{error:#}"),
                _ => "the target has ended".into(),
            };
            capture::sys::memory::trim();
            counts.running.fetch_sub(1, Ordering::Relaxed);
            ended.send_replace(Some(why));
        })?;
        Ok(Self { edges, control, end, started: Instant::now(), windows: Cell::new(0) })
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_running(&self) -> bool {
        self.end.has_changed().is_ok()
    }

    /// The pprof of the next `length`, with the waits of `waits_of` if there is one. `permit` is
    /// held until the window's memory is free.
    pub async fn window(
        &self,
        waits_of: Option<Scope>,
        length: Duration,
        detail: Detail,
        permit: Option<OwnedSemaphorePermit>,
    ) -> anyhow::Result<Vec<u8>> {
        let id = self.windows.replace(self.windows.get() + 1);
        let answer = async {
            let (opened, is_open) = oneshot::channel();
            self.edges.send(Edge::Open { id, waits_of, opened });
            let (reply, answer) = oneshot::channel();
            let closing =
                CloseOnDrop(&self.edges, Some(Edge::Close { id, detail, reply, _permit: permit }));
            if let Err(error) = is_open.await.ok()? {
                return Some(Err(error));
            }
            tokio::time::sleep(length).await;
            drop(closing);
            answer.await.ok()
        };
        tokio::select! {
            biased;
            Some(answer) = answer => answer,
            why = self.ended() => Err(anyhow!(why)),
        }
    }

    async fn ended(&self) -> String {
        let why = self.end.clone().wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        why.unwrap_or_else(|| "the capture's thread failed".into())
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.control.request_stop();
    }
}

/// Closes a window at its end, or as soon as its client leaves.
struct CloseOnDrop<'a>(&'a EdgeSender, Option<Edge>);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|edge| self.0.send(edge));
    }
}
