//! The payload of a tracepoint as text, by the `print fmt` of its recorded format.

mod evaluate;
mod expression;
mod printf;
mod typed;

use crate::{Recording, text};
use expression::Expression;
use perfdata::attr::kind;
pub use typed::Typed;

/// Real formats have a few dozen.
const MOST_FIELDS: usize = 256;
/// A format can repeat a field, and nest calls that each multiply their text.
const LONGEST_TEXT: usize = 1 << 16;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Number(i64),
    Bytes(Vec<u8>),
}

pub struct Format {
    fields: Vec<FieldFormat>,
    /// The format string and its arguments. `None` if they use what is not understood here.
    print: Option<(String, Vec<Expression>)>,
}

struct FieldFormat {
    name: String,
    /// Its C type, or that of its items, without qualifiers.
    declared: String,
    offset: usize,
    size: usize,
    signed: bool,
    /// The items of an array, or 0.
    count: usize,
    layout: Layout,
}

#[derive(PartialEq)]
enum Layout {
    Number,
    Array,
    /// Holds the place and the length of its bytes, from the start of the payload.
    Located,
    /// The same, from the end of the field.
    Relative,
}

impl Format {
    /// That of each event from the `first` on, if it is a tracepoint whose format was recorded.
    pub fn of_events(recording: &Recording, first: usize) -> impl Iterator<Item = Option<Self>> {
        let tracing = recording.about.header.features.tracing.iter();
        let points = tracing.flat_map(|tracing| &tracing.tracepoints);
        let by_id: rustc_hash::FxHashMap<_, _> =
            points.filter_map(|point| Some((point.id()?, point))).collect();
        recording.events()[first..].iter().map(move |event| {
            let point =
                by_id.get(&event.attr.config).filter(|_| event.attr.kind == kind::TRACEPOINT);
            point.map(|point| Self::parse(&point.format))
        })
    }

    pub fn parse(text: &str) -> Self {
        let fields: Vec<_> =
            text.lines().filter_map(FieldFormat::parse).take(MOST_FIELDS).collect();
        let print = text
            .split_once("\nprint fmt: ")
            .and_then(|(_, print)| expression::parse_print(print, &fields));
        Self { fields, print }
    }

    /// Falls back to `name=value` for every field, so that nothing is ever printed wrong.
    pub fn print(&self, payload: &[u8], recording: &Recording) -> String {
        let formatted = self.print.as_ref().and_then(|(format, arguments)| {
            let values = arguments.iter().map(|argument| argument.evaluate(&self.fields, payload));
            printf::format(format, values, recording)
        });
        formatted.map(|text| text.trim_end_matches('\n').to_owned()).unwrap_or_else(|| {
            let own = self.fields.iter().filter(|field| !field.name.starts_with("common_"));
            let pairs =
                own.filter_map(|field| Some(format!("{}={}", field.name, field.plain(payload)?)));
            pairs.collect::<Vec<_>>().join(" ")
        })
    }
}

impl FieldFormat {
    /// Takes `field:char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str) -> Option<Self> {
        let part = |key: &str| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let declaration = part("field:")?;
        let layout = match declaration {
            _ if declaration.starts_with("__data_loc") => Layout::Located,
            _ if declaration.starts_with("__rel_loc") => Layout::Relative,
            _ if declaration.ends_with(']') => Layout::Array,
            _ => Layout::Number,
        };
        let named =
            if layout == Layout::Array { declaration.split('[').next()? } else { declaration };
        let name = named.rsplit([' ', '*']).next()?;
        let words = named.strip_suffix(name)?.split([' ', '[', ']']);
        let words = words.filter(|word| !["", "const", "__data_loc", "__rel_loc"].contains(word));
        Some(Self {
            name: name.to_owned(),
            declared: words.collect::<Vec<_>>().join(" "),
            offset: part("offset:")?.parse::<u16>().ok()?.into(),
            size: part("size:")?.parse::<u16>().ok()?.into(),
            signed: part("signed:") == Some("1"),
            count: declaration.trim_end_matches(']').rsplit('[').next()?.parse().unwrap_or(0),
            layout,
        })
    }

    fn value(&self, payload: &[u8]) -> Option<Value> {
        let end = self.offset + self.size;
        let bytes = payload.get(self.offset..if self.size == 0 { payload.len() } else { end })?;
        if self.layout == Layout::Array || self.size == 0 || self.size > 8 {
            return Some(Value::Bytes(bytes.to_vec()));
        }
        let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let (place, len) = (number as u16 as usize, (number >> 16) as u16 as usize);
        let unused = 64 - 8 * self.size as u32;
        Some(match self.layout {
            Layout::Located => Value::Bytes(payload.get(place..place + len)?.to_vec()),
            Layout::Relative => Value::Bytes(payload.get(end + place..end + place + len)?.to_vec()),
            _ if self.signed => Value::Number((number << unused) as i64 >> unused),
            _ => Value::Number(number as i64),
        })
    }

    fn plain(&self, payload: &[u8]) -> Option<String> {
        Some(match self.value(payload)? {
            Value::Number(number) if self.signed => number.to_string(),
            Value::Number(number) if self.size == 8 => format!("{number:#x}"),
            Value::Number(number) => number.to_string(),
            Value::Bytes(bytes) => match c_string(&bytes) {
                text if !text.is_empty()
                    && text.bytes().all(|byte| byte >= b' ')
                    && text.len() < bytes.len() =>
                {
                    text
                }
                _ => format!("[{}]", hex(&bytes, " ")),
            },
        })
    }
}

fn c_string(bytes: &[u8]) -> String {
    text::from_bytes(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn hex(bytes: &[u8], separator: &str) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(separator)
}
