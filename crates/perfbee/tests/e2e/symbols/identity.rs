//! The recorded build of a binary is used wherever it went, and no other build ever is.

use std::fs;

use super::{
    CONTAINER, SCRIPT, Shown, build_id, install, milliseconds, record, record_by_perf,
    record_until, script, shell,
};
use crate::support::{Running, Scratch, perfs, succeed, wait_until, workload};

/// Each with a build in which another function is at the same address.
const BUILDS: [(&str, &str); 2] =
    [("callers", "callers_rebuilt"), ("callers_no_id", "callers_no_id_rebuilt")];

fn record_app(scratch: &Scratch, options: &[&str], launcher: &[&str]) {
    let command = [launcher, &["./app", "plain", milliseconds()]].concat();
    record_until(scratch, scratch.path("app").to_str().unwrap(), options, &command);
}

#[track_caller]
fn assert_resolves(scratch: &Scratch, flags: &[&str]) {
    let shown = script(scratch, flags);
    shown.samples_in("burn");
    assert!(shown.frames().all(|frame| frame.symbol != "impostor"));
    shown.assert_no_warning_of("/app");
}

#[test]
fn a_binary_that_was_rebuilt_or_deleted_still_resolves() {
    host_only!();
    for (recorded, rebuilt) in BUILDS {
        let scratch = Scratch::new();
        install(&scratch, recorded, "app");
        record_app(&scratch, &[], &[]);
        // In place, so that a hard link in the cache would change with it.
        shell(&scratch, &format!("cat {} >app", workload(rebuilt)));
        assert_resolves(&scratch, &[]);
        fs::remove_file(scratch.path("app")).unwrap();
        assert_resolves(&scratch, &[]);
    }
}

#[test]
fn a_binary_in_a_container_that_has_gone_still_resolves() {
    for (inside, outside) in BUILDS {
        let scratch = Scratch::new();
        install(&scratch, inside, "image/app");
        install(&scratch, outside, "app");
        record_app(&scratch, &[], &CONTAINER);
        fs::remove_dir_all(scratch.path("image")).unwrap();
        assert_resolves(&scratch, &[]);
    }
}

#[test]
fn a_deleted_binary_that_still_runs_needs_no_copy() {
    host_only!();
    for (running, rebuilt) in BUILDS {
        let scratch = Scratch::new();
        install(&scratch, running, "app");
        let app = Running::start(scratch.command(scratch.path("app")).args(["plain", "120000"]));
        install(&scratch, rebuilt, "app");
        let mut seconds = 0.05_f64;
        wait_until("it has been sampled", || {
            seconds *= 2.0;
            record(&scratch, &["-N", "-p", &app.pid()], &["sleep", &seconds.to_string()]);
            script(&scratch, &[]).stacks.len() >= 20
        });
        assert_resolves(&scratch, &[]);
    }
}

#[test]
fn two_builds_at_one_path_in_one_recording_keep_their_own_names() {
    for (first, second) in BUILDS {
        let scratch = Scratch::new();
        let run = |build| {
            format!("cat {} >app; chmod +x app; ./app plain {}", workload(build), milliseconds())
        };
        // The first is overwritten only once the cache has it.
        let saved = "until find .debug -type f -size $(wc -c <app)c ! -name '.*' 2>/dev/null | grep -q .; do sleep 0.05; done";
        let command = format!("{} </dev/null; {saved}; {}", run(first), run(second));
        record(&scratch, &[], &["sh", "-ec", &command]);
        let shown = script(&scratch, &[]);
        let (before, after) = (shown.samples_in("burn").len(), shown.samples_in("impostor").len());
        let mut leaves = shown.leaves();
        leaves.retain(|leaf| ["burn", "impostor"].contains(leaf));
        assert_eq!(leaves, [vec!["burn"; before], vec!["impostor"; after]].concat());
    }
}

#[test]
fn another_build_is_never_used_and_symfs_brings_the_right_one() {
    host_only!();
    for (recorded, rebuilt) in BUILDS {
        let scratch = Scratch::new();
        install(&scratch, recorded, "app");
        record_app(&scratch, &["-N"], &[]);
        assert_resolves(&scratch, &[]);
        let id = build_id(&scratch, "app");
        shell(&scratch, r#"mkdir -p "root$PWD" && mv app "root$PWD""#);

        let missing = script(&scratch, &[]);
        missing.assert_unnamed("/app");
        missing.assert_says(&["warning: no symbols for", "/app (not found", &id, "--symfs"]);

        install(&scratch, rebuilt, "app");
        let wrong = script(&scratch, &[]);
        wrong.assert_unnamed("/app");
        wrong.assert_says(&["warning", "not the one that was recorded", "/app", &id, "--symfs"]);
        let report = scratch.ok(&["report", "--json"]).json();
        assert!(
            report["notices"].as_array().unwrap().iter().any(|it| it["code"] == "wrong-binary"),
            "{report}"
        );

        assert_resolves(&scratch, &["--symfs", "root"]);
        shell(&scratch, r#"cp app "root$PWD""#);
        script(&scratch, &["--symfs", "root"]).assert_unnamed("/app");
    }
}

#[test]
fn perfs_own_cache_is_read() {
    host_only!();
    for perf in perfs() {
        let scratch = Scratch::new();
        install(&scratch, "callers", "app");
        record_by_perf(&scratch, &perf, &["-e", "cpu-clock:u"], &["./app", "plain", "60"]);
        // perf 7.3 leaves its cache alone unless it is asked.
        succeed(scratch.command(&perf).args(["buildid-cache", "--add", "app"]));
        install(&scratch, "callers_rebuilt", "app");
        assert_resolves(&scratch, &[]);

        let elsewhere = Scratch::new();
        let mut read = scratch.perfbee(&SCRIPT);
        Shown::from(succeed(read.env("HOME", elsewhere.dir()))).assert_unnamed("/app");
        Shown::from(succeed(read.env("PERF_BUILDID_DIR", scratch.path(".debug"))))
            .samples_in("burn");
    }
}

#[test]
fn a_file_that_changed_after_perf_recorded_it_without_a_build_id_is_not_used() {
    host_only!();
    for perf in perfs() {
        let scratch = Scratch::new();
        install(&scratch, "callers_no_id", "app");
        record_by_perf(&scratch, &perf, &["-e", "cpu-clock:u"], &["./app", "plain", "60"]);
        assert_resolves(&scratch, &[]);
        // File times move in steps of a few milliseconds.
        shell(
            &scratch,
            &format!(
                "until [ app -nt perf.data ]; do cat {} >app; done",
                workload("callers_no_id_rebuilt")
            ),
        );
        let shown = script(&scratch, &[]);
        shown.assert_unnamed("/app");
        shown.assert_says(&["warning", "/app (changed since", "--symfs /"]);
        script(&scratch, &["--symfs", "/"]).samples_in("impostor");
    }
}

#[test]
fn a_symfs_that_is_no_folder_is_refused() {
    host_only!();
    let scratch = Scratch::new();
    record(&scratch, &[], &["true"]);
    assert!(
        scratch
            .refused(&["script", "--symfs", "perf.data"])
            .contains("--symfs perf.data: it is not a folder")
    );
}
