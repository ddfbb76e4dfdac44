//! The counted form of unusual programs, on the real verifier.

use super::*;
use crate::support::{guest, succeed};

/// The command prints the same with and without counters. Returns what perfbee said.
fn same_results(scratch: &Scratch, args: &[&str]) -> String {
    let plain = succeed(scratch.command(workload("bpf_assembled")).args(args)).stdout;
    let counted = count(scratch, "bpf_assembled", args);
    let steady = |text: &str| {
        let lines = text.lines().filter(|line| !line.starts_with("verification time"));
        lines.collect::<Vec<_>>().join("\n")
    };
    assert_eq!(steady(&counted.stdout), steady(&plain));
    counted.stderr
}

#[test]
fn generated_programs_return_the_same() {
    let seeds = if guest().is_some() { "6" } else { "100" };
    let said = same_results(&Scratch::new(), &[seeds]);
    assert!(
        said.contains(&format!("of {seeds} BPF programs")) && !said.contains("warning"),
        "{said}"
    );
}

#[test]
fn limits_are_kept_and_the_loader_gets_its_own_verdict_and_log() {
    let scratch = Scratch::new();
    let cases = ["classic", "deep", "full_stack", "all_maps", "invalid", "logged"];
    let said = same_results(&scratch, &cases);
    let (programs, notices) = rows(&scratch, "prog", &[]);
    // Each runs on four packets.
    assert_eq!(executed(&programs, "classic"), 2 * 2 + 2 * 4);
    assert_eq!(executed(&programs, "deep"), 21 + 3 * 25);
    assert_eq!(executed(&programs, "logged"), 4 * 3);
    assert!(programs.iter().all(|it| it["prog"] != "invalid"), "{programs:?}");
    assert!(said.contains("note: cannot count invalid: the kernel refuses it without"), "{said}");
    // The newest kernels have room for both.
    for (name, cause, instructions) in [("full_stack", "stack", 96), ("all_maps", "maps", 4 * 66)] {
        match said.lines().find_map(|line| line.split_once(name)) {
            Some((_, why)) => {
                assert!(why.contains(cause), "{said}");
                assert_eq!(with(&notices, "code", "bpf-not-counted")["warning"], true);
            }
            None => {
                assert_eq!(executed(&programs, name), instructions);
                assert_ne!(guest().as_deref(), Some("5.10"));
            }
        }
    }
}

#[test]
fn a_jump_that_counters_make_too_long_still_arrives() {
    let scratch = Scratch::new();
    same_results(&scratch, &["far"]);
    assert_eq!(executed(&rows(&scratch, "prog", &[]).0, "far"), 3 + 3 * (3 + 300 * 109));
}

#[test]
fn callbacks_exceptions_and_the_newer_jumps_are_followed() {
    let scratch = Scratch::new();
    let cases = [
        ("callback", 4 * (6 + 5 * 2)),
        ("throwing", 4 + 3 * 7),
        ("may_goto", 4 * 3 + 4 * (64 + 65 + 66 + 67)),
        ("jump_table", 2 * 11 + 2 * 10),
    ];
    let ran = count(&scratch, "bpf_assembled", &cases.map(|it| it.0));
    // The results are those of the kernel's own refusal, or of the original.
    let results = ["5 5 5 5", "64 1 1 1", "128 130 132 134", "13 12 13 12"];
    let mut taken = 0;
    for ((name, instructions), results) in cases.into_iter().zip(results) {
        if !ran.stdout.contains(&format!("{name} refused\n")) {
            assert!(ran.stdout.contains(&format!("{name} {results}\n")), "{ran:?}");
            assert_eq!(executed(&rows(&scratch, "prog", &[]).0, name), instructions, "{name}");
            taken += 1;
        }
    }
    assert!(taken == cases.len() || guest().as_deref() != Some("7.x"), "{ran:?}");
    if taken == 0 {
        skip!("kernel-lacks-it");
    }
}

#[test]
fn fentry_and_freplace_attach_to_a_counted_program() {
    guest_only!();
    let scratch = Scratch::new();
    let said = count(&scratch, "bpf_hook", &["20", "fentry", "freplace"]).stderr;
    let all = ["hooked_patched", "hooked_fentry", "hooked_freplace"].map(|it| runs(&scratch, it));
    assert!(all[0] >= 100 && all == [all[0]; 3], "{all:?} {said}");
    let replaced = lines(&annotations(&scratch, &["patched_function"]).0);
    assert!(replaced.iter().all(|line| line["hits"] == 0), "{replaced:?}");
}
