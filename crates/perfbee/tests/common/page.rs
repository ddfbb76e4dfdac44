//! The HTML page, open in Chromium.

use std::path::Path;

use serde_json::Value;

use super::Scratch;
use super::chromium::Chromium;
use super::exports::export;

pub fn open(scratch: &Scratch) -> Chromium {
    let mut browser = Chromium::start();
    visit(&mut browser, scratch, &[]);
    browser
}

/// Exports perf.data with these flags, and opens the page. Its script is `page` from then on.
pub fn visit(browser: &mut Chromium, scratch: &Scratch, flags: &[&str]) {
    follow(browser, &export(scratch, "out.html", flags), "");
}

pub fn follow(browser: &mut Chromium, file: &Path, fragment: &str) {
    browser.open_at(file, fragment);
    browser.eval("opened.then(it => { window.page = it; })");
}

/// The cells under these headings, for each row that a table shows.
#[track_caller]
pub fn table(browser: &mut Chromium, id: &str, headings: &[&str]) -> Vec<Vec<String>> {
    let rows = browser.eval(&format!(
        "(table => {{
            const shown = [...table.querySelectorAll('th')].map(it => it.textContent);
            const cells = row => {headings:?}.map(it => row.cells[shown.indexOf(it)]?.textContent ?? '');
            return table.hidden ? [] : [...table.querySelectorAll('tbody tr')].map(cells);
        }})(byId({id:?}))"
    ));
    serde_json::from_value(rows).unwrap()
}

/// A time as the page writes it.
pub fn duration(nanoseconds: &Value) -> String {
    export::duration(nanoseconds.as_u64().unwrap())
}

/// Drags over the strip of activity, between two shares of its width. Returns the flags that the
/// page gives for the range.
pub fn select_time(browser: &mut Chromium, from: f64, to: f64) -> Vec<String> {
    browser.drag("byId('strip')", from, to);
    browser.text("#range-flag").split(' ').map(Into::into).collect()
}

pub fn click_frame(browser: &mut Chromium, name: &str) {
    let [x, y, _] = frame(browser, name).unwrap();
    browser.click_at(x, y);
}

/// The middle of the widest drawn frame with this name, and its share of the graph's width.
pub fn frame(browser: &mut Chromium, name: &str) -> Option<[f64; 3]> {
    let found = browser.eval(&format!(
        "(() => {{
            const named = page.graph.boxes.filter(box => page.profile.functions[box.frame.func].name === {name:?});
            const box = named.sort((a, b) => b.width - a.width)[0], canvas = page.graph.canvas.getBoundingClientRect();
            return box ? [canvas.x + box.x + box.width / 2, canvas.y + (box.frame.depth + 0.5) * ROW, box.width / page.graph.width] : null;
        }})()"
    ));
    serde_json::from_value(found).unwrap()
}

pub fn width(browser: &mut Chromium, name: &str) -> f64 {
    frame(browser, name).map_or(0.0, |[.., width]| (width * 1e6).round() / 1e6)
}
