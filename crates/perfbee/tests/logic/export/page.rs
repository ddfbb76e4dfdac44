//! The page and the picture, used with a mouse and a keyboard in Chromium.

use serde_json::Value;
use synthetic::{Binary, MILLISECOND, Program, Synthetic, XDP};

use crate::common::Scratch;
use crate::common::chromium::Chromium;
use crate::common::exports::{export, report};
use crate::common::page::{open, width};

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

#[test]
fn without_stacks_the_page_warns_that_helpers_are_not_counted() {
    let mut file = Synthetic::new();
    file.without_stacks().load(&Program::new(1, XDP, "filter")).samples(10, &["filter"]);
    let scratch = Scratch::with(&file);
    let notices = open(&scratch).text("#notices");
    assert!(notices.contains("not charged for the helpers"), "{notices}");
}

#[test]
fn the_keyboard_zooms_searches_inverts_filters_and_changes_the_theme() {
    let scratch = known_tree();
    let mut browser = open(&scratch);
    browser.press("Escape");
    for key in ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight"] {
        browser.press(key);
    }
    assert_eq!(browser.text("#status"), "function_2 · [kernel.kallsyms] · 3.00 µs, 30.00%");
    browser.press("Enter");
    assert_eq!(width(&mut browser, "function_3"), 1.0);
    browser.press("Escape");
    assert_eq!(width(&mut browser, "function_3"), 0.3);

    browser.press("/");
    browser.type_text("function_[23]");
    assert_eq!(browser.text("#matched"), "50.00% matched");
    browser.press("Escape");
    assert_eq!(browser.text("#matched"), "");

    browser.press("i");
    assert_eq!(
        ["function_3", "function_2", "function_4"].map(|name| width(&mut browser, name)),
        [0.5, 0.3, 0.2]
    );

    browser.eval("byId('threads').focus()");
    browser.type_text("thread_2");
    assert_eq!(browser.text("#total"), "2.00 µs of cpu-clock, filtered from 10.00 µs");
    assert_eq!(["function_1", "function_4"].map(|name| width(&mut browser, name)), [0.0, 1.0]);

    browser.press("Escape");
    let looks = "[getComputedStyle(document.body).backgroundColor, byId('graph').toDataURL()]";
    let light = browser.eval(looks);
    browser.press("t");
    let dark = browser.eval(looks);
    assert!(light[0] != dark[0] && light[1] != dark[1]);
    assert_eq!(browser.mishaps, [] as [Value; 0]);
}

#[test]
fn the_page_switches_between_cpu_off_cpu_and_wall() {
    let scratch = every_kind_of_time();
    let mut browser = open(&scratch);
    assert_eq!(browser.text("#views"), "CPUOff-CPUWall");
    assert_eq!(browser.text("#views [aria-pressed=true]"), "Wall");
    browser.click("byId('search')");
    browser.type_text("^.blocked.$");
    for (index, view) in ["cpu", "off-cpu", "wall"].into_iter().enumerate() {
        browser.click(&format!("byId('views').children[{index}]"));
        assert_eq!(
            browser.eval("page.costs.total"),
            report(&scratch, &["--view", view]).1,
            "{view}"
        );
        assert_eq!(browser.text("#matched") == "0.00% matched", view == "cpu", "{view}");
    }
    assert_eq!(browser.mishaps, [] as [Value; 0]);
}

#[test]
fn each_kind_of_time_has_its_own_colour_in_both_themes() {
    let mut browser = open(&every_kind_of_time());
    // The hue at the top of the widest frame of each kind, above its text.
    let hues = "['user', 'kernel', 'bpf', 'blocked', 'runnable'].map(kind => {
        const boxes = page.graph.boxes.filter(box => page.profile.functions[box.frame.func].kind === kind);
        const box = boxes.sort((a, b) => b.width - a.width)[0];
        const pen = page.graph.canvas.getContext('2d');
        const [r, g, b] = pen.getImageData(box.x + box.width / 2, box.frame.depth * ROW + 1, 1, 1).data;
        return Math.atan2(Math.sqrt(3) * (g - b), 2 * r - g - b) * 180 / Math.PI;
    })";
    for _ in 0..2 {
        let mut hues: Vec<f64> = serde_json::from_value(browser.eval(hues)).unwrap();
        hues.sort_by(f64::total_cmp);
        assert!(hues.windows(2).all(|pair| pair[1] - pair[0] > 15.0), "{hues:?}");
        browser.press("t");
    }
}

#[test]
fn a_click_zooms_the_picture() {
    let (scratch, mut browser) = (known_tree(), Chromium::start());
    browser.open(&export(&scratch, "out.svg", &[]));
    let named = |name: &str| {
        format!(
            "[...document.querySelectorAll('#frames > svg')].find(it => it.textContent.startsWith({name:?}))"
        )
    };
    browser.click(&format!("{}.querySelector('rect')", named("thread_1")));
    let width: f64 = serde_json::from_value(
        browser.eval(&format!("parseFloat({}.getAttribute('width'))", named("function_1"))),
    )
    .unwrap();
    assert!((width - 62.5).abs() < 0.01, "{width}");
}

/// The worst case: no two stacks are alike, and neither are the periods.
#[test]
fn a_million_samples_fit_in_ten_megabytes() {
    let mut file = Synthetic::new();
    let mut state = 1_u64;
    let mut random = |below: u64| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    let mut total = 0;
    for _ in 0..1_000_000 {
        let stack = [random(2000), random(2000), random(2000), random(100), random(10)];
        let period = 700_000 + random(100_000);
        file.numbered_sample(1 + random(16) as u32, &stack, period);
        total += period;
    }
    let scratch = Scratch::with(&file);
    let mut browser = open(&scratch);
    let size = std::fs::metadata(scratch.path("out.html")).unwrap().len();
    assert!(size < 10_000_000, "{size}");
    assert_eq!(browser.eval("page.costs.total"), total);
    assert!(browser.text("#notices").contains("[rare callers]"));
}
