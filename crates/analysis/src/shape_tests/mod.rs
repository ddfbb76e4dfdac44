//! The shapes of synthetic recordings, held against what went into those.

mod breakdown;
mod listing;
mod timeline;
mod tree;

use synthetic::{Binary, Program, Synthetic, XDP};
use tempfile::TempDir;

use crate::function::FramePolicy;
use crate::timeline::Timeline;
use crate::waits::View;
use crate::{Options, Profile, Replay, Selected, Selection};

const POLICIES: [FramePolicy; 3] =
    [FramePolicy::Real, FramePolicy::InlineBpf, FramePolicy::InlineAll];
const SEEDS: u64 = 20;
const NATIVE: [&str; 5] = ["main:5", "work:11", "hash:2 in work:12", "hash:2 in main:6", "idle:30"];
const BPF: [&str; 3] = ["filter:20 | count++;", "filter:21 | parse();", "parse:8 | return 1;"];

/// Shows the first event, or a view.
fn look<T>(
    file: &Synthetic,
    view: Option<View>,
    policy: FramePolicy,
    at: impl FnOnce(&Selected, Timeline) -> T,
) -> T {
    let mut replay = Replay::new(file.reader(), &Options::default()).unwrap();
    let (mut profile, mut timeline) = (Profile::default(), Timeline::default());
    while timeline.add_step(&mut profile, &mut replay) {}
    let recording = &replay.recording();
    let selection = &match view {
        Some(view) => view.apply(recording, &mut profile).unwrap(),
        None => Selection::for_each_event(recording, &profile).remove(0),
    };
    at(&Selected { recording, profile: &profile, selection, policy }, timeline)
}

/// `app` is running, beside programs 1 and 2, which are copies of `filter`.
fn machine() -> (TempDir, Synthetic) {
    let (folder, mut file) = (TempDir::new().unwrap(), Synthetic::new());
    let filter = Program::new(1, XDP, "filter").with_code(&BPF);
    file.load(&filter).load(&filter.copy(2));
    file.thread(1, 1, "app").map(&Binary::write(folder.path().join("app"), &NATIVE));
    (folder, file)
}

/// A stack as [`Synthetic`] takes it, and its period.
type Stack = (Vec<String>, u64);

/// Adds samples with random periods and stacks, which have recursion, programs and helpers.
fn random_samples(file: &mut Synthetic, seed: u64) -> Vec<Stack> {
    let mut random = fastrand::Rng::with_seed(seed);
    let sample = |_| {
        let mut stack = Vec::new();
        if random.bool() {
            stack.extend(random.bool().then(|| "helper".to_owned()));
            let line = BPF[random.usize(..BPF.len())].split(" | ").next().unwrap();
            stack.push(format!("{}!{line}", random.u32(1..=2)));
        }
        stack.extend((0..random.usize(1..6)).map(|_| NATIVE[random.usize(..NATIVE.len())].into()));
        file.period = random.u64(1..1000);
        file.samples(1, &stack);
        (stack, file.period)
    };
    (0..60).map(sample).collect()
}

/// The names that a frame of a [`Stack`] stands for, the innermost first.
fn names(frame: &str, policy: FramePolicy) -> Vec<&str> {
    let calls = frame.rsplit('!').next().unwrap().split(" in ");
    let names: Vec<_> = calls.map(|call| call.split(':').next().unwrap()).collect();
    names[if policy == FramePolicy::InlineAll { 0 } else { names.len() - 1 }..].to_vec()
}

fn all_names(stack: &[String], policy: FramePolicy) -> Vec<&str> {
    stack.iter().flat_map(|frame| names(frame, policy)).collect()
}

fn period_of(stacks: &[Stack], is_wanted: impl Fn(&[String]) -> bool) -> u64 {
    stacks.iter().filter(|(stack, _)| is_wanted(stack)).map(|(_, period)| period).sum()
}
