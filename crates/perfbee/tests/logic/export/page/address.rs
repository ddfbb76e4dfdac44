//! What is on screen is in the address.

use serde_json::Value;

use super::{every_kind_of_time, in_one_browser};
use crate::common::chromium::Chromium;
use crate::common::page::{click_frame, follow, select_time, visit, width};
use crate::common::wait_until;

#[test]
fn the_address_holds_what_is_on_screen() {
    in_one_browser(&[a_link_and_back_restore_the_screen, another_view_keeps_the_zoom]);
}

fn screen(browser: &mut Chromium) -> Value {
    browser.eval(
        "[document.body.innerText, byId('search').value, byId('threads').value,
          document.querySelector('#views [aria-pressed=true]').textContent,
          page.graph.boxes.map(box => [box.frame.func, box.frame.value])]",
    )
}

fn a_link_and_back_restore_the_screen(browser: &mut Chromium) {
    let scratch = every_kind_of_time();
    visit(browser, &scratch, &[]);
    let steps: [fn(&mut Chromium); 6] = [
        |browser| browser.press("v"),
        |browser| {
            browser.eval("byId('threads').focus()");
            browser.type_text("app");
        },
        |browser| _ = select_time(browser, 0.1, 0.3),
        |browser| browser.click("byId('invert')"),
        |browser| click_frame(browser, "filter"),
        |browser| {
            browser.press("/");
            browser.type_text("se&d #%|main");
        },
    ];
    let mut screens = vec![screen(browser)];
    for step in steps {
        step(browser);
        let now = screen(browser);
        assert!(!screens.contains(&now), "{now}");
        screens.push(now);
    }
    assert_eq!(browser.text("#source-name"), "filter");
    let (link, last) = (browser.eval("location.hash"), screens.pop().unwrap());
    for before in screens.iter().rev() {
        browser.eval("new Promise(done => { onpopstate = done; history.back(); }).then(() => 0)");
        assert_eq!(screen(browser), *before);
    }

    follow(browser, &scratch.path("out.html"), link.as_str().unwrap());
    assert_eq!(screen(browser), last);
    browser.eval("setTimeout(() => location.reload())");
    wait_until("the page has loaded again", || {
        browser.eval("!window.page && document.readyState === 'complete'") == true
    });
    browser.eval("opened.then(it => { window.page = it; })");
    assert_eq!(screen(browser), last);

    // A link to another recording's page.
    follow(
        browser,
        &scratch.path("out.html"),
        "#view=x&thread=9&time=5-9999&zoom=999.x&source=f999",
    );
    assert_eq!(screen(browser), screens[0]);
}

fn another_view_keeps_the_zoom(browser: &mut Chromium) {
    visit(browser, &every_kind_of_time(), &[]);
    click_frame(browser, "read");
    browser.press("v");
    assert_eq!(browser.text("#remark"), "The zoomed read has no cost here.");
    for _ in ["off-cpu", "wall"] {
        browser.press("v");
        assert_eq!(width(browser, "read"), 1.0);
    }
}
