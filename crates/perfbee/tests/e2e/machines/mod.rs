//! Hard machines, whole machines, and what `doctor` says of them.

mod containers;
mod cpus;
mod doctor;
mod privileges;
mod settings;
mod whole;

use std::fs;

use serde_json::Value;

use crate::record::shell::Shell;

/// Runs perfbee as a user without privileges.
const NOBODY: &str = "confine -u 65534 $PERFBEE";
/// Runs perfbee with only CAP_PERFMON and CAP_BPF.
/// Linux 5.10 counts BPF maps as locked memory.
const CAPABLE: &str = "confine -u 65534 -c 38 -c 39 -l 1000000000 $PERFBEE";
/// Gives a few samples, each with the scheduler in its stack.
const SWITCHES: &str = "-g -e context-switches -c 1 --bpf-capture user -- sleep 0.1";

/// A folder that the user of [`NOBODY`] owns, with `./touch_pages` in it.
fn users_shell() -> Shell {
    let shell = Shell::new();
    shell.ok("cp $WORKLOADS/touch_pages . && chmod 755 touch_pages && chown 65534 .");
    shell
}

/// A changed setting of the kernel, put back when the test ends.
struct Setting {
    path: String,
    before: String,
}

impl Setting {
    fn new(path: String, value: i32) -> Self {
        let before = fs::read_to_string(&path).unwrap();
        fs::write(&path, value.to_string()).unwrap_or_else(|error| panic!("{path}: {error}"));
        Self { path, before }
    }

    fn sysctl(name: &str, value: i32) -> Self {
        Self::new(format!("/proc/sys/{}", name.replace('.', "/")), value)
    }

    fn cpu_offline(cpu: u32) -> Self {
        Self::new(format!("/sys/devices/system/cpu/cpu{cpu}/online"), 0)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.path, &self.before).unwrap();
    }
}

/// What `doctor --json` printed.
struct Diagnosis<'a> {
    json: Value,
    shell: &'a Shell,
    perfbee: &'a str,
}

impl<'a> Diagnosis<'a> {
    #[track_caller]
    fn new(shell: &'a Shell, perfbee: &'a str) -> Self {
        let ran = shell.ok(&format!("{perfbee} doctor --json"));
        assert_eq!(ran.stderr, "");
        Self { json: ran.json(), shell, perfbee }
    }

    fn features(&self) -> &[Value] {
        self.json["features"].as_array().unwrap()
    }

    #[track_caller]
    fn of(&self, feature: &str) -> &Value {
        self.features().iter().find(|finding| finding["feature"] == feature).expect(feature)
    }

    /// The feature must have this status, with `part` in its detail or its fix.
    #[track_caller]
    fn says(&self, feature: &str, status: &str, part: &str) {
        let finding = self.of(feature);
        let text = format!("{} {}", finding["detail"], finding["fix"]);
        assert!(
            finding["status"] == status && text.contains(part),
            "{status}, {part}: {:#}",
            self.json
        );
    }

    /// The feature must be unavailable because of `cause`, and `command` must fail in the same words.
    #[track_caller]
    fn explains(&self, feature: &str, cause: &str, command: &str) {
        self.says(feature, "unavailable", cause);
        let detail = self.of(feature)["detail"].as_str().unwrap();
        self.shell.refuses(&format!("{} {command}", self.perfbee), detail);
    }
}
