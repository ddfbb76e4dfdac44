//! The critical paths of real programs.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::process::Signal;
use serde_json::Value;

use crate::common::json::{list, rows, with};
use crate::support::{Running, Scratch, run, succeed, wait_until, workload};

/// The folded stacks of the critical path, each with its nanoseconds.
fn path(scratch: &Scratch, flags: &[&str]) -> Vec<(String, u64)> {
    let args = [&["export", "--format", "folded", "--view", "critical-path"], flags].concat();
    let line =
        |line: &str| line.rsplit_once(' ').map(|(stack, ns)| (stack.into(), ns.parse().unwrap()));
    scratch.ok(&args).stdout.lines().map(|it| line(it).unwrap()).collect()
}

fn share(path: &[(String, u64)], part: &str) -> f64 {
    let sum =
        |part| path.iter().filter(|it| it.0.contains(part)).map(|it| it.1).sum::<u64>() as f64;
    sum(part) / sum("")
}

#[test]
fn a_slow_request_is_charged_to_the_holder_of_the_lock() {
    // In an emulator, handing a request on takes as long as the lock is held.
    host_only!();
    let (scratch, handoff) = (Scratch::new(), workload("handoff"));
    let span = format!("func:{handoff}:handle_request");
    scratch.ok(&["record", "-g", "-F", "999", "--span", &span, "--", &handoff, "200"]);
    let latency = scratch.ok(&["latency", "--json", "-n", "200"]).json();
    assert_eq!(latency["count"], 200);

    let spans = list(&latency["spans"][0]["slowest"]);
    let slow = spans.iter().filter(|span| span["id"].as_u64().unwrap() % 50 == 0);
    let length: u64 = slow.map(|span| span["length_ns"].as_u64().unwrap()).sum();
    let path = path(&scratch, &["--span-id", "50,100,150,200"]);
    assert_eq!(path.iter().map(|(_, ns)| ns).sum::<u64>(), length);
    assert!(share(&path, "hold_lock") >= 0.8 && share(&path, "bystander") < 0.03, "{path:#?}");
    let (heaviest, _) = path.iter().max_by_key(|(_, ns)| ns).unwrap();
    let threads: Vec<_> = heaviest.split(';').filter(|it| it.starts_with("[thread ")).collect();
    assert_eq!(threads, ["[thread front]", "[thread worker]", "[thread holder]"]);
}

#[test]
fn the_path_of_a_build_is_the_chain_of_jobs_that_sets_its_length() {
    host_only!();
    // However slow the machine is, `first` lasts until the others are done.
    const MAKEFILE: &str = "\
.PHONY: first second
all: second burn1 burn2 burn3
first: ; @./first -c 'until [ -e done ]; do sleep .05; done; sleep .3'
second: first ; @./second -c 'sleep .3; :'
burn1 burn2 burn3: ; @./burner -c 'i=0; while [ $$i -lt 60000 ]; do i=$$((i+1)); done; [ $@ != burn3 ] || :>done'
";
    let scratch = Scratch::new();
    fs::write(scratch.path("Makefile"), MAKEFILE).unwrap();
    for name in ["first", "second", "burner"] {
        std::os::unix::fs::symlink("/bin/sh", scratch.path(name)).unwrap();
    }
    let started = Instant::now();
    succeed(
        scratch
            .perfbee(&["record", "-g", "--timeline", "--", "make", "-j2"])
            .env_remove("MAKEFLAGS"),
    );
    let outer = started.elapsed().as_nanos() as u64;

    let (on_cpu, _) = rows(&scratch, "comm", &["--view", "cpu", "--no-children"]);
    assert_eq!(on_cpu[0]["comm"], "burner");
    let path = path(&scratch, &[]);
    let chain = share(&path, "[thread first]") + share(&path, "[thread second]");
    assert!(chain > 0.85 && share(&path, "burner") < 0.03, "{path:#?}");
    let threads = list(&scratch.ok(&["report", "--json"]).json()["events"][0]["threads"]);
    let is_make = |it: &&Value| it["comm"] == "make";
    let build =
        threads.iter().filter(is_make).map(|it| it["total_ns"].as_u64().unwrap()).max().unwrap();
    let length: u64 = path.iter().map(|(_, ns)| ns).sum();
    assert!(
        length.abs_diff(build) < build / 50 && (600_000_000..outer).contains(&length),
        "{length}"
    );
}

struct Postgres {
    programs: PathBuf,
    folder: PathBuf,
}

impl Postgres {
    /// It refuses to run as root.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        command.arg(self.programs.join(program)).current_dir(&self.folder).env("LC_ALL", "C");
        command
    }

    fn psql(&self) -> Command {
        let mut psql = self.command("psql");
        psql.args(["-XAtq", "-d", "postgres", "-U", "test", "-h"]).arg(&self.folder);
        psql
    }

    fn ask(&self, query: &str) -> String {
        run(self.psql().args(["-c", query])).stdout.trim().to_owned()
    }
}

#[test]
fn a_query_that_waits_for_a_row_leads_to_the_backend_that_holds_it() {
    host_only!();
    let scratch = Scratch::new();
    let version = fs::read_dir("/usr/lib/postgresql").unwrap().map(|it| it.unwrap().path()).max();
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::chown(folder.path(), Some(65534), None).unwrap();
    let server = Postgres { programs: version.unwrap().join("bin"), folder: folder.path().into() };
    succeed(server.command("initdb").args(["-N", "-A", "trust", "-U", "test", "data"]));
    let mut start = server.command("postgres");
    start.args(["-F", "-h", "", "-D", "data", "-k"]).arg(folder.path()).stderr(Stdio::null());
    let mut postmaster = Running::start(&mut start);
    wait_until("the server answers", || server.ask("select 1") == "1");
    server.ask("create table account as select 1 as id, 0 as balance");

    let span = format!("func:{}:PortalRun", server.programs.join("postgres").display());
    let record = [
        "record",
        "-g",
        "--span",
        &span,
        "-p",
        &postmaster.pid(),
        "--",
        "sh",
        "-c",
        ":>ready; read _",
    ];
    let mut recorder = Running::start(scratch.perfbee(&record).stdin(Stdio::piped()));
    wait_until("it records", || scratch.path("ready").exists());
    let mut holder = Running::start(server.psql().stdin(Stdio::piped()).stdout(Stdio::null()));
    let mut orders = holder.0.stdin.take().unwrap();
    writeln!(orders, "begin; update account set balance = 1;").unwrap();
    let backend =
        |state: &str| server.ask(&format!("select pid from pg_stat_activity where {state}"));
    wait_until("the row is locked", || {
        !backend("backend_xid is not null and state like 'idle in%'").is_empty()
    });
    let holder_pid = backend("backend_xid is not null and state like 'idle in%'");
    let mut waiter = Running::start(server.psql().args(["-c", "update account set balance = 2"]));
    wait_until("a query waits", || !backend("wait_event_type = 'Lock'").is_empty());
    let waiter_pid = backend("wait_event_type = 'Lock'");
    writeln!(orders, "select pg_sleep(1); commit;").unwrap();
    assert!(waiter.0.wait().unwrap().success());
    writeln!(recorder.0.stdin.take().unwrap()).unwrap();
    assert!(recorder.0.wait().unwrap().success());
    postmaster.signal(Signal::INT);
    postmaster.0.wait().unwrap();

    let latency = scratch.ok(&["latency", "--json", "--pid", &waiter_pid]).json();
    let slowest = &latency["spans"][0]["slowest"][0];
    assert_eq!((&latency["count"], slowest["mostly"]["pid"].to_string()), (&1.into(), holder_pid));
    let path = path(&scratch, &["--span-id", &slowest["id"].to_string()]);
    let (stack, time) = path
        .iter()
        .find(|(stack, _)| stack.contains("pg_sleep") && stack.contains("[timer]"))
        .unwrap();
    let (waiting, holding) = stack.rsplit_once("[thread postgres]").unwrap();
    assert!(
        waiting.contains(";ProcSleep;") && holding.contains(";pg_sleep;") && *time > 500_000_000,
        "{path:#?}"
    );
    let (by_waker, _) =
        rows(&scratch, "waker", &["--view", "off-cpu", "--no-children", "-xp", "ProcSleep"]);
    let by_holder = with(&by_waker, "waker", format!("{}:postgres", slowest["mostly"]["pid"]));
    assert_eq!(by_holder["parent"], "ProcSleep");
}
