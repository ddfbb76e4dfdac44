//! `record --timeline`. The workload is `crates/workloads/c/wakers.c`.

use std::collections::BTreeMap;
use std::fs::{self, File};

use perfdata::extension::{CountedSpans, Pause, Span, TimelineRecord, TimelineStart, Waker};
use perfdata::{Extension, Reader};

use super::{MS, Report, Talker, host_or_guest, now, record, wait_until_blocked};
use crate::support::{Scratch, succeed, workload};

#[derive(Debug, Default)]
pub struct Timeline {
    pub start: TimelineStart,
    /// In the order of their ends, as are the spans.
    pub pauses: Vec<Pause>,
    pub spans: Vec<Span>,
    pub counted: Vec<CountedSpans>,
    pub lost: Vec<(u64, u64)>,
    pub notices: Vec<String>,
}

impl Timeline {
    pub fn of(scratch: &Scratch) -> Self {
        let mut reader = Reader::file(File::open(scratch.path("perf.data")).unwrap()).unwrap();
        let mut all = Self::default();
        for extension in std::iter::from_fn(|| reader.next_batch()).flat_map(|it| it.extensions) {
            match extension {
                Extension::Timeline(TimelineRecord::Start(start)) => all.start = start,
                Extension::Timeline(TimelineRecord::Pauses(more)) => all.pauses.extend(more.iter()),
                Extension::Timeline(TimelineRecord::Spans(more)) => all.spans.extend(more),
                Extension::Timeline(TimelineRecord::Counted(more)) => all.counted.extend(more),
                Extension::Timeline(TimelineRecord::Lost { start, end }) => {
                    all.lost.push((start, end))
                }
                Extension::Notice(notice) => all.notices.push(notice.text),
                _ => {}
            }
        }
        assert_eq!(reader.summary().out_of_order, 0);
        all.pauses.sort_by_key(|pause| pause.resumed);
        all.spans.sort_by_key(Span::end);
        all
    }

    fn of_thread(&self, tid: u32) -> impl Iterator<Item = &Pause> {
        self.pauses.iter().filter(move |pause| pause.tid == tid)
    }
}

/// What the workload said of one wait.
struct Scene {
    number: u32,
    pauses: Vec<Pause>,
}

impl Scene {
    #[track_caller]
    fn last_sleep(&self) -> Pause {
        *self.pauses.iter().rfind(|pause| pause.waker != Waker::Preempted).unwrap()
    }
}

fn record_scenes(flag: &str, arguments: &[&str]) -> (Timeline, BTreeMap<String, Scene>) {
    let scratch = Scratch::new();
    let told = succeed(record(&scratch, &[flag, &workload("wakers")]).args(arguments));
    let timeline = Timeline::of(&scratch);
    let scene = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let [number, began, ended] = [1, 2, 3].map(|index| words[index].parse::<u64>().unwrap());
        let own = timeline.of_thread(timeline.start.command);
        let pauses = own.filter(|it| it.left >= began && it.resumed <= ended).copied().collect();
        (words[0].to_owned(), Scene { number: number as u32, pauses })
    };
    let scenes = told.stdout.lines().map(scene).collect();
    (timeline, scenes)
}

#[test]
fn every_switch_is_a_pause_with_its_true_waker() {
    let (timeline, scenes) =
        record_scenes(&format!("--span=func:{}:receive", workload("wakers")), &[]);
    assert_eq!(timeline.lost, []);
    for name in ["pipe", "tcp", "udp", "killed", "join", "exit"] {
        let (peer, sleep) = (scenes[name].number, scenes[name].last_sleep());
        let exits = matches!(name, "join" | "exit");
        assert_eq!(
            sleep.waker,
            if exits { Waker::Exit(peer) } else { Waker::Thread(peer) },
            "{name}"
        );
        let birth = timeline.of_thread(peer).next().unwrap();
        assert_eq!((birth.waker, birth.left), (Waker::Fork(timeline.start.command), birth.woken));
        let hides_waker = |it: &&Pause| it.left < sleep.woken && sleep.woken < it.resumed;
        assert_eq!(timeline.of_thread(peer).find(hides_waker), None, "{name}");
    }
    assert_eq!(timeline.spans.len(), 3);
    for (name, span) in ["pipe", "tcp", "udp"].iter().zip(&timeline.spans) {
        let sleep = scenes[*name].last_sleep();
        assert!(span.start < sleep.left && sleep.resumed < span.end(), "{span:?} {sleep:?}");
    }
    let timer = scenes["timer"].last_sleep();
    assert_eq!(timer.waker, Waker::Timer);
    assert_eq!(scenes["switches"].pauses.len(), scenes["switches"].number as usize);
    let mut resumed = BTreeMap::new();
    for pause in &timeline.pauses {
        assert!(resumed.insert(pause.tid, pause.resumed).unwrap_or(0) <= pause.left, "{pause:?}");
    }
    // Some hosts' kernels leave a few wake-ups in ten thousand unreported.
    let unknown = timeline.pauses.iter().filter(|pause| pause.waker == Waker::Unknown).count();
    assert!(unknown <= host_or_guest(timeline.pauses.len() / 100, 0), "{unknown}");
}

#[test]
fn a_disk_is_named_and_a_packet_leads_to_its_sender_from_another_cpu() {
    guest_only!();
    let steering = "/sys/class/net/lo/queues/rx-0/rps_cpus";
    // The sender is on at most one of them.
    for cpus in ["1", "2"] {
        fs::write(steering, cpus).unwrap();
        let (_, scenes) = record_scenes("--timeline", &["/dev/vda"]);
        fs::write(steering, "0").unwrap();
        for name in ["tcp", "udp"] {
            assert_eq!(scenes[name].last_sleep().waker, Waker::Thread(scenes[name].number));
        }
        let sleeps = scenes["disk"].pauses.iter().filter(|it| it.waker != Waker::Preempted);
        let wakers: Vec<_> = sleeps.map(|pause| pause.waker).collect();
        assert!(!wakers.is_empty() && wakers.iter().all(|it| *it == Waker::Disk), "{wakers:?}");
    }
}

#[test]
fn pauses_reach_both_ends_and_an_outsider_keeps_its_name_and_stack() {
    let scratch = Scratch::new();
    let mut target = Talker::workload(&scratch, "requests", &[]);
    let (pid, before) = (target.ready(), now());
    let recorder = Talker::recorder(&scratch, &["--timeline", "-p", &pid]);
    std::thread::sleep(std::time::Duration::from_millis(2));
    let asked = now();
    target.request("plain 1 1000");
    wait_until_blocked(&pid);
    let answered = now();
    recorder.interrupt();

    let timeline = Timeline::of(&scratch);
    let (first, last) = (timeline.pauses[0], timeline.pauses[timeline.pauses.len() - 1]);
    let me = rustix::thread::gettid().as_raw_pid() as u32;
    assert_eq!(first.waker, Waker::Outsider(me));
    assert!(before < first.left && first.left + MS < asked && asked < first.woken, "{first:?}");
    assert_eq!((last.waker, last.woken), (Waker::StillWaiting, last.resumed));
    assert!(last.left < answered && answered < last.resumed, "{last:?}");
    let report = Report::of(&scratch, &["--view", "off-cpu", "--sort", "waker,waker-stack"]);
    let name = fs::read_to_string("/proc/thread-self/comm").unwrap();
    let row = report.row(&[("waker", &format!("{me}:{}", name.trim_end()))]);
    assert!(row["waker_stack"].to_string().contains("write"), "{row}");
}

#[test]
fn a_window_has_its_pauses_and_says_that_the_earlier_are_missing() {
    let scratch = Scratch::new();
    let flags = ["--overwrite=64K", "--span", "syscall:pselect6", &workload("requests")];
    let mut recorder = Talker::start(&mut record(&scratch, &flags));
    recorder.hear();
    let mut told = recorder.request("pselect6 600 1000");
    told.extend(recorder.request("pselect6 1 50000"));
    drop(recorder.process.0.stdin.take());
    recorder.ends();

    let timeline = Timeline::of(&scratch);
    assert_eq!(timeline.start.span_names, ["pselect6"]);
    let [(0, from)] = timeline.lost[..] else { panic!("{:?}", timeline.lost) };
    assert!(timeline.spans.len() < told.len());
    for call in told.iter().filter(|call| call.before > from) {
        assert!(timeline.spans.iter().any(|span| call.holds(span)), "{call:?}");
    }
    let last = timeline.spans.iter().find(|span| told[600].holds(span)).unwrap();
    assert!(timeline.pauses.iter().any(|it| last.start < it.left && it.resumed < last.end()));
}
