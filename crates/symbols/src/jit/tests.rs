use perfdata::extension::{FilePosition, JitFiles, JitMapText, Notice};
use rustc_hash::FxHashMap;

use super::*;
use crate::SearchOptions;
use crate::search::Search;

/// Above any real pid.
const PID: u32 = 5_000_000;

struct Fixture {
    jits: Jits,
    search: Search,
    root: tempfile::TempDir,
    positions: FxHashMap<u32, FilePosition>,
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("tmp")).unwrap();
        let options = SearchOptions { symfs: Some(root.path().into()), ..Default::default() };
        let search = Search::new(options, &Default::default());
        let mut fixture =
            Self { jits: Jits::default(), search, root, positions: FxHashMap::default() };
        fixture.follow(PID, 0);
        fixture
    }

    fn follow(&mut self, pid: u32, since: u64) {
        self.positions.remove(&pid);
        self.jits.add_files(&JitFiles { pid, since, inner_pid: Some(pid), ..JitFiles::default() });
    }

    fn write(&mut self, pid: u32, time: u64, text: &str) {
        let position = self.positions.entry(pid).or_default();
        self.jits.add_text(&JitMapText {
            pid,
            from: position.clone(),
            from_time: 1,
            text: text.into(),
            time,
        });
        position.advance(text.as_bytes());
    }

    fn leave_file(&self, text: &str) {
        std::fs::write(self.root.path().join(format!("tmp/perf-{PID}.map")), text).unwrap();
    }

    fn name_of(&self, at: JitAddress) -> String {
        let found = self.jits.code_at(at, Some("jit"), &self.search);
        found.map_or("?".into(), |(id, _, offset)| {
            self.jits.image(id).unwrap().symbol(offset).unwrap().name.to_string()
        })
    }

    fn name(&self, pid: u32, address: u64, time: u64) -> String {
        self.name_of(JitAddress { pid, address, time, is_shared: false })
    }

    fn notices(&self) -> Vec<Notice> {
        self.search.problems.notices(self.jits.problems(&self.search))
    }

    fn codes(&self) -> Vec<String> {
        self.notices().into_iter().map(|notice| notice.code.to_string()).collect()
    }
}

#[test]
fn a_reused_address_is_named_by_time_unless_both_came_at_once() {
    let mut f = Fixture::new();
    f.write(PID, 10, "100 8 first\n");
    f.write(PID, 20, "f8 10 second\n");
    f.leave_file("100 8 first\nf8 10 second\n");
    assert_eq!([9, 19, 20].map(|time| f.name(PID, 0x104, time)), ["first", "first", "second"]);
    f.write(PID, 30, "200 8 one\n200 8 other\n");
    assert_eq!((f.name(PID, 0x200, 31), f.codes()), ("other".into(), vec![]));
    f.name(PID, 0x200, 29);
    assert_eq!(f.codes(), ["ambiguous-jit-map"]);
}

#[test]
fn a_buffered_map_is_doubted_where_an_address_is_reused() {
    let mut f = Fixture::new();
    let text = format!("100 8 first\n200 8 {}\n100 8 second\n", "x".repeat(4096));
    f.write(PID, 10, &text[..4096]);
    f.leave_file(&text);
    f.name(PID, 0x100, 20);
    assert_eq!(f.codes(), ["ambiguous-jit-map"]);
}

#[test]
fn what_was_written_before_the_recording_comes_from_the_file() {
    let mut f = Fixture::new();
    let earlier = "100 8 oldest\n100 8 old\n";
    f.positions.entry(PID).or_default().advance(earlier.as_bytes());
    f.write(PID, 20, "100 8 new\n");
    f.leave_file(&format!("{earlier}100 8 new\n"));
    assert_eq!([10, 20].map(|time| f.name(PID, 0x100, time)), ["old", "new"]);
    assert!(f.codes().is_empty());
}

#[test]
fn a_child_runs_what_its_ancestors_had_at_each_fork() {
    let (mut f, child, grandchild) = (Fixture::new(), PID + 1, PID + 2);
    f.write(PID, 10, "100 8 inherited\n200 8 covered\n");
    f.write(PID, 30, "100 8 parent's later\n");
    f.follow(child, 15);
    f.write(child, 40, "200 8 child's own\n");
    f.jits.forked(PID, child, 20);
    f.jits.exited(PID, 31);
    (0..5).for_each(|_| f.jits.sweep());
    assert_eq!([35, 45].map(|time| f.name(child, 0x200, time)), ["covered", "child's own"]);
    f.jits.forked(child, grandchild, 50);
    assert_eq!([0x100, 0x200].map(|at| f.name(grandchild, at, 60)), ["inherited", "child's own"]);
    let shared = JitAddress { pid: grandchild, address: 0x100, time: 60, is_shared: true };
    assert_eq!(f.name_of(shared), "parent's later");
    assert!(f.codes().is_empty());

    f.jits.replaced(grandchild, 70);
    assert_eq!(f.name(grandchild, 0x100, 80), "?");
    [child, grandchild].into_iter().for_each(|pid| f.jits.exited(pid, 90));
    (0..5).for_each(|_| f.jits.sweep());
    assert!(f.jits.processes.is_empty() && f.jits.by_pid.is_empty());
}

#[test]
fn each_process_with_a_pid_has_its_own_names() {
    const SECOND: u64 = 1_000_000_000;
    let mut f = Fixture::new();
    f.write(PID, 10, "100 8 first\n");
    f.follow(PID, SECOND + 1);
    f.write(PID, 3 * SECOND, "100 8 second\n");
    assert_eq!(f.name(PID, 0x100, 20), "first");
    f.jits.exited(PID, SECOND);
    f.jits.forked(1, PID, 2 * SECOND);
    assert_eq!(f.name(PID, 0x100, 2 * SECOND), "second");
    f.jits.exited(PID, 4 * SECOND);
    f.jits.forked(1, PID, 5 * SECOND);
    assert_eq!(f.name(PID, 0x100, 6 * SECOND), "?");
}

#[test]
fn a_map_that_cannot_be_parsed_is_not_said_to_be_missing() {
    let f = Fixture::new();
    f.leave_file("100,8,hot\n");
    assert_eq!(f.name(PID, 0x100, 1), "?");
    assert!(f.notices()[0].text.contains("START LENGTH NAME"));
}

#[test]
fn a_sample_is_named_by_its_time_after_later_records_are_known() {
    let (mut f, child, grandchild) = (Fixture::new(), PID + 1, PID + 2);
    f.write(PID, 10, "100 8 inherited\n");
    f.jits.forked(PID, child, 20);
    f.jits.forked(child, grandchild, 30);
    f.jits.replaced(child, 40);
    f.jits.exited(grandchild, 60);
    f.jits.forked(1, grandchild, 70);
    assert_eq!([39, 40].map(|time| f.name(child, 0x100, time)), ["inherited", "?"]);
    assert_eq!([50, 70].map(|time| f.name(grandchild, 0x100, time)), ["inherited", "?"]);
}

#[test]
fn a_notice_names_the_same_thread_in_any_order() {
    let mut samples = [(1, "worker"), (2, "node"), (3, "java")];
    for _ in 0..samples.len() {
        let f = Fixture::new();
        for (time, comm) in samples {
            f.jits.code_at(
                JitAddress { pid: PID, time, ..Default::default() },
                Some(comm),
                &f.search,
            );
        }
        assert!(f.notices()[0].text.contains(&format!("in node (pid {PID}): run node")));
        assert_eq!(
            f.notices()[0].subject,
            perfdata::extension::NoticeSubject::Processes(vec![PID])
        );
        samples.rotate_left(1);
    }
}

#[test]
fn a_process_that_no_record_tells_of_keeps_its_image() {
    let mut f = Fixture::new();
    f.jits = Jits::default();
    f.leave_file("100 8 hot\n");
    let at = JitAddress { pid: PID, address: 0x100, ..Default::default() };
    let before = f.jits.code_at(at, None, &f.search).unwrap();
    f.jits.sweep();
    assert!(f.jits.has(before.0));
    assert_eq!(f.jits.code_at(at, None, &f.search), Some(before));
}
