//! The graph and its search, and the picture.

use synthetic::{Program, Synthetic, XDP};

use super::{every_kind_of_time, in_one_browser, known_tree};
use crate::common::Scratch;
use crate::common::chromium::Chromium;
use crate::common::exports::{export, report};
use crate::common::page::{open, visit, width};

#[test]
fn the_graph_answers_the_mouse_and_the_keyboard() {
    in_one_browser(&[
        without_stacks_the_page_warns_that_helpers_are_not_counted,
        the_keyboard_zooms_searches_inverts_filters_and_changes_the_theme,
        the_page_switches_between_cpu_off_cpu_and_wall,
        a_name_is_not_read_as_a_pattern,
        enter_goes_to_the_next_match,
        each_kind_of_time_has_its_own_colour_in_both_themes,
        a_click_zooms_the_picture,
    ]);
}

fn without_stacks_the_page_warns_that_helpers_are_not_counted(browser: &mut Chromium) {
    let mut file = Synthetic::new();
    file.without_stacks().load(&Program::new(1, XDP, "filter")).samples(10, &["filter"]);
    visit(browser, &Scratch::with(&file), &[]);
    let notices = browser.text("#notices");
    assert!(notices.contains("not charged for the helpers"), "{notices}");
}

fn the_keyboard_zooms_searches_inverts_filters_and_changes_the_theme(browser: &mut Chromium) {
    let scratch = known_tree();
    visit(browser, &scratch, &[]);
    browser.press("Escape");
    for key in ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight"] {
        browser.press(key);
    }
    assert_eq!(browser.text("#status"), "function_2 · [kernel.kallsyms] · 3.00 µs, 30.00%");
    browser.press("Enter");
    assert_eq!(width(browser, "function_3"), 1.0);
    browser.press("Escape");
    assert_eq!(width(browser, "function_3"), 0.3);

    browser.press("/");
    browser.type_text("function_[23]");
    assert_eq!(browser.text("#matched"), "50.00% matched");
    browser.press("Escape");
    assert_eq!(browser.text("#matched"), "");

    browser.press("i");
    assert_eq!(
        ["function_3", "function_2", "function_4"].map(|name| width(browser, name)),
        [0.5, 0.3, 0.2]
    );

    browser.eval("byId('threads').focus()");
    browser.type_text("thread_2");
    assert_eq!(browser.text("#total"), "2.00 µs of cpu-clock, filtered from 10.00 µs");
    assert_eq!(["function_1", "function_4"].map(|name| width(browser, name)), [0.0, 1.0]);

    browser.press("Escape");
    let looks = "[getComputedStyle(document.body).backgroundColor, byId('graph').toDataURL()]";
    let light = browser.eval(looks);
    browser.press("t");
    let dark = browser.eval(looks);
    assert!(light[0] != dark[0] && light[1] != dark[1]);
}

fn the_page_switches_between_cpu_off_cpu_and_wall(browser: &mut Chromium) {
    let scratch = every_kind_of_time();
    visit(browser, &scratch, &[]);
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
}

fn a_name_is_not_read_as_a_pattern(browser: &mut Chromium) {
    let matched = |browser: &mut Chromium, text: &str| {
        browser.press("/");
        browser.type_text(text);
        let matched = browser.text("#matched");
        browser.press("Escape");
        matched
    };
    visit(browser, &every_kind_of_time(), &[]);
    for text in ["[blocked]", " [Blocked] ", "read ", "re.d|absent"] {
        assert_eq!(matched(browser, text), "33.33% matched", "{text:?}");
    }
    // No frame has these names.
    visit(browser, &known_tree(), &[]);
    for text in ["[blocked]", "function()", "function|", "function("] {
        assert_eq!(matched(browser, text), "0.00% matched", "{text:?}");
    }
}

fn enter_goes_to_the_next_match(browser: &mut Chromium) {
    visit(browser, &known_tree(), &[]);
    browser.press("/");
    browser.type_text("function_3");
    for (place, share) in [("1 of 2", "30.00%"), ("2 of 2", "20.00%"), ("1 of 2", "30.00%")] {
        browser.press("Enter");
        assert_eq!(browser.text("#match-place"), place);
        let status = browser.text("#status");
        assert!(status.starts_with("function_3") && status.ends_with(share), "{status}");
    }
}

fn each_kind_of_time_has_its_own_colour_in_both_themes(browser: &mut Chromium) {
    visit(browser, &every_kind_of_time(), &[]);
    // The hue at the top of the widest frame of each kind, above its text.
    let hues = "['user', 'kernel', 'bpf', 'blocked', 'runnable'].map(kind => {
        const boxes = page.graph.boxes.filter(box => page.profile.functions[box.frame.func].kind === kind);
        const box = boxes.sort((a, b) => b.width - a.width)[0];
        const { canvas } = page.graph, pen = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
        pen.drawImage(canvas, 0, 0);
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

fn a_click_zooms_the_picture(browser: &mut Chromium) {
    let scratch = known_tree();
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
