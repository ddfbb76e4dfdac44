//! How the server starts and ends.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use super::Workload;
use super::server::{Answer, Server};
use crate::support::{Scratch, run};

#[test]
fn what_cannot_work_is_refused_before_the_command_runs() {
    host_only!();
    let scratch = Scratch::new();
    fs::write(scratch.path("short"), "secret\n").unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let free = "127.0.0.1:0";
    for (listen, flags, part) in [
        ("0.0.0.0:0", &[][..], "--token-file"),
        ("[::]:0", &[], "--token-file"),
        (":4233", &[], "IP:PORT"),
        (&taken, &[], "in use"),
        (free, &["--token-file", "absent"], "absent"),
        (free, &["--token-file", "short"], "16 to 1024"),
        (free, &["--token-file", "/dev/zero"], "16 to 1024"),
        (free, &["--metrics", "events", "-e", "no-such-event"], "no-such-event"),
        (free, &["--metrics", "events", "-e", "cs,cs"], "twice"),
        (free, &["--metrics", "none", "-e", "cs"], "`events`"),
        (free, &["--metrics", "none", "--bpf-object", "absent.o"], "absent.o"),
    ] {
        let line = scratch
            .refused(&[&["serve", "--listen", listen], flags, &["--", "touch", "ran"]].concat());
        assert!(line.contains(part), "{flags:?}: {line}");
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn it_ends_with_its_command_and_passes_on_the_status() {
    host_only!();
    let flags =
        ["serve", "--listen", "localhost:0", "--metrics", "none", "--", "sh", "-c", "exit 7"];
    assert_eq!(run(&mut Scratch::new().perfbee(&flags)).code, Some(7));
}

#[test]
fn it_ends_on_a_signal_or_with_its_process_while_a_profile_is_taken() {
    host_only!();
    for by_signal in [true, false] {
        let scratch = Scratch::new();
        let service = Workload::service(&scratch);
        let mut server = Server::start(&scratch, &["--metrics", "none", "-p", &service.pid()]);
        let _profile = server.ask("/debug/pprof/wall?seconds=300");
        assert_eq!(Answer::read(server.ask("/healthz")).text(), "ok\n");
        if by_signal {
            server.process.signal(Signal::TERM)
        } else {
            drop(service)
        }
        assert_eq!(server.process.0.wait().unwrap().code(), Some(0));
    }
}
