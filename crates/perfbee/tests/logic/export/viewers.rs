//! The exports in other projects' viewers.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use synthetic::{Binary, Synthetic};

use crate::common::chromium::Chromium;
use crate::common::exports::{export, report, weight};
use crate::common::{Running, Scratch, succeed, wait_until, which};

#[test]
fn speedscope_shows_the_shares_of_folded_stacks_and_of_pprof() {
    let Some(command) = which("speedscope") else { skip!("needs-viewer") };
    let package = command.canonicalize().unwrap().ancestors().nth(2).unwrap().to_owned();
    let (scratch, mut browser) = (Scratch::new(), Chromium::start());
    let mut file = Synthetic::new();
    (0..3).for_each(|_| _ = file.numbered_sample(1, &[1, 0], 1000));
    file.numbered_sample(1, &[2, 0], 1000);
    file.lose(7);
    file.save(scratch.path("perf.data"));

    for name in ["out.folded", "out.pb.gz"] {
        // This is how its own command hands it a file.
        let encoded =
            succeed(scratch.command("base64").arg("-w0").arg(export(&scratch, name, &[])));
        let loader = format!("speedscope.loadFileFromBase64({name:?}, {:?})", encoded.stdout);
        std::fs::write(scratch.path("load.js"), loader).unwrap();
        let fragment = format!("#localProfilePath={}", scratch.path("load.js").display());
        browser.open_at(&package.join("dist/release/index.html"), &fragment);
        let mut rows = Value::Null;
        wait_until("speedscope lists the functions", || {
            browser.press("3");
            rows = browser.eval("[...document.querySelectorAll('tr')].map(row => row.textContent)");
            rows.to_string().contains("function_")
        });
        for (function, share) in [("function_0", 100), ("function_1", 75), ("function_2", 25)] {
            let mut texts = rows.as_array().unwrap().iter().map(|row| row.as_str().unwrap());
            let total =
                texts.find(|row| row.ends_with(function)).and_then(|row| row.split_once(')'));
            assert!(total.unwrap().0.ends_with(&format!("({share}%")), "{name}: {rows:#}");
        }
    }
}

#[test]
fn samply_loads_the_firefox_profile_and_serves_it() {
    let Some(samply) = which("samply") else { skip!("needs-viewer") };
    let (scratch, mut file) = (Scratch::new(), Synthetic::example());
    file.map(&Binary::write(scratch.path("app"), &["main:3", "work:9"]));
    file.samples(5, &["work", "main"]).save(scratch.path("perf.data"));
    let mut load = scratch.command(samply);
    load.args(["load", "--no-open", "--address", "127.0.0.1"]);
    load.arg(export(&scratch, "out.json.gz", &[]));
    let mut server = Running::start(load.stdout(Stdio::piped()).stderr(Stdio::null()));

    // It prints a link to the Firefox Profiler, which holds the profile's address on this machine.
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let link = lines.find(|line| line.contains("/from-url/")).expect("samply refused the profile");
    let encoded = link.split_once("/from-url/").unwrap().1.split('/').next().unwrap();
    let address = encoded.replace("%3A", ":").replace("%2F", "/");
    assert!(address.starts_with("http://127.0.0.1:"), "{link}");
    let fetch = ["--silent", "--fail", "--compressed", "--noproxy", "*", &address];
    let profile = succeed(scratch.command("curl").args(fetch)).json();
    let samples: f64 = profile["threads"].as_array().unwrap().iter().map(weight).sum();
    assert_eq!(samples.round() as u64, report(&scratch, &[]).0);
}
