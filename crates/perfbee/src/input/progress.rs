//! A progress bar on the terminal, for reading that takes long.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const QUIET_FOR: Duration = Duration::from_millis(400);

/// It clears itself when dropped, and draws nothing unless standard error is a terminal.
pub struct Progress {
    began: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new() -> Self {
        Self { began: Instant::now(), bar: None }
    }

    /// A pipe has no size, and gets no bar: its writer may be printing too.
    pub fn show(&mut self, (done, size): (u64, Option<u64>)) {
        if let Some(size) = size.filter(|_| self.began.elapsed() > QUIET_FOR) {
            self.bar.get_or_insert_with(|| bar(size)).set_position(done);
        }
    }
}

fn bar(size: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(size).with_style(style).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_reading_of_a_file_has_a_bar() {
        let shown = |began, size| {
            let mut progress = Progress { began, bar: None };
            progress.show((30, size));
            progress.bar.map(|bar| (bar.position(), bar.length()))
        };
        let (long_ago, not_yet) =
            (Instant::now() - 2 * QUIET_FOR, Instant::now() + 100 * QUIET_FOR);
        assert_eq!(shown(long_ago, Some(90)), Some((30, Some(90))));
        assert_eq!(shown(long_ago, None), None);
        assert_eq!(shown(not_yet, Some(90)), None);
    }
}
