//! Counting by cgroup. The tests watch only cgroups that they make.

use std::path::PathBuf;

use super::*;
use crate::support::guest;

/// A cgroup with a name of its own, removed with its descendants.
pub struct Tree {
    pub name: String,
    path: PathBuf,
}

impl Tree {
    pub fn new(test: &str) -> Self {
        let name = format!("perfbee-stat-{test}-{}", std::process::id());
        let path = capture::sys::cgroup::Hierarchy::find().unwrap().mount().join(&name);
        fs::create_dir(&path).unwrap();
        Self { name, path }
    }

    /// Returns its name as `stat` prints it.
    fn make(&self, child: &str) -> String {
        fs::create_dir_all(self.path.join(child)).unwrap();
        format!("{}/{child}", self.name)
    }

    pub fn put(&self, worker: &Worker, child: &str) {
        fs::write(self.path.join(child).join("cgroup.procs"), worker.pid()).unwrap();
    }

    fn remove(path: &Path) {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries.filter(|entry| entry.path().is_dir()).for_each(|entry| Self::remove(&entry.path()));
        let _ = fs::remove_dir(path);
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        Self::remove(&self.path);
    }
}

#[test]
fn a_task_that_moves_takes_no_earlier_counts_with_it() {
    let tree = Tree::new("move");
    let (from, to, idle) = (tree.make("from"), tree.make("to"), tree.make("idle"));
    let (mut worker, mut hog) = (Worker::counts(), Worker::counts());
    tree.put(&worker, "from");
    tree.put(&hog, "from");
    let list = [&*tree.name, &from, &to, &idle].join(",");
    let watcher = Watcher::start(&["-e", "faults", SHARED, "--for-each-cgroup", &list]);
    let earlier = if guest().is_some() { 7000 } else { 70_000 };
    worker.order(&format!("touch {earlier}"));
    tree.put(&worker, "to");
    worker.order("touch 500");
    // This one is on its CPU while it is moved, with counts that no switch has settled.
    hog.order("hog 2000");
    tree.put(&hog, "to");

    let counts = watcher.finish();
    assert_faults(&counts.only("cgroup", &from), earlier + 2000, 30);
    assert_faults(&counts.only("cgroup", &to), 500, 10);
    assert_faults(&counts.only("cgroup", &tree.name), earlier + 2500, 40);
    assert_faults(&counts.only("cgroup", &idle), 0, 0);
}

#[test]
fn a_pattern_finds_later_cgroups_and_a_removed_one_keeps_its_count() {
    let tree = Tree::new("later");
    let mut worker = Worker::counts();
    let pattern = format!("^{}/.*job[0-9]{{1,3}}$", tree.name);
    let args = ["-e", "faults", SHARED, "--for-each-cgroup", &pattern];
    let (whole, ticking) =
        (Watcher::start(&args), Watcher::start(&[&args[..], &["-I", "50"]].concat()));
    // Neither looks until the cgroups and their parents are gone again.
    let signal = |signal| [&whole, &ticking].map(|watcher| watcher.cat.process.signal(signal));
    signal(rustix::process::Signal::STOP);
    let mut names = Vec::new();
    for job in 1..=3 {
        let child = format!("a, \"b\"/job{job}");
        names.push(tree.make(&child));
        tree.make(&format!("{child}/below"));
        tree.put(&worker, &format!("{child}/below"));
        worker.order(&format!("touch {}", job * 1000));
        tree.put(&worker, "");
        Tree::remove(&tree.path.join("a, \"b\""));
    }
    signal(rustix::process::Signal::CONT);
    // More than a watcher lets pile up before it frees the places of removed ones.
    for _ in 0..300 {
        tree.make("job4");
        fs::remove_dir(tree.path.join("job4")).unwrap();
    }
    for _ in 0..4 {
        let before = ticking.so_far().rows.len();
        tree.make("job4");
        wait_until("an interval ends", || ticking.so_far().rows.len() > before);
    }
    worker.order("touch 500");

    let (whole, ticking) = (whole.finish(), ticking.finish());
    assert_eq!(whole.rows.len(), 4, "{whole:#?}");
    for (job, name) in (1..).zip(&names) {
        assert_faults(&whole.only("cgroup", name), job * 1000, 10);
        assert_faults(&ticking.only("cgroup", name), job * 1000, 10);
        // Twice if the watcher was in the middle of an interval when it stopped.
        assert!(ticking.only("cgroup", name).rows.len() <= 2, "a removed one is still reported");
    }
}

#[test]
fn each_event_can_have_its_own_cgroup_and_each_cpu_its_own_row() {
    guest_only!();
    let tree = Tree::new("pairs");
    let (one, two) = (tree.make("one"), tree.make("two"));
    let (mut first, mut second) = (Worker::counts(), Worker::counts());
    tree.put(&first, "one");
    tree.put(&second, "two");
    first.order("pin 1");
    second.order("pin 2");
    let pair = format!("{one},{two}");
    for mode in MODES {
        let start = |flags: &[&str]| Watcher::start(&[mode, flags].concat());
        let paired = start(&["-e", "faults,faults,faults", "-G", &pair]);
        let by_cpu = start(&["-e", "faults", "-A", "-C", "1-2", "--for-each-cgroup", &tree.name]);
        first.order("touch 1000");
        second.order("touch 3000");
        let (paired, by_cpu) = (paired.finish(), by_cpu.finish());
        assert_faults(&paired.only("cgroup", &one), 1000, 10);
        assert_faults(&paired.only("cgroup", &two), 3000, 10);
        assert!(paired.rows[2].get("cgroup").is_none() && number(&paired.rows[2]) >= Some(4000.0));
        assert_eq!(by_cpu.rows.len(), 2, "{by_cpu:#?}");
        assert_faults(&by_cpu.only("cpu", "1"), 1000, 10);
        assert_faults(&by_cpu.only("cpu", "2"), 3000, 10);
    }
}
