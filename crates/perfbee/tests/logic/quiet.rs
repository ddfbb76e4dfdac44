//! A view tells only the notices that bear on it.

use perfdata::Extension;
use perfdata::extension::{Notice, NoticeCode, NoticeSubject};
use synthetic::{Binary, MILLISECOND as MS, Program, Synthetic, XDP};

use crate::common::Scratch;
use crate::common::json::list;

/// `app` lacks frame pointers, and runs `filter`. Process 9 only wakes it. Each notice has its
/// topic as its text.
fn recording() -> Scratch {
    let scratch = Scratch::new();
    let app = Binary::write(scratch.path("app"), &["main:5", "work:11"]);
    let filter = Program::new(7, XDP, "filter").with_code(&["filter:20 | count++;"]);
    let mut file = Synthetic::new();
    file.load(&filter)
        .thread(9, 9, "node")
        .thread(2, 2, "plain")
        .map(&app)
        .samples(50, &["work:11", "main"]);
    file.thread(1, 1, "app").map(&app).samples(50, &["filter:20", "do_syscall_64", "work:11"]);
    file.woken_by((9, 9), &["pipe_write"]).blocked(MS, &["pipe_read", "work:11", "main"]);
    let notices = [
        Notice::note(NoticeCode::CpuClock, "<recorder>"),
        Notice::note(NoticeCode::BpfMissed, "<probes>"),
        Notice::warning(NoticeCode::BpfLinesDropped, "<bpf>"),
        Notice::warning(NoticeCode::OffCpuLost, "<waits>"),
        Notice::warning(NoticeCode::MappingsUnreadable, "<waker>")
            .about(NoticeSubject::Processes(vec![9])),
        Notice::note(NoticeCode::UnknownInterpreter, "<other>")
            .about(NoticeSubject::Binaries(vec!["/bin/other".into()])),
        Notice::warning(NoticeCode::Throttled, "<all>"),
    ];
    notices.into_iter().for_each(|notice| _ = file.extension(Extension::Notice(notice)));
    file.thread_times(MS, MS, 0).save(scratch.path("perf.data"));
    scratch
}

#[test]
fn each_view_tells_its_own() {
    let scratch = recording();
    let told = |command: &str| {
        let ran = scratch.ok(&Vec::from_iter(command.split(' ')));
        let all = [
            "<recorder>",
            "<probes>",
            "<bpf>",
            "<waits>",
            "<waker>",
            "<other>",
            "<all>",
            "frame pointers",
        ];
        all.into_iter()
            .filter(|it| ran.stderr.contains(it) || ran.stdout.contains(it))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(told("report"), "<bpf> <waits> <all> frame pointers");
    assert_eq!(told("report --no-children -g none --sort comm"), "<waits> <all>");
    assert_eq!(
        told("report --view off-cpu --no-children -g none --sort waker-stack"),
        "<waits> <waker> <all>"
    );
    assert_eq!(told("report --view events --comms plain"), "<waits> <all>");
    assert_eq!(told("annotate filter"), "<bpf> <all>");
    assert_eq!(told("export -e cpu-clock --comms plain --format folded"), "<all>");
    assert_eq!(told("report --header-only"), "<recorder>");
    let json = scratch.ok(&["report", "--json", "--sort", "comm"]).json();
    assert_eq!(
        list(&json["notices"])
            .iter()
            .filter(|it| it["text"].as_str().unwrap().starts_with('<'))
            .count(),
        7
    );
}
