//! Who may ask, and for how much.

use std::io::Read;

use super::Workload;
use super::server::{Answer, Server, TOKEN, write_token};
use crate::support::Scratch;

fn quiet_server(scratch: &Scratch, flags: &[&str]) -> (Server, Workload) {
    let service = Workload::service(scratch);
    (
        Server::start(scratch, &[&["--metrics", "none", "-p", &service.pid()], flags].concat()),
        service,
    )
}

#[track_caller]
fn answers(server: &Server, line: &str, headers: &str, status: u16, part: &str) {
    let answer = Answer::read(server.send(&format!("{line} HTTP/1.1\r\n{headers}\r\n")));
    assert_eq!(answer.status, status, "{line} with {headers:?}: {}", answer.text());
    assert!(answer.text().contains(part), "{line}: {}", answer.text());
}

#[test]
fn only_a_local_name_is_answered() {
    host_only!();
    let scratch = Scratch::new();
    let (server, _service) = quiet_server(&scratch, &[]);
    for host in ["localhost", "LOCALHOST:80", "127.0.0.1:4233", "[::1]:4233"] {
        answers(&server, "GET /healthz", &format!("Host: {host}\r\n"), 200, "ok");
    }
    for host in
        ["page.invalid", "localhost.invalid", "127.0.0.1.invalid", "page.invalid@localhost", ""]
    {
        answers(&server, "GET /metrics", &format!("Host: {host}\r\n"), 403, "Host header");
    }
    answers(&server, "GET /metrics", "", 403, "Host header");
    answers(
        &server,
        "GET /metrics",
        "Host: localhost\r\nHost: page.invalid\r\n",
        403,
        "Host header",
    );
    answers(
        &server,
        "GET /metrics",
        "Host: localhost\r\nSec-Fetch-Site: cross-site\r\n",
        403,
        "web page",
    );
    assert_eq!(server.metrics().value("perfbee_requests_refused_total"), 8.0);
}

#[test]
fn a_saved_token_and_a_time_with_a_unit_are_understood() {
    host_only!();
    let scratch = Scratch::new();
    std::fs::write(scratch.path("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let flags = ["--token-file", "token", "--linger", "1m", "--metrics", " none\n"];
    let (server, _service) = quiet_server(&scratch, &flags);
    assert_eq!(Answer::read(server.ask("/debug/pprof/profile?seconds=%201s")).status, 200);
}

#[test]
fn a_token_guards_everything_but_the_health_check() {
    host_only!();
    let scratch = Scratch::new();
    write_token(&scratch, "token");
    let (server, _service) = quiet_server(&scratch, &["--token-file", "token"]);
    let with = |token: &str| format!("Host: node.invalid\r\nAuthorization: Bearer {token}\r\n");
    for path in ["/", "/metrics", "/debug/pprof/profile", "/debug/pprof/wall", "/other"] {
        answers(&server, &format!("GET {path}"), "Host: localhost\r\n", 401, "Bearer");
    }
    for wrong in ["", &TOKEN[..20], &format!("{TOKEN}s"), &TOKEN.replace('a', "b")] {
        answers(&server, "GET /metrics", &with(wrong), 401, "Bearer");
    }
    answers(&server, "GET /metrics", &with(TOKEN), 200, "perfbee_build_info");
    answers(&server, "GET /healthz", "Host: node.invalid\r\n", 200, "ok");
    assert!(!server.log().contains(TOKEN));
}

#[test]
fn a_request_beyond_a_limit_is_told_the_limit() {
    host_only!();
    let scratch = Scratch::new();
    let (server, _service) = quiet_server(&scratch, &[]);
    let host = "Host: localhost\r\n";
    for query in
        ["seconds=0", "seconds=301", "seconds=-1", "seconds=1.5", "second=1", "seconds=1&seconds=2"]
    {
        answers(&server, &format!("GET /debug/pprof/wall?{query}"), host, 400, "from 1 to 300");
    }
    answers(&server, "GET /debug/pprof/heap", host, 404, "/debug/pprof/wall");
    answers(&server, "DELETE /metrics", host, 405, "GET");
    answers(
        &server,
        "GET /metrics",
        &format!("{host}Content-Length: 1000000000\r\n"),
        413,
        "no body",
    );
    answers(&server, "GET /metrics", &format!("{host}Padding: {}\r\n", "x".repeat(9000)), 431, "");
    answers(&server, "not a request", "", 400, "");
    assert_eq!(server.metrics().value("perfbee_captures_started_total"), 0.0);

    let waiting: Vec<_> = (0..16).map(|_| server.ask("/debug/pprof/profile?seconds=300")).collect();
    server.wait_for("perfbee_profiles_in_progress", 16.0);
    answers(&server, "GET /debug/pprof/profile?seconds=1", host, 429, "16 profiles");
    drop(waiting);
    server.wait_for("perfbee_profiles_in_progress", 0.0);
}

#[test]
fn slow_clients_hold_up_no_one() {
    host_only!();
    let scratch = Scratch::new();
    let (server, _service) = quiet_server(&scratch, &[]);
    let profile = server.ask("/debug/pprof/profile?seconds=2");
    server.wait_for("perfbee_captures_started_total", 1.0);
    let mut slow: Vec<_> = (0..100).map(|_| server.send("GET /metrics HTTP/1.1\r\nHo")).collect();
    // There are 64 places, so the oldest made room.
    assert!(server.metrics().value("perfbee_requests_refused_total") >= 36.0);
    assert!(!matches!(slow[0].read(&mut [0]), Ok(1..)));
    assert_eq!(Answer::read(profile).status, 200);
    // The rest are dropped when their time is up.
    let mut answer = Vec::new();
    slow[99].read_to_end(&mut answer).unwrap();
    assert!(!answer.starts_with(b"HTTP/1.1 200"));
}
