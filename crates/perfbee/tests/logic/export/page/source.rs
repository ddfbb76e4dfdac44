//! The source panel: what it holds, and where it is.

use serde_json::Value;
use synthetic::{Binary, Program, Synthetic, XDP};

use super::in_one_browser;
use crate::common::Scratch;
use crate::common::chromium::Chromium;
use crate::common::page::{click_frame, duration, frame, visit};
use crate::common::wait_until;

#[test]
fn the_panel_shows_source_or_says_why_not() {
    in_one_browser(&[
        it_has_the_lines_of_annotate,
        the_export_tells_of_source_and_can_leave_it_out,
        it_points_to_a_hotter_line_out_of_sight,
        hot_lines_are_legible_in_both_themes,
        in_a_narrow_window_it_hides_nothing,
    ]);
}

/// Native code with lines and without, Python, and a BPF program that is longer than a screen.
fn every_kind_of_code() -> Scratch {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    let app = Binary::write(scratch.path("app"), &["main:5", "work:11", "hash:2 in work:12"]);
    file.thread(1, 1, "app").map(&app).map(&Binary::write(scratch.path("bare"), &["plain"]));
    file.interpreter("/usr/bin/python3", &[]);
    let script =
        "def gather():\n    nectar = '</script><b id=x>'\n    return nectar\n\nkey = 'hidden'\n";
    for (id, name, path) in [(20, "gather", "hive.py"), (21, "stolen", "secret.txt")] {
        std::fs::write(scratch.path(path), script.replace("gather", name)).unwrap();
        file.interpreted(id, name, scratch.path(path).to_str().unwrap(), 1);
    }
    let code = (1..200).map(|line| format!("filter:{line} | step({line});"));
    let code: Vec<_> = code.chain(["parse:300 | look();".into()]).collect();
    file.load(&Program::new(1, XDP, "filter").with_code(&code));

    file.samples(10, &["work:11", "main"]).samples(20, &["hash:2 in work:12", "main"]);
    file.samples(15, &["plain", "work:11", "main"]).samples(12, &["stolen:2", "main"]);
    file.samples(9, &["gather:2", "main"]).samples(6, &["clear_page", "gather:3", "main"]);
    file.samples(30, &["filter:3", "main"]).samples(10, &["parse:300", "filter:9", "main"]);
    file.save(scratch.path("perf.data"));
    scratch
}

fn it_has_the_lines_of_annotate(browser: &mut Chromium) {
    let scratch = every_kind_of_code();
    visit(browser, &scratch, &[]);
    click_frame(browser, "plain");
    assert!(browser.text("#remark").contains("bare has no debug information"));
    for name in ["work", "gather", "stolen"] {
        browser.press("Escape");
        browser.eval("page.go({ zoom: '' })");
        click_frame(browser, name);
        let listing = scratch.ok(&["annotate", "--json", name]).json();
        let lines = listing["events"][0]["annotations"][0]["functions"][0]["lines"].as_array();
        let expected = lines.unwrap().iter().map(|line| {
            let share =
                |key| line[key].as_f64().filter(|&it| it > 0.0).map(|it| format!("{it:.2}%"));
            let cost = (line["period"] != 0).then(|| duration(&line["period"]));
            let cells = [share("own_percent"), cost, Some(line["line"].to_string())];
            let text = line["source"].as_str().unwrap_or("").to_owned();
            [&cells.map(Option::unwrap_or_default)[..], &[text]].concat()
        });
        let shown = browser.eval(
            "page.panel.rows.map(({ row }) => ['.cost', '.amount', '.place', '.text']
                .map(cell => row.querySelector(cell).firstChild.textContent.trim()))",
        );
        assert_eq!(shown, Value::from_iter(expected), "{name}");
        assert_eq!(browser.text("#lines").contains("</script>"), name == "gather");
    }
    assert!(browser.text("#source-about").contains("secret.txt cannot be read"));
    assert_eq!(browser.eval("/hidden/.test(JSON.stringify(page.profile.views))"), false);
    browser.eval("page.go({ zoom: '' })");
    click_frame(browser, "clear_page");
    assert!(browser.text("#source-about").contains("--vmlinux"));
}

fn the_export_tells_of_source_and_can_leave_it_out(browser: &mut Chromium) {
    let scratch = every_kind_of_code();
    let told = scratch.ok(&["export"]).stderr;
    let names = ["hive.py", "filter", "--no-source"];
    assert!(names.iter().all(|it| told.contains(it)) && !told.contains("secret"), "{told}");
    assert!(!scratch.ok(&["export", "--no-source"]).stderr.contains("source code"));

    for (flags, has_text) in [(&[][..], true), (&["--no-source"], false)] {
        visit(browser, &scratch, flags);
        for text in ["nectar", "step"] {
            let holds = format!(
                "JSON.stringify([page.profile.views, page.profile.sites]).includes({text:?})"
            );
            assert_eq!(browser.eval(&holds), has_text, "{text}");
        }
    }
    click_frame(browser, "gather");
    assert!(browser.text("#remark").contains("--no-source"));
}

fn it_points_to_a_hotter_line_out_of_sight(browser: &mut Chromium) {
    visit(browser, &every_kind_of_code(), &[]);
    click_frame(browser, "parse");
    assert_eq!(browser.text(".hottest .place"), "300");
    assert_eq!(browser.text("#hotter:not([hidden])"), "↑ Line 3 is hotter: 75.00%");
    browser.click("byId('hotter')");
    assert_eq!(browser.text(":focus .text"), "step(3);");
    assert_eq!(browser.eval("byId('hotter').hidden"), true);
}

fn hot_lines_are_legible_in_both_themes(browser: &mut Chromium) {
    visit(browser, &every_kind_of_code(), &[]);
    click_frame(browser, "filter");
    let least_contrast = "(() => {
        const pen = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
        const light = (...colours) => {
            for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
            const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(it => ((it / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        return Math.min(...[...document.querySelectorAll('#lines .row > span')].map(cell => {
            const [card, row, own] = [byId('source'), cell.parentNode, cell].map(it => getComputedStyle(it));
            const ratio = light(own.color) / light(card.backgroundColor, row.backgroundColor);
            return Math.max(ratio, 1 / ratio);
        }));
    })()";
    for _ in 0..2 {
        let contrast = browser.eval(least_contrast).as_f64().unwrap();
        assert!(contrast >= 4.5, "{contrast}");
        browser.press("t");
    }
}

fn in_a_narrow_window_it_hides_nothing(browser: &mut Chromium) {
    browser.resize(800, 600);
    visit(browser, &every_kind_of_code(), &[]);
    click_frame(browser, "filter");
    wait_until("the graph has its width", || {
        browser.eval("page.graph.width === byId('graph').clientWidth") == true
    });
    let [x, y, _] = frame(browser, "filter").unwrap();
    assert_eq!(browser.eval(&format!("document.elementFromPoint({x}, {y}).id")), "graph");
    let is_in_sight = "(element => {
        const { left, top, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(left + width / 2, top + Math.min(height / 2, 10)));
    })";
    assert_eq!(browser.eval(&format!("{is_in_sight}(document.querySelector('.hottest'))")), true);
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);

    browser.eval("byId('lines').focus({ preventScroll: true })");
    let scrolled = browser.eval("scrollY");
    for key in ["ArrowUp"; 5].into_iter().chain(["ArrowDown"; 30]) {
        browser.press(key);
    }
    assert_eq!(browser.text(":focus .place"), "31");
    assert_eq!(browser.eval(&format!("{is_in_sight}(document.activeElement)")), true);
    assert_eq!(browser.eval("scrollY"), scrolled);
    for stop in 0..6 {
        browser.press("Tab");
        assert_eq!(browser.eval(&format!("{is_in_sight}(document.activeElement)")), true, "{stop}");
    }
    assert_eq!(browser.eval("byId('tables').contains(document.activeElement)"), true);
}
