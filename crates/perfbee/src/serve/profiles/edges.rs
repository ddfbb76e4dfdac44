//! Stamps the edges of windows into the stream, and follows waits only while a window wants them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::anyhow;
use capture::offcpu::{OffCpu, Settings};
use capture::source::{Options, Sink, Source, SourceError};
use capture::sys::clock::now;
use capture::target::Scope;
use perfdata::attr::{field, flag, kind, software};
use perfdata::record::misc;
use perfdata::{Attr, Event, Features, Sample};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::Detail;

/// The made-up event whose samples are edges.
pub const EDGE_EVENT: &str = "window-edge";
const EDGE_ID: u64 = 0x7fed_0000_0000_0000;
/// An edge leaves the reader one round after it is stamped, and may just have missed a round.
const ROUNDS_TO_PASS: u64 = 3;

pub type Reply = oneshot::Sender<anyhow::Result<Vec<u8>>>;

pub enum Edge {
    Open { id: u64, waits_of: Option<Scope>, opened: oneshot::Sender<anyhow::Result<()>> },
    Close { id: u64, detail: Detail, reply: Reply, _permit: Option<OwnedSemaphorePermit> },
}

/// What a sample of [`EDGE_EVENT`] stands for. They come in the same order.
pub enum Stamped {
    Open { id: u64, has_waits: bool },
    Close { id: u64, detail: Detail, reply: Reply, _permit: Option<OwnedSemaphorePermit> },
}

pub struct EdgeSender {
    edges: Sender<Edge>,
    rounds: Arc<OwnedFd>,
}

impl EdgeSender {
    /// An edge that no recorder takes is dropped, which its request notices.
    pub fn send(&self, edge: Edge) {
        let _ = self.edges.send(edge);
        let _ = rustix::io::write(&self.rounds, &ROUNDS_TO_PASS.to_ne_bytes());
    }
}

pub struct Edges {
    options: Options,
    edge: Event,
    wait_events: Vec<Event>,
    wanted: Receiver<Edge>,
    stamped: Sender<Stamped>,
    /// Counts the rounds that should begin at once.
    rounds: Arc<OwnedFd>,
    off_cpu: Option<OffCpu>,
    windows_with_waits: Vec<u64>,
}

impl Edges {
    pub fn new(options: &Options, stamped: Sender<Stamped>) -> anyhow::Result<(Self, EdgeSender)> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
        let rounds = Arc::new(eventfd(0, flags)?);
        let (edges, wanted) = mpsc::channel();
        let attr = Attr {
            kind: kind::SOFTWARE,
            config: software::DUMMY,
            sample_type: field::IDENTIFIER | field::TID | field::TIME,
            flags: flag::SAMPLE_ID_ALL,
            ..Attr::default()
        };
        let source = Self {
            options: options.clone(),
            edge: Event { name: EDGE_EVENT.into(), attr, ids: vec![EDGE_ID] },
            wait_events: OffCpu::new(&Settings::default(), options)?.events(),
            wanted,
            stamped,
            rounds: rounds.clone(),
            off_cpu: None,
            windows_with_waits: Vec::new(),
        };
        Ok((source, EdgeSender { edges, rounds }))
    }

    /// Makes every wait that is reported from here on begin here or later.
    fn begin_waits(&mut self, scope: &Scope, sink: &mut Sink) -> Result<(), SourceError> {
        if let Some(off_cpu) = &mut self.off_cpu {
            return Ok(off_cpu.cut(sink)?);
        }
        let mut off_cpu = OffCpu::new(&Settings::default(), &self.options)?;
        off_cpu.start(scope, sink)?;
        self.off_cpu = Some(off_cpu);
        Ok(())
    }

    fn stamp(&self, edge: Stamped, sink: &mut Sink) {
        let sample = Sample { id: EDGE_ID, time: now(self.options.clockid), ..Sample::default() };
        sink.records.sample(&self.edge.attr, misc::USER, &sample);
        let _ = self.stamped.send(edge);
    }

    fn take(&mut self, edge: Edge, sink: &mut Sink) -> Result<(), SourceError> {
        match edge {
            Edge::Open { id, waits_of, opened } => {
                let outcome = waits_of.as_ref().map_or(Ok(()), |it| self.begin_waits(it, sink));
                if outcome.is_ok() {
                    self.windows_with_waits.extend(waits_of.is_some().then_some(id));
                    self.stamp(Stamped::Open { id, has_waits: waits_of.is_some() }, sink);
                }
                let _ = opened.send(outcome.map_err(|error| anyhow!(error)));
            }
            Edge::Close { id, detail, reply, _permit } => {
                let had_waits = self.windows_with_waits.extract_if(.., |it| *it == id).count() > 0;
                if let Some(off_cpu) = self.off_cpu.as_mut().filter(|_| had_waits) {
                    off_cpu.cut(sink)?;
                }
                self.stamp(Stamped::Close { id, detail, reply, _permit }, sink);
                if self.windows_with_waits.is_empty() {
                    self.finish(sink, &mut Features::default())?;
                }
            }
        }
        Ok(())
    }
}

impl Source for Edges {
    fn events(&self) -> Vec<Event> {
        self.wait_events.iter().chain([&self.edge]).cloned().collect()
    }

    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.off_cpu.iter().flat_map(Source::wake_fds).chain([self.rounds.as_fd()]).collect()
    }

    fn start(&mut self, _: &Scope, _: &mut Sink) -> Result<(), SourceError> {
        Ok(())
    }

    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError> {
        let _ = rustix::io::read(&self.rounds, &mut [0; 8]);
        while let Ok(edge) = self.wanted.try_recv() {
            self.take(edge, sink)?;
        }
        self.off_cpu.as_mut().map_or(Ok(()), |off_cpu| off_cpu.drain(sink))
    }

    fn finish(&mut self, sink: &mut Sink, features: &mut Features) -> Result<(), SourceError> {
        self.off_cpu.take().map_or(Ok(()), |mut off_cpu| off_cpu.finish(sink, features))
    }
}
