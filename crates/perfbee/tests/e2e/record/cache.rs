//! `perfbee buildid-cache`.

use super::shell::{FAULTS, Shell, counts};
use crate::support::perfs;

/// The names of the files that it lists.
fn listed(shell: &Shell) -> Vec<String> {
    let lines = shell.ok("perfbee buildid-cache -l").stdout;
    let mut names: Vec<_> = lines.lines().map(|it| it.rsplit('/').next().unwrap().into()).collect();
    names.sort();
    names
}

#[test]
fn each_tool_lists_and_removes_what_the_other_added() {
    host_only!();
    for perf in perfs().iter().map(|perf| perf.display()) {
        let shell = Shell::new();
        shell.ok("cp $WORKLOADS/spin ours; cp $WORKLOADS/jit theirs");
        shell.ok(&format!("perfbee buildid-cache -a ours; {perf} buildid-cache -a theirs"));
        let list = |tool: &dyn std::fmt::Display| {
            shell.ok(&format!("{tool} buildid-cache -l | sort")).stdout
        };
        assert_eq!(list(&"perfbee"), list(&perf));
        assert_eq!(listed(&shell), ["ours", "theirs"]);
        shell.ok("perfbee buildid-cache -r theirs");
        assert_eq!(list(&"perfbee"), list(&perf));
        // A second build at the same path, which then goes.
        shell.ok("cp theirs ours; perfbee buildid-cache -a ours; rm ours");
        assert_eq!(listed(&shell), ["ours", "ours"]);
        shell.ok("perfbee buildid-cache --purge ours");
        assert_eq!(shell.ok("ls -A .debug").stdout, "");
    }
}

#[test]
fn an_added_debug_file_names_a_stripped_binary() {
    host_only!();
    let shell = Shell::new();
    shell.ok("strip $WORKLOADS/touch_pages -o app; objcopy --only-keep-debug $WORKLOADS/touch_pages names");
    shell.ok(&format!("perfbee record {FAULTS} ./app first 20; rm app"));
    assert_eq!(shell.touches("perf.data"), counts(&[]));
    shell.ok("perfbee buildid-cache --add names; rm names");
    assert_eq!(shell.touches("perf.data"), counts(&[("first", 20)]));
}

#[test]
fn pruning_takes_the_oldest_and_a_recording_renews_its_binaries() {
    host_only!();
    let shell = Shell::new();
    let add = |name: &str, days: u32| {
        let age = format!(
            "find .debug -type d -newermt '1 hour ago' -exec touch -d '{days} days ago' {{}} +"
        );
        shell.ok(&format!(
            "cp $WORKLOADS/{name} .; truncate -s 1M {name}; perfbee buildid-cache -a {name}; {age}"
        ));
    };
    [("touch_pages", 50), ("spin", 40), ("jit", 20), ("waits", 10)]
        .into_iter()
        .for_each(|(name, days)| add(name, days));
    shell.ok("perfbee buildid-cache --older-than 45d --max-size 3M");
    assert_eq!(listed(&shell), ["jit", "spin", "waits"]);
    shell.ok("perfbee buildid-cache --max-size 2.5M");
    assert_eq!(listed(&shell), ["jit", "waits"]);
    add("touch_pages", 50);
    shell.ok(&format!(
        "perfbee record {FAULTS} ./touch_pages a 1; perfbee buildid-cache --older-than 1d"
    ));
    let left = listed(&shell);
    assert!(left.contains(&"touch_pages".into()) && !left.contains(&"waits".into()), "{left:?}");
}

#[test]
fn purging_all_leaves_what_is_not_the_caches_own() {
    host_only!();
    let shell = Shell::new();
    let foreign = "mkdir -p .debug/notes/abcd .debug/jit .debug/.build-id/ab .debug/.copies outside/beef
        cd .debug; touch app.debug notes/abcd/elf jit/notes.map .build-id/ab/cd.debug ../outside/beef/elf ../outside/elf
        ln -s ../outside away; ln -s ../../outside .copies/0123456789abcdef; ln -s ../../../outside .build-id/ab/ef";
    shell.ok(foreign);
    let all = || shell.ok("find .debug outside | sort").stdout;
    let before = all();
    shell.ok("perfbee record -e cpu-clock --bpf-capture user jit dump 20 </dev/null");
    shell.ok("mkdir -p .debug/.build-id/be; ln -s ../../away/beef .debug/.build-id/be/ef");
    assert!(shell.ok("perfbee buildid-cache -lv").stdout.contains(".dump"));
    shell.ok("perfbee buildid-cache --purge-all");
    assert_eq!(all(), before);
    shell.refuses("perfbee buildid-cache --add .debug/app.debug", "no ELF file");
    shell.refuses("perfbee buildid-cache --older-than 30", "with its unit");
}
