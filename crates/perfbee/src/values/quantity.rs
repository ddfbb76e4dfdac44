//! Numbers with a unit: lengths of time, sizes and percentages.

use std::time::Duration;

use super::text;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Reads a time such as `50us` or `1.5 s`. A bare number counts units of `bare`.
pub fn duration(text: &str, bare: Duration) -> Option<Duration> {
    let (number, unit) = number_and_unit(text)?;
    let nanoseconds = match unit {
        "" => bare.as_nanos() as f64,
        "ns" => 1.0,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1e3,
        "ms" | "msec" => 1e6,
        "s" | "sec" => 1e9,
        "m" | "min" => 60e9,
        "h" => 3600e9,
        _ => return None,
    };
    whole(number * nanoseconds).map(Duration::from_nanos)
}

/// The length of a wait. A bare number is milliseconds, as in perf.
pub fn wait(text: &str) -> Result<Duration, &'static str> {
    let wait = duration(text, MILLISECOND).filter(|&wait| wait <= HOUR);
    wait.ok_or("expected a time of up to an hour, such as 0.5 (ms), 50us or 2s")
}

/// Reads a size such as `4M` or `1.5 GiB`. A bare number counts whole units of `bare` bytes.
pub fn bytes(text: &str, bare: usize) -> Option<usize> {
    let (number, unit) = number_and_unit(text)?;
    let unit = match unit.to_ascii_uppercase().as_str() {
        "" if number.fract() == 0.0 => bare,
        "B" => 1,
        "K" | "KB" | "KIB" => 1 << 10,
        "M" | "MB" | "MIB" => 1 << 20,
        "G" | "GB" | "GIB" => 1 << 30,
        _ => return None,
    };
    whole(number * unit as f64)?.try_into().ok()
}

/// Reads `5` or `5%`. It may be above 100.
pub fn percent(text: &str) -> Option<f64> {
    number_and_unit(text).filter(|(_, unit)| matches!(*unit, "" | "%")).map(|(number, _)| number)
}

fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let text = text::trim(text);
    let digits = text.trim_end_matches(|last: char| last.is_alphabetic() || last == '%');
    let number: f64 = digits.trim_end().parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some((number, &text[digits.len()..]))
}

fn whole(number: f64) -> Option<u64> {
    (number < u64::MAX as f64).then_some(number.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_padding_give_the_clean_value() {
        for text in ["1500", "1.5s", " 1.5 s\r\n", "\u{feff}1500ms", "0.025min", "1500000µs"] {
            assert_eq!(duration(text, MILLISECOND), Some(1500 * MILLISECOND), "{text:?}");
        }
        for text in ["384", "1536k", "1.5M", " 1536 KiB\n", "1.5MB"] {
            assert_eq!(bytes(text, 4096), Some(1536 << 10), "{text:?}");
        }
        assert_eq!(percent(" 2.5 %\n"), Some(2.5));
    }

    #[test]
    fn what_is_no_quantity_is_refused() {
        for text in ["", "s", "-1", "1 2", "1,5", "nan", "inf", "1e30", "1 parsec"] {
            assert_eq!((duration(text, SECOND), bytes(text, 1)), (None, None), "{text:?}");
        }
    }
}
