//! Debian's debuginfod. It listens on every address, so it runs in a network of its own that has
//! only loopback.

use std::fs;
use std::process::{Command, Stdio};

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
