//! Reads what `bpftool map dump` writes, an entry at a time, since a dump may be large.

use std::fmt;

use capture::bench::Json;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Takes an entry, and its map's name if the dump gives one.
type Sink<'a> = dyn FnMut(Option<&str>, &Json) -> Result<(), String> + 'a;

/// The text may be several dumps, one after the other.
pub fn each_entry(text: &str, sink: &mut Sink<'_>) -> Result<(), String> {
    if text.starts_with("key:") || text.starts_with("Found ") {
        return Err("it is not JSON; write it with `bpftool -j map dump`".into());
    }
    let text = with_quotes(text);
    let mut input = serde_json::Deserializer::from_str(&text);
    loop {
        Walk { map: None, sink }.deserialize(&mut input).map_err(|error| {
            match error.is_data() {
                true => error.to_string(),
                false => format!("it is not JSON: {error}"),
            }
        })?;
        if input.end().is_ok() {
            return Ok(());
        }
    }
}

/// Without `-j`, bpftool writes bit fields and pointers in hexadecimal, with no quotes.
fn with_quotes(text: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find(['"', 'x', '(']) {
        let (before, from) = rest.split_at(at);
        let length = if from.starts_with('"') {
            let mut is_escaped = false;
            let is_end = |byte: u8| {
                !std::mem::replace(&mut is_escaped, false) && {
                    is_escaped = byte == b'\\';
                    byte == b'"'
                }
            };
            let length = from.bytes().skip(1).position(is_end).map_or(from.len(), |end| end + 2);
            quoted.push_str(&rest[..at + length]);
            length
        } else if from.starts_with("(nil)") {
            quoted.extend([before, "0"]);
            "(nil)".len()
        } else {
            let length = 1 + from[1..].bytes().take_while(u8::is_ascii_hexdigit).count();
            match before.strip_suffix('0') {
                Some(before) => quoted.extend([before, "\"0", &from[..length], "\""]),
                None => quoted.push_str(&rest[..at + length]),
            }
            length
        };
        rest = &from[length..];
    }
    quoted + rest
}

/// A list of entries or of maps, a map with its `name` and `elements`, or entries by maps' names.
struct Walk<'a, 'b> {
    map: Option<&'a str>,
    sink: &'a mut Sink<'b>,
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("entries, as `bpftool -j map dump` writes them")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Walk { map: self.map, sink: &mut *self.sink })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let (mut map, mut entry) = (self.map.map(str::to_owned), Vec::new());
        while let Some(field) = object.next_key::<String>()? {
            let sink = &mut *self.sink;
            match field.as_str() {
                "key" | "value" | "values" => entry.push((field, object.next_value()?)),
                "name" => map = Some(object.next_value()?),
                "elements" => object.next_value_seed(Walk { map: map.as_deref(), sink })?,
                "formatted" | "id" | "type" | "flags" => _ = object.next_value::<Json>()?,
                "error" => {
                    let error: String = object.next_value()?;
                    return Err(A::Error::custom(format!("it holds bpftool's error `{error}`")));
                }
                name => object.next_value_seed(Walk { map: Some(name), sink })?,
            }
        }
        match entry.is_empty() {
            true => Ok(()),
            false => (self.sink)(map.as_deref(), &Json::Object(entry)).map_err(A::Error::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_hexadecimal_is_quoted_and_strings_are_left() {
        let text = r#"{"x\"0x1": 0x1f, "b\\": [(nil), "(nil)"]}"#;
        assert_eq!(with_quotes(text), r#"{"x\"0x1": "0x1f", "b\\": [0, "(nil)"]}"#);
    }
}
