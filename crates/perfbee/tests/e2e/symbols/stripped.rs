//! Stripped binaries, and the places to which their symbols go.

use super::{
    CALLERS_SOURCE, UNKNOWN, assert_has_inlined_frames, build_id, install, record, script, shell,
    source_stacks,
};
use crate::support::{Scratch, workload};

/// Records the stripped `app`, after `prepare` has run beside it and its debug file `app.debug`.
pub fn record_stripped(program: &str, prepare: &str) -> Scratch {
    let scratch = Scratch::new();
    install(&scratch, program, "app");
    shell(&scratch, &format!("objcopy --only-keep-debug app app.debug; strip app; {prepare}"));
    record(&scratch, &["-N"], &["./app", "plain", "60"]);
    scratch
}

#[test]
fn without_them_the_note_says_what_to_install() {
    host_only!();
    let shown = script(&record_stripped("callers", "rm app.debug"), &[]);
    shown.assert_unnamed("/app");
    shown.assert_says(&["stripped", "/app", "debug package", "DEBUGINFOD_URLS"]);
}

#[test]
fn a_debuglink_leads_to_the_right_build_only() {
    host_only!();
    for (program, other) in
        [("callers", "callers_rebuilt"), ("callers_no_id", "callers_no_id_rebuilt")]
    {
        let scratch =
            record_stripped(program, "mv app.debug linked; objcopy --add-gnu-debuglink=linked app");
        assert_has_inlined_frames(scratch.ok(&["script", "--json"]));
        shell(&scratch, "mkdir .debug; mv linked .debug");
        script(&scratch, &[]).samples_in("burn");
        shell(&scratch, &format!("objcopy --only-keep-debug {} .debug/linked", workload(other)));
        script(&scratch, &[]).assert_unnamed("/app");
    }
}

#[test]
fn a_debug_package_made_as_debian_makes_them() {
    host_only!();
    let scratch = record_stripped("callers", ":");
    let id = build_id(&scratch, "app");
    let (folder, name) = id.split_at(2);
    shell(&scratch, &format!(
        "mkdir -p root$PWD root/usr/lib/debug/.dwz root/usr/lib/debug/.build-id/{folder}
         objcopy --only-keep-debug {} sibling.debug
         dwz -m root/usr/lib/debug/.dwz/shared -M /usr/lib/debug/.dwz/shared app.debug sibling.debug
         readelf -S app.debug 2>/dev/null | grep -q gnu_debugalt
         objcopy --compress-debug-sections app.debug root/usr/lib/debug/.build-id/{folder}/{name}.debug
         rm app.debug; mv app root$PWD",
        workload("callers_rebuilt")
    ));
    assert_has_inlined_frames(scratch.ok(&["script", "--json", "--symfs", "root"]));
    // The debug file alone will do.
    shell(&scratch, "rm root$PWD/app");
    script(&scratch, &["--symfs", "root"]).samples_in("burn");
}

#[test]
fn the_c_librarys_installed_debug_package() {
    host_only!();
    let scratch = Scratch::new();
    record(&scratch, &["-N", "--call-graph", "dwarf"], &[&workload("callers"), "sort", "60"]);
    let stacks = source_stacks(scratch.ok(&["script", "--json"]));
    let stack = stacks.iter().find(|stack| stack[0]["symbol"] == "inlined_inner").unwrap();
    assert!(stack.iter().all(|frame| frame["symbol"] != UNKNOWN), "{stack:#?}");
    let private = stack.iter().find(|frame| frame["symbol"] == "__libc_start_call_main").unwrap();
    assert!(private["file"].as_str().unwrap().ends_with("libc_start_call_main.h"), "{private}");
}

#[test]
fn mini_debug_info() {
    host_only!();
    let embed = "objcopy --strip-debug app.debug mini; rm app.debug; xz mini; objcopy --add-section .gnu_debugdata=mini.xz app";
    script(&record_stripped("callers", embed), &[]).samples_in("burn");
}

#[test]
fn an_unstripped_copy_in_perfs_cache() {
    host_only!();
    let scratch = record_stripped("callers", "rm app.debug");
    install(&scratch, "callers", "unstripped");
    shell(&scratch, "perf buildid-cache --add unstripped; rm unstripped");
    assert_has_inlined_frames(scratch.ok(&["script", "--json"]));
}

#[test]
fn every_form_of_dwarf_gives_the_inlined_frames() {
    host_only!();
    for flags in [
        "-gdwarf-4 -no-pie -ffunction-sections",
        "-g -gsplit-dwarf",
        "-g -gz=zlib-gnu",
        "-g -static",
    ] {
        let scratch = Scratch::new();
        shell(&scratch, &format!("gcc -O1 -pthread {flags} -o app {CALLERS_SOURCE}"));
        record(&scratch, &["-N"], &["./app", "plain", "60"]);
        assert_has_inlined_frames(scratch.ok(&["script", "--json"]));
    }
}
