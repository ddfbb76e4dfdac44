//! A server that the test started, and a client for it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::packaged;
use super::pprof::Profile;
use crate::support::{Running, Scratch, guest, perfbee_path, wait_until, workload};

pub const TOKEN: &str = "a-token-only-for-this-test";

pub struct Server {
    pub process: Running,
    pub address: String,
    log: PathBuf,
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

/// The text of `/metrics`.
pub struct Metrics(pub String);

/// The flags of `confine` for the user, capabilities and limit of the systemd unit.
fn as_the_unit() -> Vec<&'static str> {
    let unit = packaged("perfbee.service");
    assert!(unit.contains("\nDynamicUser=yes\n") && unit.contains("\nLimitMEMLOCK=infinity\n"));
    let granted = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let numbers = granted.split(' ').map(|name| match name {
        "CAP_DAC_READ_SEARCH" => "2",
        "CAP_SYS_PTRACE" => "19",
        "CAP_SYS_ADMIN" => "21",
        "CAP_SYSLOG" => "34",
        other => panic!("add the number of {other}"),
    });
    // A host may not let the limit be raised.
    let limit = guest().into_iter().flat_map(|_| ["-l", "-1"]);
    limit.chain(["-u", "61234"]).chain(numbers.flat_map(|number| ["-c", number])).collect()
}

pub fn write_token(scratch: &Scratch, name: &str) {
    let file = File::options().create_new(true).write(true).mode(0o600).open(scratch.path(name));
    writeln!(file.unwrap(), "{TOKEN}").unwrap();
}

/// The rest of the first whole line of `log` that has `marker`, once there is one.
pub fn wait_for_line(process: &mut Running, log: &Path, marker: &str) -> String {
    let mut found = None;
    wait_until(marker, || {
        let has_ended = process.0.try_wait().unwrap().is_some();
        let text = fs::read_to_string(log).unwrap();
        found =
            text.split_once(marker).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
        assert!(found.is_some() || !has_ended, "it has ended:\n{text}");
        found.is_some()
    });
    found.unwrap()
}

impl Server {
    pub fn start(scratch: &Scratch, args: &[&str]) -> Self {
        let log = scratch.path("serve.log");
        let mut command = scratch.command(workload("confine"));
        command.args(as_the_unit()).arg(perfbee_path()).args(["serve", "--listen", "127.0.0.1:0"]);
        let mut process = Running::start(command.args(args).stderr(File::create(&log).unwrap()));
        let address = wait_for_line(&mut process, &log, "listening on http://");
        Self { process, address, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Connects, and sends these bytes.
    pub fn send(&self, request: &str) -> TcpStream {
        // If two CPUs handle the handshake's last packet and the request at once, Linux may reset
        // the connection, or queue it and never wake the server. Emulation makes that likely.
        let (allowed, mut this_cpu) = (sched_getaffinity(None).unwrap(), CpuSet::new());
        this_cpu.set(sched_getcpu());
        sched_setaffinity(None, &this_cpu).unwrap();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        sched_setaffinity(None, &allowed).unwrap();
        stream
    }

    pub fn ask(&self, path: &str) -> TcpStream {
        let address = &self.address;
        self.send(&format!(
            "GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
        ))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics(String::from_utf8(Answer::read(self.ask("/metrics")).ok()).unwrap())
    }

    #[track_caller]
    pub fn profile(&self, kind: &str, seconds: u32) -> Profile {
        Profile::read(self.ask(&format!("/debug/pprof/{kind}?seconds={seconds}")))
    }

    #[track_caller]
    pub fn wait_for(&self, series: &str, value: f64) {
        wait_until(&format!("{series} is {value}"), || {
            std::thread::sleep(Duration::from_millis(40));
            self.metrics().value(series) == value
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
            // If it hangs, this says where.
            let threads = fs::read_dir(format!("/proc/{}/task", self.process.pid()));
            for thread in threads.into_iter().flatten().flatten() {
                for name in ["stat", "syscall", "stack"] {
                    eprint!("{}", fs::read_to_string(thread.path().join(name)).unwrap_or_default());
                }
            }
        }
    }
}

impl Answer {
    #[track_caller]
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // A server that refuses a request before reading it all resets the connection after its answer.
        let outcome = stream.read_to_end(&mut bytes);
        let head = bytes.windows(4).position(|window| window == b"\r\n\r\n");
        let head = head.unwrap_or_else(|| panic!("no answer: {outcome:?}"));
        let status = str::from_utf8(&bytes[9..12]).unwrap().parse().unwrap();
        Self { status, body: bytes.split_off(head + 4) }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn ok(self) -> Vec<u8> {
        assert_eq!(self.status, 200, "{}", self.text());
        self.body
    }
}

impl Metrics {
    /// `series` is the name with all its labels, as they are written.
    #[track_caller]
    pub fn value(&self, series: &str) -> f64 {
        let value = self.0.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in\n{}", self.0)).parse().unwrap()
    }

    pub fn count(&self, start: &str) -> usize {
        self.0.lines().filter(|line| line.starts_with(start)).count()
    }
}
