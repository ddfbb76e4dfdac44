//! The programs of one run, and the recording of them.

use std::fmt;
use std::path::PathBuf;

use analysis::verifier::{Findings, Place};
use analysis::{Notice, NoticeCode, NoticeSubject};
use capture::verifier_log::SIZES;
use perfdata::Extension;
use perfdata::exact::{Exact, ExactRecording};
use symbols::bpf::BpfImages;

use super::budget::Budget;
use super::measure::{LogRead, Measured};

pub enum Origin {
    Object(PathBuf),
    Loader { pid: u32, comm: String },
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(path) => path.display().fmt(out),
            Self::Loader { pid, comm } => write!(out, "{comm}[{pid}]"),
        }
    }
}

pub struct Verified {
    /// In the recording.
    pub id: u32,
    pub name: String,
    pub origin: Origin,
    pub measured: Measured,
    /// In instructions.
    pub budget: Option<u64>,
}

impl Verified {
    pub fn is_over_budget(&self) -> bool {
        self.budget.is_some_and(|budget| self.measured.summary.walked > budget)
    }

    pub fn percent_of_limit(&self) -> f64 {
        percent(self.measured.summary.walked, self.measured.summary.limit)
    }

    pub fn stack_depth(&self) -> Option<u32> {
        let Measured { summary, program, walk, log, .. } = &self.measured;
        let is_cut = log.is_some_and(|log| log.is_cut);
        summary.stack_depth(program, if is_cut { &[] } else { walk.walked() })
    }

    /// By how much its lines fall short of the kernel's count.
    fn shortfall(&self) -> Option<Notice> {
        let (name, Measured { summary, walk, log, .. }) = (&self.name, &self.measured);
        let (found, counted) = (walk.total(), summary.walked);
        let LogRead { bytes, is_cut } = log.filter(|_| found != counted)?;
        let (missing, share) = (found.abs_diff(counted), percent(found.abs_diff(counted), counted));
        let notice = if is_cut {
            let way_out = if bytes < SIZES.end() / 2 { "; raise --log-size" } else { "" };
            let text = format!(
                "the verifier's log of {name} was cut at {bytes} bytes, so the last {missing} of \
                 its {counted} instructions ({share:.1}%) have no line{way_out}"
            );
            Notice::warning(NoticeCode::VerifierLogCut, text)
        } else {
            let how = if found < counted { "are in no line" } else { "are too many" };
            let text = format!(
                "the kernel counted {counted} instructions for {name} and its log shows {found}, \
                 so {missing} ({share:.1}%) {how}"
            );
            Notice::warning(NoticeCode::VerifierSumDiffers, text)
        };
        Some(notice.about(NoticeSubject::Programs(vec![name.clone()])))
    }
}

/// A program that the verifier has not seen.
pub struct Unverified {
    pub name: String,
    pub origin: Origin,
    pub reason: String,
}

pub struct Results {
    pub verified: Vec<Verified>,
    pub unverified: Vec<Unverified>,
    /// Loads with which a library tested the kernel.
    pub probes: u64,
    pub notices: Vec<Notice>,
    pub recording: ExactRecording,
    budget: Option<Budget>,
    images: BpfImages,
}

impl Results {
    pub fn new(budget: Option<Budget>) -> Self {
        Self {
            verified: Vec::new(),
            unverified: Vec::new(),
            probes: 0,
            notices: Vec::new(),
            recording: ExactRecording::new(Exact::Walked),
            budget,
            images: BpfImages::default(),
        }
    }

    pub fn add(&mut self, name: &str, origin: Origin, measured: Result<Measured, String>) {
        let mut measured = match measured {
            Ok(measured) => measured,
            Err(reason) => {
                let name = if name.is_empty() { analysis::UNKNOWN } else { name }.into();
                return self.unverified.push(Unverified { name, origin, reason });
            }
        };
        let (pid, comm) = match &origin {
            Origin::Object(_) => (std::process::id(), "verify"),
            Origin::Loader { pid, comm } => (*pid, comm.as_str()),
        };
        let id = self.recording.add_program(&measured.program, pid, comm);
        // The recording has it, once for all the programs that share it.
        measured.program.btf = Vec::new();
        let budget = self.budget.map(|budget| budget.instructions(&measured.summary));
        self.verified.push(Verified { id, name: String::new(), origin, measured, budget });
    }

    /// Names the programs and fills the recording. `objects` tell what is inlined.
    pub fn complete(&mut self, objects: &[PathBuf]) {
        self.images = BpfImages::complete(&mut self.recording, objects);
        for it in &mut self.verified {
            let tag = self.images.program(it.id).map_or(0, |it| u64::from_be_bytes(it.tag));
            let name = self.images.name(it.id).map(|name| name.to_string());
            it.name = name.unwrap_or_else(|| format!("bpf_prog_{tag:016x}"));
            self.notices.extend(it.shortfall());
            let mut frames = Vec::new();
            for (stack, count) in it.measured.walk.stacks() {
                frames.clear();
                frames.extend(stack.map(|at| (it.id, at)));
                self.recording.add(&frames, count);
            }
            if it.measured.rejection.is_some() {
                let text = format!("{} was rejected, so its walk stops short", it.name);
                let notice = Notice::warning(NoticeCode::VerifierRejected, text);
                let subject = NoticeSubject::Programs(vec![it.name.clone()]);
                self.recording.extension(Extension::Notice(notice.about(subject)));
            }
        }
        for Unverified { name, origin, reason } in &self.unverified {
            let text = format!("{name} of {origin} is not verified: {reason}");
            self.notices.push(Notice::warning(NoticeCode::NotVerified, text));
        }
        self.notices.iter().for_each(|it| self.recording.extension(Extension::Notice(it.clone())));
    }

    pub fn findings<'a>(&'a self, it: &'a Verified) -> Findings<'a> {
        let Measured { program, walk, .. } = &it.measured;
        Findings { images: &self.images, id: it.id, program, walk }
    }

    /// The lines of all programs, the costliest first. At most `most` of them.
    pub fn lines(&self, most: usize) -> Vec<(&Verified, Place, u64)> {
        let lines = self.verified.iter().flat_map(|it| {
            let lines = self.findings(it).lines(most).into_iter();
            lines.map(move |(place, walked)| (it, place, walked))
        });
        let mut lines: Vec<_> = lines.collect();
        lines.sort_by_key(|&(.., walked)| std::cmp::Reverse(walked));
        lines.truncate(most);
        lines
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
