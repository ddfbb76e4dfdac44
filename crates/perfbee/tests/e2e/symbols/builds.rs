//! Builds that share a path, a size, a time and a build id are told apart by their code.

use super::{record, record_until, script, shell};
use crate::support::Scratch;

const IDS: [&str; 2] = ["none", "0x0123456789abcdef0123456789abcdef01234567"];
/// Burns in `NAME`, then waits for its input to end.
const SOURCE: &str = r"
#include <time.h>
#include <unistd.h>
__attribute__((noinline)) void NAME(void) { for (volatile int i = 0; i < STEPS; i++); }
int main(void) { char c; while (clock() < 60000) NAME(); while (read(0, &c, 1) > 0); }";

/// Builds `one` and `two`, with the hot functions `hot_one` and `hot_two`.
fn build(id: &str, steps: [u32; 2]) -> Scratch {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("a.c"), SOURCE).unwrap();
    for (name, steps) in ["one", "two"].iter().zip(steps) {
        let flags = format!("-Wl,--build-id={id} -DNAME=hot_{name} -DSTEPS={steps}");
        shell(&scratch, &format!("gcc -O1 {flags} a.c -o {name}; touch -d @1000000 {name}"));
    }
    shell(&scratch, "[ $(wc -c <one) = $(wc -c <two) ]");
    scratch
}

/// Runs a build as `app`, until the cache has it.
fn run(name: &str) -> String {
    let is_cached = format!("grep -qs hot_{name} .debug/.copies/*/elf");
    format!("cp -p {name} app; until {is_cached}; do sleep 0.02; done | ./app")
}

#[track_caller]
fn assert_one_then_two(scratch: &Scratch) {
    let shown = script(scratch, &[]);
    let (one, two) = (shown.samples_in("hot_one").len(), shown.samples_in("hot_two").len());
    let mut leaves = shown.leaves();
    leaves.retain(|leaf| leaf.starts_with("hot_"));
    assert_eq!(leaves, [vec!["hot_one"; one], vec!["hot_two"; two]].concat());
}

#[test]
fn one_overwrites_the_other_during_a_recording() {
    host_only!();
    // With the same number of steps, only the names differ.
    for (id, steps) in IDS.iter().zip([[900_000, 900_000], [900_000, 800_000]]) {
        let scratch = build(id, steps);
        record(&scratch, &[], &["sh", "-ec", &format!("{}; {}", run("one"), run("two"))]);
        assert_one_then_two(&scratch);
    }
}

#[test]
fn each_has_the_same_inode_in_a_container_of_its_own() {
    host_only!();
    for id in IDS {
        let scratch = build(id, [900_000, 800_000]);
        let contained = |name| {
            let inside = run(name).replace("app", "root/app");
            format!("unshare -m sh -ec 'mount -t tmpfs none root; {inside}'")
        };
        let command = format!("mkdir root; {}; {}", contained("one"), contained("two"));
        record(&scratch, &[], &["sh", "-ec", &command]);
        assert_one_then_two(&scratch);
    }
}

#[test]
fn the_cache_keeps_each_for_its_own_recording() {
    host_only!();
    let scratch = build(IDS[1], [900_000, 800_000]);
    record(&scratch, &["-o", "one.data"], &["sh", "-ec", &run("one")]);
    record(&scratch, &[], &["sh", "-ec", &run("two")]);
    shell(&scratch, "rm app");
    script(&scratch, &["-i", "one.data"]).samples_in("hot_one");
    script(&scratch, &[]).samples_in("hot_two");

    // perf's entry for the id is the first build, which must not stand in for the second.
    shell(&scratch, "rm -r .debug/.copies; grep -q hot_one .debug/.build-id/01/*/elf");
    script(&scratch, &[]).assert_unnamed("/app");
    script(&scratch, &["-i", "one.data"]).samples_in("hot_one");
}

#[test]
fn without_a_cache_only_the_same_code_will_do() {
    host_only!();
    for (id, steps) in IDS.iter().zip([[900_000, 800_000], [900_000, 900_000]]) {
        let scratch = build(id, steps);
        shell(&scratch, "cp -p one app");
        record_until(&scratch, "/app", &["-N"], &["./app"]);
        shell(&scratch, "cp -p two app");
        let rebuilt = script(&scratch, &[]);
        rebuilt.assert_unnamed("/app");
        rebuilt.assert_says(&["warning", "not the one that was recorded", "/app"]);

        shell(&scratch, "cp one app");
        script(&scratch, &[]).samples_in("hot_one");
        shell(&scratch, "objcopy --only-keep-debug one kept; strip app");
        shell(&scratch, "objcopy --add-gnu-debuglink=kept app");
        script(&scratch, &[]).samples_in("hot_one");

        let text = "0x$(objdump -h one | awk '$2 == \".text\" { print $6 }')";
        shell(
            &scratch,
            &format!("cp one app; printf Z | dd of=app bs=1 seek=$(({text})) conv=notrunc"),
        );
        script(&scratch, &[]).assert_unnamed("/app");
    }
}

#[test]
fn a_stripped_one_takes_names_only_from_its_own_original() {
    host_only!();
    for id in IDS {
        let scratch = build(id, [900_000, 800_000]);
        shell(&scratch, "strip -o app one; mkdir root");
        record_until(&scratch, "/app", &[], &["./app"]);
        shell(&scratch, "cp two root/app");
        script(&scratch, &["--symfs", "root"]).assert_unnamed("/app");
        shell(&scratch, "cp one root/app");
        script(&scratch, &["--symfs", "root"]).samples_in("hot_one");
    }
}

#[test]
fn a_debug_file_with_the_id_and_another_layout_is_not_used() {
    host_only!();
    let scratch = build(IDS[1], [900_000, 800_000]);
    let id = IDS[1];
    shell(
        &scratch,
        &format!(
            "gcc -O0 -Wl,--build-id={id} -DNAME=other -DSTEPS=1 a.c -o other
         objcopy --only-keep-debug other app.debug; strip -o app one"
        ),
    );
    record_until(&scratch, "/app", &[], &["./app"]);
    script(&scratch, &[]).assert_unnamed("/app");
    shell(&scratch, "objcopy --only-keep-debug one app.debug");
    script(&scratch, &[]).samples_in("hot_one");
}
