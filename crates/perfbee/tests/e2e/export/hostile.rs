//! Names that look like markup, syntax or garbage stay text in every format.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use serde_json::Value;

use crate::common::chromium::Chromium;
use crate::common::exports::{export, firefox, folded, pprof};
use crate::support::{Scratch, succeed, workload};

const THREAD: &[u8] = b"</script>\"';\n\xff";
const THREAD_SHOWN: &str = r#"</script>"';\n\xff"#;
/// As long as the texts that it replaces.
const TEXT: &[u8; 28] = b"</script><b id=x>\"';\n\xff]]>&\x1bz";
const TEXT_SHOWN: &str = r#"</script><b id=x>"';\n\xff]]>&\x1bz"#;

fn copy_with_text(scratch: &Scratch, name: &str, placeholder: &[u8; 28]) {
    fs::copy(workload(name), scratch.path(name)).unwrap();
    let mut bytes = fs::read(scratch.path(name)).unwrap();
    while let Some(at) = bytes.windows(TEXT.len()).position(|window| window == placeholder) {
        bytes[at..][..TEXT.len()].copy_from_slice(TEXT);
    }
    fs::write(scratch.path(name), bytes).unwrap();
}

/// The text is a function's name, part of a BPF source line, and an argument of the command.
fn record() -> Scratch {
    let scratch = Scratch::new();
    copy_with_text(&scratch, "hostile_names", b"a_name_that_a_test_replaces_");
    copy_with_text(&scratch, "one_line.bpf.o", b"// the work of one_line_0000");
    let mut command =
        scratch.perfbee(&["record", "-e", "cpu-clock", "-g", "--", "./hostile_names"]);
    succeed(command.arg(OsStr::from_bytes(THREAD)).arg("300"));
    scratch
}

#[test]
fn they_stay_text_in_folded_pprof_firefox_and_diff() {
    host_only!();
    let scratch = record();
    let (thread, text) = (THREAD_SHOWN.replace(';', r"\x3b"), TEXT_SHOWN.replace(';', r"\x3b"));
    let stacks = folded(&scratch, &[]);
    assert!(
        stacks.iter().any(|(stack, _)| stack[0] == thread && stack.last() == Some(&text)),
        "{stacks:?}"
    );

    let raw = pprof(&scratch, &[], &["-raw"]);
    assert!(raw.contains(&format!("comm:[{THREAD_SHOWN}]")) && raw.contains(TEXT_SHOWN), "{raw}");

    let (threads, _) = firefox(&scratch, &[]);
    assert_eq!(threads[0]["name"], THREAD_SHOWN);
    assert!(threads[0]["stringArray"].as_array().unwrap().contains(&TEXT_SHOWN.into()));

    let table = scratch.ok(&["diff", "perf.data", "perf.data"]).stdout;
    assert!(table.contains(&format!("  {TEXT_SHOWN} (hostile_names)\n")), "{table}");
    assert!(table.contains(&format!("BURN(value, 40); {TEXT_SHOWN}\n")), "{table}");
    let diff = scratch.ok(&["diff", "perf.data", "perf.data", "--json"]).json();
    let name = perfdata::text::from_bytes(TEXT);
    assert!(
        diff["functions"].as_array().unwrap().iter().any(|row| row["symbol"] == *name),
        "{diff}"
    );
}

#[test]
fn they_stay_text_in_the_page_and_the_pictures() {
    host_only!();
    let (scratch, mut browser) = (record(), Chromium::start());
    browser.open(&export(&scratch, "out.html", &[]));
    browser.eval("opened.then(() => true)");
    browser.click("document.querySelector('#programs button')");
    assert!(browser.text("#threads").contains(THREAD_SHOWN));
    assert!(browser.text("#title").contains(r#"</script>"';\n"#));
    assert!(browser.text("#functions").contains(TEXT_SHOWN));
    assert_eq!(browser.text(".hottest .text").trim(), format!("BURN(value, 40); {TEXT_SHOWN}"));
    assert_eq!(browser.eval("document.querySelector('#x')"), Value::Null);

    scratch.ok(&["diff", "perf.data", "perf.data", "--output", "diff.svg"]);
    for picture in [export(&scratch, "out.svg", &[]), scratch.path("diff.svg")] {
        browser.open(&picture);
        assert_eq!(browser.eval("document.querySelectorAll('parsererror, #x').length"), 0);
        let names = browser
            .eval("[...document.querySelectorAll('#frames text')].map(text => text.textContent)");
        let names = names.as_array().unwrap();
        assert!(
            names.contains(&THREAD_SHOWN.into()) && names.contains(&TEXT_SHOWN.into()),
            "{names:?}"
        );
    }
    assert_eq!(browser.mishaps, [] as [Value; 0]);
}
