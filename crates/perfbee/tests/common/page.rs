//! The HTML page, open in Chromium.

use super::Scratch;
use super::chromium::Chromium;
use super::exports::export;

pub fn open(scratch: &Scratch) -> Chromium {
    let mut browser = Chromium::start();
    browser.open(&export(scratch, "out.html", &[]));
    browser.eval("opened.then(it => { window.page = it; })");
    browser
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
