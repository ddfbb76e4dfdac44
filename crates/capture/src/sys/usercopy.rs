//! The kernels on which a BPF program must not read user memory from an interrupt.
//!
//! With CONFIG_HARDENED_USERCOPY they check the destination under vmalloc's lock, which the
//! interrupted code may hold. That hangs the machine, so it cannot be probed for. The check came
//! with "mm/usercopy: Detect vmalloc overruns", and went with "mm: Fix copy_from_user_nofault()".

use super::Cause;

pub fn check() -> Result<(), Cause> {
    let name = rustix::system::uname();
    if !may_hang(&name.release().to_string_lossy(), &name.version().to_string_lossy()) {
        return Ok(());
    }
    Err(Cause::new(
        "this kernel can hang when BPF reads user memory in an interrupt",
        "use Linux 6.1.36, or 6.3.10 or later",
    ))
}

/// Debian's release names an ABI, and its version has the real number.
fn may_hang(release: &str, version: &str) -> bool {
    let number = version.split_once(" Debian ").map_or(release, |(_, number)| number);
    let mut parts = number.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    let number: [u32; 3] = std::array::from_fn(|_| parts.next().unwrap_or(0));
    ([5, 19, 0]..[6, 1, 36]).contains(&number) || ([6, 2, 0]..[6, 3, 10]).contains(&number)
}

#[cfg(test)]
mod tests {
    use super::may_hang;

    #[test]
    fn kernels_are_told_by_their_real_numbers() {
        for release in
            ["5.19.0-46-generic", "6.1.25-37.47.amzn2023.x86_64", "6.2.16", "6.3.9-arch1"]
        {
            assert!(may_hang(release, "#1 SMP"), "{release}");
        }
        for release in ["5.15.0-91-generic", "6.1.36", "6.3.10", "6.12.1", "7.0"] {
            assert!(!may_hang(release, "#1 SMP"), "{release}");
        }
        assert!(may_hang("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)"));
        assert!(!may_hang("6.1.0-18-arm64", "#1 SMP Debian 6.1.76-1 (2024-02-01)"));
    }
}
