//! The kernel's `printf`, as far as tracepoints use it.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::Recording;

use super::{LONGEST_TEXT, Value, c_string, hex};

const WIDEST: usize = 256;

/// `None` if the format or one of its values is not understood.
pub fn format(
    format: &str,
    mut values: impl Iterator<Item = Option<Value>>,
    recording: &Recording,
) -> Option<String> {
    let (mut out, mut rest) = (String::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        let (spec, after) =
            after.split_at(after.find(|c: char| !"0123456789#-+. hlLzZt".contains(c))?);
        let conversion = after.chars().next()?;
        rest = &after[conversion.len_utf8()..];
        if conversion == '%' {
            out.push('%');
            continue;
        }
        let flags = &spec[..spec.find(|c| !"0#-+ ".contains(c)).unwrap_or(spec.len())];
        let sizes = spec[flags.len()..].trim_end_matches(char::is_alphabetic);
        let (width, precision) = sizes.split_once('.').unwrap_or((sizes, ""));
        let (width, precision) =
            (width.parse().unwrap_or(0).min(WIDEST), precision.parse::<usize>().ok());

        let (prefix, text) = match (conversion, values.next()??) {
            ('s', Value::Bytes(bytes)) => {
                ("", c_string(&bytes).chars().take(precision.unwrap_or(usize::MAX)).collect())
            }
            ('c', Value::Bytes(bytes)) => ("", c_string(&bytes)),
            ('c', Value::Number(number)) => ("", char::from(number as u8).into()),
            ('p', value) => {
                let (kind, after) = rest.split_at(
                    rest.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(rest.len()),
                );
                rest = after;
                ("", pointer(kind, value, recording)?)
            }
            (_, Value::Number(number)) => {
                let (prefix, digits) = integer(conversion, spec, number)?;
                (prefix, format!("{digits:0>0$}", precision.unwrap_or(0).min(WIDEST)))
            }
            (_, Value::Bytes(_)) => return None,
        };
        let padding = width.saturating_sub(prefix.len() + text.len());
        let parts = match flags {
            _ if flags.contains('-') => [prefix, &text, &" ".repeat(padding)].concat(),
            _ if flags.contains('0') => [prefix, &"0".repeat(padding), &text].concat(),
            _ => [&" ".repeat(padding), prefix, &text].concat(),
        };
        out.push_str(&parts);
        if out.len() > LONGEST_TEXT {
            return None;
        }
    }
    Some(out + rest)
}

/// The sign or base, and the digits.
fn integer(conversion: char, spec: &str, number: i64) -> Option<(&'static str, String)> {
    let unused = match spec {
        _ if spec.ends_with("hh") => 56,
        _ if spec.ends_with('h') => 48,
        _ if spec.ends_with(char::is_alphabetic) => 0,
        _ => 32,
    };
    let (signed, unsigned) = (number << unused >> unused, (number << unused) as u64 >> unused);
    let base = if spec.contains('#') && unsigned != 0 { "0x" } else { "" };
    Some(match conversion {
        'd' | 'i' => (if signed < 0 { "-" } else { "" }, signed.unsigned_abs().to_string()),
        'u' => ("", unsigned.to_string()),
        'x' => (base, format!("{unsigned:x}")),
        'X' => (base, format!("{unsigned:X}")),
        'o' => (&base[..base.len().min(1)], format!("{unsigned:o}")),
        _ => return None,
    })
}

fn pointer(kind: &str, value: Value, recording: &Recording) -> Option<String> {
    Some(match (kind, value) {
        ("s" | "S" | "f" | "F", Value::Number(address)) => {
            let kernel = recording.names.symbolizer.kernel_image();
            match recording.names.symbolizer.symbol(kernel, address as u64) {
                Some(symbol) if kind == "s" || kind == "f" => symbol.name.to_string(),
                Some(symbol) => {
                    format!("{}+{:#x}", symbol.name, (address as u64).wrapping_sub(symbol.start))
                }
                None => format!("{address:#x}"),
            }
        }
        ("", Value::Number(0)) => "(nil)".into(),
        ("" | "x" | "K", Value::Number(address)) => format!("{address:#x}"),
        ("I4", Value::Bytes(bytes)) => Ipv4Addr::from(*bytes.first_chunk::<4>()?).to_string(),
        ("I6c", Value::Bytes(bytes)) => Ipv6Addr::from(*bytes.first_chunk::<16>()?).to_string(),
        ("M", Value::Bytes(bytes)) => hex(bytes.get(..6)?, ":"),
        _ => return None,
    })
}
