//! Drives a headless Chromium over the DevTools protocol, with its network off.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{Running, Scratch, wait_until, which};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,1000",
    "--remote-debugging-pipe",
];

pub struct Chromium {
    process: Running,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    /// Exceptions, dialogs, refused loads and requests for anything but a file.
    pub mishaps: Vec<Value>,
    _home: Scratch,
}

impl Chromium {
    pub fn start() -> Self {
        let home = Scratch::new();
        let mut command = home.command("sh");
        // Chromium reads requests from descriptor 3 and answers on 4.
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        command.arg(which("chromium").expect("the tests of the page need chromium on PATH"));
        command.args(FLAGS).arg(format!("--user-data-dir={}", home.path("profile").display()));
        if rustix::process::geteuid().is_root() {
            command.arg("--no-sandbox");
        }
        let mut process = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut browser = Self {
            requests: process.0.stdin.take().unwrap(),
            answers: BufReader::new(process.0.stdout.take().unwrap()),
            process,
            session: Value::Null,
            last_id: 0,
            mishaps: Vec::new(),
            _home: home,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.call(
            "Network.emulateNetworkConditions",
            json!({"offline": true, "latency": 0, "downloadThroughput": 0, "uploadThroughput": 0}),
        );
        browser
    }

    pub fn open(&mut self, file: &Path) {
        self.open_at(file, "");
    }

    pub fn open_at(&mut self, file: &Path, fragment: &str) {
        // The query tells this visit from an earlier one to the same file.
        let url = format!("file://{}?{}{fragment}", file.display(), self.last_id);
        self.call("Page.navigate", json!({"url": url}));
        let loaded = format!("location.href === {url:?} && document.readyState === 'complete'");
        wait_until("the page has loaded", || self.eval(&loaded) == true);
    }

    /// The value of a JavaScript expression, awaited if it is a promise.
    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let request =
            json!({"expression": expression, "awaitPromise": true, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", request);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer:#}");
        answer["result"]["value"].take()
    }

    /// The text that the first element matching `selector` shows.
    #[track_caller]
    pub fn text(&mut self, selector: &str) -> String {
        let text = self.eval(&format!("document.querySelector({selector:?}).textContent"));
        text.as_str().unwrap().to_owned()
    }

    pub fn click_at(&mut self, x: f64, y: f64) {
        for kind in ["mouseMoved", "mousePressed", "mouseReleased"] {
            self.mouse(kind, x, y);
        }
    }

    /// Drags along an element, between two shares of its width.
    pub fn drag(&mut self, element: &str, from: f64, to: f64) {
        let place = self.eval(&format!(
            "({element}.scrollIntoView({{ block: 'nearest' }}), {element}.getBoundingClientRect().toJSON())"
        ));
        let [x, y, width] = ["x", "y", "width"].map(|side| place[side].as_f64().unwrap());
        for (kind, share) in [("mousePressed", from), ("mouseMoved", to), ("mouseReleased", to)] {
            self.mouse(kind, x + share * width, y + 10.0);
        }
    }

    fn mouse(&mut self, kind: &str, x: f64, y: f64) {
        let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event);
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    /// Clicks the element that a JavaScript expression gives.
    #[track_caller]
    pub fn click(&mut self, element: &str) {
        let middle = self.eval(&format!(
            "(element => {{
                element.scrollIntoView({{ block: 'nearest' }});
                const box = element.getBoundingClientRect();
                return [box.x + box.width / 2, box.y + box.height / 2];
            }})({element})"
        ));
        self.click_at(middle[0].as_f64().unwrap(), middle[1].as_f64().unwrap());
    }

    /// Presses a key, named as in `KeyboardEvent.key`.
    pub fn press(&mut self, key: &str) {
        let text = if key.chars().count() == 1 { key } else { "" };
        // The browser's own action for a key needs its code.
        let code =
            [("Tab", 9), ("ArrowUp", 38), ("ArrowDown", 40)].into_iter().find(|it| it.0 == key);
        let code = code.map_or(0, |it| it.1);
        let down =
            json!({"type": "keyDown", "key": key, "text": text, "windowsVirtualKeyCode": code});
        self.call("Input.dispatchKeyEvent", down);
        self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
    }

    pub fn type_text(&mut self, text: &str) {
        text.chars().for_each(|letter| self.press(&letter.to_string()));
    }

    fn send(&mut self, method: &str, params: Value) -> std::io::Result<()> {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.requests.write_all(format!("{request}\0").as_bytes())
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium ended during {method}");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            let url = message["params"]["request"]["url"].as_str().unwrap_or("file:");
            let is_local = ["file:", "data:", "blob:"].iter().any(|start| url.starts_with(start));
            match message["method"].as_str().unwrap_or_default() {
                "Page.javascriptDialogOpening" => panic!("the page ran foreign code: {message}"),
                "Runtime.exceptionThrown" | "Log.entryAdded" => self.mishaps.push(message),
                _ if !is_local => self.mishaps.push(message),
                _ => {}
            }
        }
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // Asked to close, it ends its own children and stops writing to the scratch folder.
        self.session = Value::Null;
        if self.send("Browser.close", json!({})).is_ok() {
            let _ = std::io::copy(&mut self.answers, &mut std::io::sink());
            let _ = self.process.0.wait();
        }
    }
}
