//! What the recorder tells of its privileges and its losses.

use perfdata::extension::{Notice, NoticeCode, Privilege};

use super::summary::SampleStats;

const MOST_NOTICES: usize = 256;

/// The notices so far, each once.
#[derive(Default)]
pub struct Told {
    all: Vec<Notice>,
    taken: usize,
}

impl Told {
    pub fn has(&self, notice: &Notice) -> bool {
        self.all.contains(notice)
    }

    pub fn add(&mut self, notice: Notice) {
        if self.all.len() < MOST_NOTICES && !self.has(&notice) {
            self.all.push(notice);
        }
    }

    /// Those that have come since the last call.
    pub fn take_new(&mut self) -> Vec<Notice> {
        self.all[std::mem::replace(&mut self.taken, self.all.len())..].to_vec()
    }
}

/// What the next level of privilege would add.
pub fn privilege(privilege: Privilege, user_only: bool) -> Option<Notice> {
    let text = match privilege {
        Privilege::None if user_only => {
            "CAP_BPF and CAP_PERFMON would add kernel stacks, off-CPU time and the names of BPF \
             programs; root would add their source"
        }
        Privilege::None => {
            "CAP_BPF and CAP_PERFMON would add off-CPU time and the names of BPF programs; root \
             would add their source"
        }
        Privilege::BpfPerfmon => {
            "root (CAP_SYS_ADMIN) would add the source of BPF programs that are loaded already, \
             and their run-time statistics"
        }
        Privilege::Admin => return None,
    };
    Some(Notice::note(NoticeCode::Privilege, text))
}

pub fn garbled() -> Notice {
    let text = "samples are missing: this kernel garbles them when one software event is sampled \
                twice at once; name it only once, and stop any other recorder of it";
    Notice::warning(NoticeCode::SamplesGarbled, text)
}

pub fn losses(stats: SampleStats, ring_bytes: usize) -> impl Iterator<Item = Notice> {
    let SampleStats { samples, lost, throttles, .. } = stats;
    let share = 100.0 * lost as f64 / (lost + samples).max(1) as f64;
    let lost_text = format!(
        "{lost} records ({share:.1}%) were lost because a buffer was full; lower -F, or pass -m {}K",
        (ring_bytes * 4) >> 10
    );
    let throttled_text = format!(
        "the kernel paused sampling {throttles} times, so busy moments count for too little; \
         lower -F or raise -c"
    );
    let lost = (lost > 0).then(|| Notice::warning(NoticeCode::LostRecords, lost_text));
    lost.into_iter()
        .chain((throttles > 0).then(|| Notice::warning(NoticeCode::Throttled, throttled_text)))
}

/// `ring_bytes` is the size of the rings for copies, which is at least twice what `-m` says.
pub fn skipped_stacks(skipped: u64, stats: SampleStats, ring_bytes: usize) -> Option<Notice> {
    let share = 100.0 * skipped as f64 / stats.samples.max(1) as f64;
    let text = format!(
        "{skipped} stacks ({share:.1}%) are incomplete because the recorder could not keep up with \
         their copies; lower -F, or pass -m {}K",
        (ring_bytes * 2) >> 10
    );
    (skipped > 0)
        .then(|| Notice { warning: share >= 1.0, ..Notice::note(NoticeCode::StackCopyShort, text) })
}

/// The text has no figure, so that it is told once.
pub fn thinned() -> Notice {
    let text = "where stacks were too deep to copy at this rate, fewer samples were kept, and each \
                stands for several; shares and times are right";
    Notice::note(NoticeCode::RateLowered, text)
}
