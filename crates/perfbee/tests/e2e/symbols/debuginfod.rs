//! Debian's debuginfod, and servers that misbehave. The real one listens on every address, so it
//! runs in a network of its own that has only loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

use super::stripped::record_stripped;
use super::{SCRIPT, Shown, assert_has_inlined_frames, build_id, install, shell};
use crate::support::{Ran, Running, Scratch, perfbee_path, run, succeed, wait_until};

const URL: &str = "http://127.0.0.1:8002";
const CLOSED_URL: &str = "http://user:secret@127.0.0.1:8003";

struct Server(Running);

impl Server {
    /// Serves the files in `served/`, and returns once it has the one with this build id.
    fn start(scratch: &Scratch, id: &str) -> Self {
        let serve = "ip link set lo up && touch isolated && exec debuginfod -p 8002 -d index -c 1 -F served";
        let mut command = scratch.command("unshare");
        let server = Self(Running::start(
            command.args(["-n", "sh", "-c", serve]).stdout(Stdio::null()).stderr(Stdio::null()),
        ));
        wait_until("the server has a network of its own", || scratch.path("isolated").exists());
        wait_until("the server has indexed its files", || {
            let url = format!("{URL}/buildid/{id}/debuginfo");
            run(server.beside(scratch).args(["curl", "-sfo", "/dev/null", &url])).code == Some(0)
        });
        server
    }

    fn beside(&self, scratch: &Scratch) -> Command {
        let mut command = scratch.command("nsenter");
        command
            .env_clear()
            .env("HOME", scratch.dir())
            .env("PATH", std::env::var_os("PATH").unwrap());
        command.args(["-n", "-t", &self.0.pid()]);
        command
    }

    fn perfbee(&self, scratch: &Scratch, urls: Option<&str>, args: &[&str]) -> Ran {
        let urls = urls.map(|urls| ("DEBUGINFOD_URLS", urls));
        succeed(self.beside(scratch).envs(urls).arg(perfbee_path()).args(args))
    }
}

#[test]
fn is_asked_only_when_the_variable_is_set() {
    host_only!();
    let scratch = record_stripped("callers", "mkdir served; mv app.debug served; cp app served");
    let id = build_id(&scratch, "app");
    let server = Server::start(&scratch, &id);
    let script = |urls| Shown::from(server.perfbee(&scratch, urls, &SCRIPT));
    let cached = scratch.path(&format!(".cache/debuginfod_client/{id}"));

    script(None).assert_unnamed("/app");
    script(Some("")).assert_unnamed("/app");
    assert!(!cached.exists());

    let unreachable = script(Some(CLOSED_URL));
    unreachable.assert_unnamed("/app");
    unreachable.assert_says(&["debuginfod failed", "127.0.0.1:8003"]);
    assert!(!unreachable.notices.contains("secret"), "{}", unreachable.notices);

    let both = format!("{CLOSED_URL} {URL}/");
    assert_has_inlined_frames(server.perfbee(&scratch, Some(&both), &["script", "--json"]));
    // From now on the cache answers.
    script(Some(CLOSED_URL)).samples_in("burn");

    // A cached file is checked like any other, and a binary that has gone is fetched too.
    install(&scratch, "callers_rebuilt", cached.join("debuginfo").to_str().unwrap());
    script(Some(CLOSED_URL)).assert_unnamed("/app");
    fs::remove_file(scratch.path("app")).unwrap();
    script(Some(URL)).samples_in("burn");
    shell(&scratch, &format!("cmp served/app {}/executable", cached.display()));
}

/// Serves on loopback. Returns its URL, and the lines of each request that it gets.
fn serve(answer: fn(&mut TcpStream)) -> (String, Receiver<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (requests, received) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let _ = requests.send(lines.take_while(|line| !line.is_empty()).collect());
            answer(&mut client);
        }
    });
    (url, received)
}

fn script_with(scratch: &Scratch, variables: &[(&str, &str)]) -> Shown {
    let mut command = scratch.perfbee(&SCRIPT);
    succeed(command.env_clear().env("HOME", scratch.dir()).envs(variables.iter().copied())).into()
}

#[test]
fn a_download_that_stalls_or_trickles_is_given_up_and_leaves_nothing() {
    host_only!();
    const START: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 100000000\r\n\r\n\x7fELF";
    let stalls = |client: &mut TcpStream| {
        client.write_all(START).unwrap();
        let _ = std::io::copy(client, &mut std::io::sink());
    };
    let trickles = |client: &mut TcpStream| {
        client.write_all(START).unwrap();
        while client.write_all(b"x").is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
    };
    let scratch = record_stripped("callers", "rm app.debug");
    for answer in [stalls, trickles] {
        let (url, requests) = serve(answer);
        let shown =
            script_with(&scratch, &[("DEBUGINFOD_URLS", &url), ("DEBUGINFOD_TIMEOUT", "1")]);
        shown.assert_says(&["debuginfod failed", &url]);
        assert!(requests.try_iter().count() <= 1);
        assert_eq!(shell(&scratch, "find . -path './.cache/*' -type f"), "");
    }
}

#[test]
fn a_miss_is_remembered_for_as_long_as_the_cache_says() {
    host_only!();
    let scratch = record_stripped("callers", "rm app.debug");
    let id = build_id(&scratch, "app");
    let asks = |(url, requests): &(String, Receiver<Vec<String>>)| {
        script_with(&scratch, &[("DEBUGINFOD_URLS", url)]).assert_unnamed("/app");
        requests.try_iter().filter(|request| request[0].contains(&id)).count()
    };
    let broken = serve(|it| drop(it.write_all(b"HTTP/1.0 503 Busy\r\n\r\n")));
    assert_eq!([asks(&broken), asks(&broken)], [1, 1]);

    let server = serve(|it| drop(it.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n")));
    assert_eq!([asks(&server), asks(&server)], [1, 0]);
    let mark = format!(".cache/debuginfod_client/{id}/debuginfo");
    assert_eq!(fs::read(scratch.path(&mark)).unwrap(), b"");
    shell(&scratch, &format!("touch -d '-11 minutes' {mark}"));
    assert_eq!([asks(&server), asks(&server)], [1, 0]);
    fs::write(scratch.path(".cache/debuginfod_client/cache_miss_s"), "0\n").unwrap();
    assert_eq!(asks(&server), 1);
}

#[test]
fn the_headers_file_is_sent_and_never_shown() {
    host_only!();
    let scratch = record_stripped("callers", "rm app.debug");
    let text = "\u{feff}Authorization: Bearer a:b\r\n  \nbare-secret\nX-Team:profiling";
    fs::write(scratch.path("headers"), text).unwrap();
    let (url, requests) = serve(|it| drop(it.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n")));
    let variables = [("DEBUGINFOD_URLS", url.as_str()), ("DEBUGINFOD_HEADERS_FILE", "headers")];
    let shown = script_with(&scratch, &variables);
    let request = requests.try_recv().unwrap();
    for header in ["authorization: Bearer a:b", "x-team: profiling"] {
        assert!(request.iter().any(|line| line == header), "{request:?}");
    }
    shown.assert_says(&["DEBUGINFOD_HEADERS_FILE", "line 3"]);
    assert!(!shown.notices.contains("secret"), "{}", shown.notices);
}
