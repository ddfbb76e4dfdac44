//! perfbee in a terminal of its own.

use std::fs;
use std::time::{Duration, Instant};

use super::{Scratch, perfbee_path, run, succeed};

/// The shell does not repair the terminal, so what perfbee left of it can be seen.
const WRAPPER: &str = r#"stty -g >modes-before
sh -c 'echo $$ >pid; exec "$@"' sh "$@"
echo $? >status.new; stty -g >modes-after; mv status.new status; read -r line"#;

pub struct Terminal<'a> {
    scratch: &'a Scratch,
}

impl<'a> Terminal<'a> {
    pub fn start(scratch: &'a Scratch, (width, height): (u16, u16), args: &[&str]) -> Self {
        let terminal = Self { scratch };
        for file in ["pid", "status", "socket"] {
            let _ = fs::remove_file(scratch.path(file));
        }
        let (width, height, perfbee) = (width.to_string(), height.to_string(), perfbee_path());
        let start = ["new-session", "-d", "-x", &width, "-y", &height, "sh", "-c", WRAPPER, "sh"];
        terminal.tmux(&[&start[..], &[perfbee.to_str().unwrap()], args].concat());
        terminal
    }

    fn command(&self, args: &[&str]) -> std::process::Command {
        let mut tmux = self.scratch.command("tmux");
        tmux.env_remove("TMUX")
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.scratch.path("socket"));
        tmux.args(args);
        tmux
    }

    #[track_caller]
    pub fn tmux(&self, args: &[&str]) -> String {
        succeed(&mut self.command(args)).stdout
    }

    /// Presses the keys with these names, or types these words.
    pub fn press(&self, keys: &[&str]) -> &Self {
        self.tmux(&[&["send-keys"], keys].concat());
        self
    }

    /// The screen once it is as wanted, or else the last one.
    fn watch(&self, seconds: u64, is_wanted: impl Fn(&str) -> bool) -> Result<String, String> {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let mut before = String::new();
        while Instant::now() < deadline {
            let screen = self.tmux(&["capture-pane", "-p"]);
            // A screen that has just changed may be half drawn.
            if screen == before && is_wanted(&screen) {
                return Ok(screen);
            }
            before = screen;
            std::thread::sleep(Duration::from_millis(30));
        }
        Err(before)
    }

    /// The limit only ends a test that hangs.
    #[track_caller]
    pub fn wait(&self, what: &str, is_wanted: impl Fn(&str) -> bool) -> String {
        self.watch(90, is_wanted).unwrap_or_else(|screen| panic!("never saw {what}:\n{screen}"))
    }

    /// Presses `keys` until they select `text`. On a loaded machine, they may meet an interval of
    /// `top` that lacks the row which they are looking for.
    #[track_caller]
    pub fn goes_to(&self, keys: &[&str], text: &str) -> String {
        let attempt = |_| self.press(keys).watch(3, |screen| has_selected(screen, text)).ok();
        (0..20).find_map(attempt).unwrap_or_else(|| self.selects(text))
    }

    #[track_caller]
    pub fn sees(&self, text: &str) -> String {
        self.wait(text, |screen| screen.contains(text))
    }

    /// Waits for the selected row to hold `text`, and returns the screen.
    #[track_caller]
    pub fn selects(&self, text: &str) -> String {
        self.wait(text, |screen| has_selected(screen, text))
    }

    pub fn pid(&self) -> rustix::process::Pid {
        let pid = fs::read_to_string(self.scratch.path("pid")).unwrap();
        rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap()
    }

    /// Waits for perfbee to end, checks that the terminal is as it was, and returns the status.
    #[track_caller]
    pub fn ends(&self) -> i32 {
        let read = |file| fs::read_to_string(self.scratch.path(file));
        self.wait("the end", |_| {
            let state = self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]);
            read("status").is_ok() && state == "0 1\n"
        });
        assert_eq!(read("modes-before").unwrap(), read("modes-after").unwrap());
        read("status").unwrap().trim().parse().unwrap()
    }
}

fn has_selected(screen: &str, text: &str) -> bool {
    screen.lines().any(|line| line.starts_with('>') && line.contains(text))
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        run(&mut self.command(&["kill-server"]));
    }
}
