//! Root writing where another user can too.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::Signal;
use synthetic::Synthetic;

use crate::support::{Running, Scratch, perfbee_path, run, succeed, wait_until};

const OTHER: u32 = 65534;
const EXPORT: [&str; 4] = ["export", "--format", "folded", "-o"];

/// `theirs` is the other user's folder, `shared` is like /tmp, and `secret` is root's file.
fn folders() -> Scratch {
    let mut file = Synthetic::new();
    file.numbered_sample(1, &[0], 1000);
    let scratch = Scratch::with(&file);
    fs::write(scratch.path("secret"), "secret").unwrap();
    for (name, owner, mode) in [("theirs", OTHER, 0o755), ("shared", 0, 0o1777)] {
        fs::create_dir(scratch.path(name)).unwrap();
        set_rights(&scratch, name, owner, mode);
    }
    scratch
}

fn set_rights(scratch: &Scratch, name: &str, owner: u32, mode: u32) {
    chown(scratch.path(name), Some(owner), Some(owner)).unwrap();
    fs::set_permissions(scratch.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

fn rights(scratch: &Scratch, name: &str) -> (u32, u32) {
    let file = fs::symlink_metadata(scratch.path(name)).unwrap();
    (file.uid(), file.mode() & 0o7777)
}

fn their_link(scratch: &Scratch, name: &str, target: &str) {
    symlink(target, scratch.path(name)).unwrap();
    lchown(scratch.path(name), Some(OTHER), None).unwrap();
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}

/// Export, diff, two kinds of stat, and record.
fn writers(path: &str) -> [Vec<&str>; 5] {
    [
        [&EXPORT[..], &[path]].concat(),
        vec!["diff", "perf.data", "perf.data", "--output", path],
        vec!["stat", "-e", "cs", "-o", path, "true"],
        vec!["stat", "-e", "cs", "--append", "-o", path, "true"],
        vec!["record", "-Nq", "-e", "cpu-clock", "-o", path, "true"],
    ]
}

#[test]
fn what_another_user_planted_leads_root_nowhere() {
    let scratch = folders();
    their_link(&scratch, "theirs/link", "../secret");
    their_link(&scratch, "shared/dangling", "../new");
    their_link(&scratch, "theirs/man", "..");
    mknodat(CWD, scratch.path("shared/fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    fs::write(scratch.path("shared/file"), "planted").unwrap();
    set_rights(&scratch, "shared/fifo", OTHER, 0o666);
    set_rights(&scratch, "shared/file", OTHER, 0o666);
    for (path, cause, refusing) in [
        ("theirs/man/secret", "a link of user 65534", 5),
        ("shared/fifo", "a FIFO of user 65534", 5),
        ("theirs/link", "a link of user 65534", 4),
        ("shared/dangling", "a link of user 65534", 4),
        ("shared/file", "a file of user 65534", 4),
    ] {
        for command in &writers(path)[..refusing] {
            assert!(scratch.refused(command).contains(cause), "{command:?}");
        }
    }
    assert!(scratch.refused(&["manual", "theirs"]).contains("a link of user 65534"));
    assert!(!scratch.path("new").exists() && !scratch.path("man1").exists());

    fs::hard_link(scratch.path("secret"), scratch.path("theirs/hard")).unwrap();
    let [export, _, stat, ..] = writers("theirs/hard");
    assert!(scratch.refused(&stat).contains("hard link"));
    scratch.ok(&export);
    their_link(&scratch, "theirs/link.old", "../secret");
    scratch.ok(&writers("theirs/link")[4]);
    assert_eq!(rights(&scratch, "theirs/link"), (0, 0o600));
    assert_eq!([read(&scratch, "secret"), read(&scratch, "shared/file")], ["secret", "planted"]);
}

#[test]
fn a_file_keeps_its_owner_and_is_never_setuid() {
    let scratch = folders();
    fs::write(scratch.path("theirs/file"), "").unwrap();
    their_link(&scratch, "theirs/link", "file");
    let [export, _, stat, ..] = writers("theirs/link");
    for (command, owner, mode, expected) in [
        (&export, OTHER, 0o6777, 0o666),
        (&export, OTHER, 0o640, 0o640),
        (&export, 0, 0o4777, 0o664),
        (&stat, 0, 0o4755, 0o755),
    ] {
        set_rights(&scratch, "theirs/file", owner, mode);
        scratch.ok(command);
        assert_eq!(rights(&scratch, "theirs/file"), (owner, expected), "{command:?} {mode:o}");
    }
}

#[test]
fn descriptors_and_devices_are_written_into() {
    host_only!();
    let scratch = folders();
    writers("/dev/null").iter().for_each(|command| drop(scratch.ok(command)));
    let script = "echo kept >log; \"$@\" /dev/stdout >>log; \"$@\" /dev/fd/3 3>>log
        \"$@\" >(cat >>log); wait $!";
    succeed(scratch.command("bash").args(["-ec", script, "bash"]).arg(perfbee_path()).args(EXPORT));
    let log = read(&scratch, "log");
    assert!(log.starts_with("kept\n") && log.matches("function_0 1000\n").count() == 3, "{log}");
}

#[test]
fn a_write_that_is_cut_short_leaves_the_earlier_file_alone() {
    let scratch = folders();
    fs::write(scratch.path("theirs/out"), "earlier").unwrap();
    let mut limited = scratch.command("sh");
    limited.args(["-c", "ulimit -f 0; exec \"$@\"", "sh"]).arg(perfbee_path());
    let ran = run(limited.args(EXPORT).arg("theirs/out"));
    assert!(ran.code == Some(1) && ran.stderr.contains("File too large"), "{ran:?}");

    let mut file = Synthetic::new();
    (0..20_000).for_each(|n| _ = file.numbered_sample(1, &[n, n / 2, n / 3, n / 5], 1));
    file.save(scratch.path("perf.data"));
    let mut export = Running::start(scratch.perfbee(&EXPORT).arg("theirs/out"));
    let descriptors = format!("/proc/{}/fd", export.pid());
    wait_until("it writes", || {
        let open = fs::read_dir(&descriptors).into_iter().flatten().flatten();
        let mut paths = open.filter_map(|entry| fs::read_link(entry.path()).ok());
        paths.any(|path| path.parent().is_some_and(|folder| folder.ends_with("theirs")))
            || export.0.try_wait().unwrap().is_some()
    });
    if export.0.try_wait().unwrap().is_none() {
        export.signal(Signal::TERM);
    }
    export.0.wait().unwrap();
    let left = read(&scratch, "theirs/out");
    assert!(left == "earlier" || left.lines().count() == 20_000);
    assert_eq!(fs::read_dir(scratch.path("theirs")).unwrap().count(), 1);
}
