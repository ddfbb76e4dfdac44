//! The page, used with a mouse and a keyboard in Chromium.

mod address;
mod figures;
mod graph;
mod source;
mod timeline;

use serde_json::Value;
use synthetic::{Binary, MILLISECOND, Program, Synthetic, XDP};

use crate::common::Scratch;
use crate::common::chromium::Chromium;

/// Starting a browser takes longer than a check does.
fn in_one_browser(checks: &[fn(&mut Chromium)]) {
    let mut browser = Chromium::start();
    for check in checks {
        check(&mut browser);
        assert_eq!(browser.mishaps, [] as [Value; 0]);
    }
}

fn every_kind_of_time() -> Scratch {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    (file.period, file.interval) = (MILLISECOND, MILLISECOND);
    file.thread(1, 1, "app").map(&Binary::write(scratch.path("app"), &["main"]));
    file.load(&Program::new(1, XDP, "filter")).samples(40, &["filter", "send", "main"]);
    file.blocked(30 * MILLISECOND, &["read", "main"]).runnable(20 * MILLISECOND, &["main"]);
    file.thread_times(40 * MILLISECOND, 30 * MILLISECOND, 20 * MILLISECOND);
    file.save(scratch.path("perf.data"));
    scratch
}

/// thread_1 has 0 → 1 (50%) and 0 → 2 → 3 (30%); thread_2 has 4 → 3 (20%).
fn known_tree() -> Scratch {
    let mut file = Synthetic::new();
    file.numbered_sample(1, &[1, 0], 5000);
    file.numbered_sample(1, &[3, 2, 0], 3000);
    file.numbered_sample(2, &[3, 4], 2000);
    Scratch::with(&file)
}
