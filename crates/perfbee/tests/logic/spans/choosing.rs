//! `--min-span`, `--span-id`, `--parent` and the other choices among waits.

use perfdata::extension::{BLOCKED_EVENT, wait_flag};
use serde_json::json;
use synthetic::{MILLISECOND as MS, Synthetic};

use super::{folded, server};
use crate::common::Scratch;
use crate::common::json::{rows, with};

#[test]
fn every_view_has_only_the_chosen_spans() {
    let scratch = Scratch::with(&server(20));
    let (running, blocked) = ("front;serve;parse 4", "front;serve;pipe_read;[blocked] 66");
    for flags in [["--min-span", " 20 ms"], ["--span-id", "20, 10"]] {
        assert_eq!(folded(&scratch, "wall", &flags), [running, blocked]);
        assert_eq!(folded(&scratch, "cpu", &flags), [running]);
        assert_eq!(folded(&scratch, "off-cpu", &flags), [blocked]);
        let (rows, _) = rows(
            &scratch,
            "symbol",
            &[&flags[..], &["--view", "events", "--no-children"]].concat(),
        );
        assert_eq!(
            json!([rows.len(), rows[0]["symbol"], rows[0]["percent"]]),
            json!([1, "parse", 100.0])
        );
        assert_eq!(scratch.ok(&[&["script", "--json"], &flags[..]].concat()).json_lines().len(), 6);
    }
    assert!(
        scratch
            .refused(&["report", "--span-id", "21"])
            .contains("no span 21: the recording has 20")
    );
    assert!(scratch.refused(&["report", "--min-span", "1s"]).contains("took 35.000 ms"));
    let plain = Scratch::with(&Synthetic::example());
    assert!(plain.refused(&["report", "--min-span", "1"]).contains("record with --span"));
    assert!(
        plain.refused(&["report", "--view", "critical-path"]).contains("record with --timeline")
    );
}

#[test]
fn parent_groups_a_report_as_in_perf_and_keeps_samples_in_every_view() {
    let scratch = Scratch::with(&Synthetic::example());
    let parents = |flags: &[&str]| {
        let (rows, _) = rows(&scratch, "dso", &[&["--no-children", "-g", "none"], flags].concat());
        json!(Vec::from_iter(rows.iter().map(|row| json!([row["parent"], row["percent"]]))))
    };
    assert_eq!(
        parents(&["-p", "^look|insert"]),
        json!([["lookup", 60.0], ["insert", 20.0], ["[other]", 20.0]])
    );
    assert_eq!(parents(&["-x", "-p", "insert"]), json!([["insert", 20.0]]));
    assert_eq!(folded(&scratch, "events", &["--parent", "insert"]).len(), 1);
    assert_eq!(scratch.ok(&["script", "-G", "--parent", "insert"]).stdout.lines().count(), 20);
    assert!(
        scratch.refused(&["export", "--parent", "absent"]).contains("matches `absent` of --parent")
    );
    assert!(scratch.refused(&["report", "-p", "("]).contains("no regular expression"));

    let flags = ["--view", "off-cpu", "--no-children", "-xp", "^lock"];
    let (rows, _) = rows(&Scratch::with(&server(20)), "waker", &flags);
    assert_eq!(
        json!([rows.len(), rows[0]["waker"], rows[0]["period"]]),
        json!([1, "3:holder", 60 * MS])
    );
}

#[test]
fn shares_of_time_and_lengths_choose_waits() {
    let mut file = Synthetic::new();
    file.thread(1, 1, "app").blocked(80 * MS, &["first"]).blocked(20 * MS, &["second"]);
    file.thread_times(0, 100 * MS, 0).recorded_by("perfbee record", 100 * MS);
    let scratch = Scratch::with(&file);
    assert_eq!(folded(&scratch, "off-cpu", &["--time", "0%-25%"]), ["app;first;[blocked] 25"]);
    let long = scratch.ok(&["script", "--min-wait", "30ms"]).stdout;
    assert!(long.contains("first") && !long.contains("second"), "{long}");
}

#[test]
fn wakers_are_named_by_their_source() {
    let mut file = Synthetic::new();
    file.thread(2, 2, "sender").thread(1, 1, "app");
    let interrupts: [(&str, &[&str]); 3] = [
        ("timer", &["complete_signal", "posix_timer_fn", "__hrtimer_run_queues"]),
        ("disk", &["wake_page_function", "mpage_end_io", "blk_done_softirq", "handle_softirqs"]),
        (
            "network",
            &["pollwake", "sock_def_readable", "tcp_v4_rcv", "net_rx_action", "handle_softirqs"],
        ),
    ];
    for (site, frames) in interrupts {
        let stack = [&["try_to_wake_up"], frames, &["common_interrupt", "victim"]].concat();
        file.woken_by((2, 2), &stack).blocked(MS, &[site]);
    }
    let plumbing =
        ["try_to_wake_up", "ep_autoremove_wake_function", "__wake_up_sync", "ep_poll_callback"];
    file.woken_by(
        (2, 2),
        &[&plumbing[..], &["sock_def_readable", "unix_stream_sendmsg", "reply"]].concat(),
    );
    file.blocked(MS, &["epoll"]);
    file.open_wait(MS, &["idle"]).wait(BLOCKED_EVENT, MS, wait_flag::IO, &["unseen"]);
    let (rows, _) = rows(
        &Scratch::with(&file),
        "symbol,waker,waker-stack",
        &["--view", "off-cpu", "--no-children"],
    );
    for (source, _) in interrupts {
        assert_eq!(with(&rows, "symbol", source)["waker"], format!("[interrupt] {source}"));
    }
    assert_eq!(with(&rows, "symbol", "epoll")["waker_stack"], "unix_stream_sendmsg <- reply");
    assert_eq!(with(&rows, "symbol", "idle")["waker"], "[still waiting]");
    assert_eq!(with(&rows, "symbol", "unseen")["waker"], "[unknown]");
}
