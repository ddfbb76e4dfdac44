//! A tracepoint's fields as values of their declared types.

use super::{FieldFormat, Format, Value, c_string};

#[derive(Debug, Clone, PartialEq)]
pub enum Typed {
    Flag(bool),
    Signed(i64),
    Unsigned(u64),
    Pointer(u64),
    Text(String),
    Array(Vec<Typed>),
}

impl Format {
    /// Its own fields by name. One that lies outside the payload is `None`.
    pub fn values(&self, payload: &[u8]) -> impl Iterator<Item = (&str, Option<Typed>)> {
        let own = self.fields.iter().filter(|field| !field.name.starts_with("common_"));
        // Fields may overlap, so a damaged format could make any amount of a small payload.
        let mut room = 2 * payload.len();
        own.map(move |field| {
            let value = field.value(payload).and_then(|value| match value {
                Value::Number(number) => Some(field.number(number)),
                Value::Bytes(bytes) => {
                    room = room.checked_sub(bytes.len())?;
                    Some(field.array(&bytes))
                }
            });
            (field.name.as_str(), value)
        })
    }
}

impl FieldFormat {
    fn is_pointer(&self) -> bool {
        self.declared.contains('*')
    }

    fn number(&self, number: i64) -> Typed {
        match self.declared.as_str() {
            _ if self.is_pointer() => Typed::Pointer(number as u64),
            "bool" => Typed::Flag(number != 0),
            // A system call's arguments are saved as whole, unsigned registers.
            "int" | "pid_t" | "clockid_t" if self.size == 8 => {
                Typed::Signed((number as i32).into())
            }
            "long" | "off_t" | "loff_t" => Typed::Signed(number),
            _ if self.signed => Typed::Signed(number),
            _ => Typed::Unsigned(number as u64),
        }
    }

    fn array(&self, bytes: &[u8]) -> Typed {
        if self.declared == "char" {
            return Typed::Text(c_string(bytes));
        }
        let width = match self.declared.rsplit(' ').next().unwrap_or_default().trim_matches('_') {
            _ if self.count > 0 && matches!(self.size / self.count, 1 | 2 | 4 | 8) => {
                self.size / self.count
            }
            _ if self.is_pointer() => 8,
            "long" | "u64" | "s64" => 8,
            "int" | "u32" | "s32" => 4,
            "short" | "u16" | "s16" => 2,
            _ => 1,
        };
        let unused = if self.signed { 64 - 8 * width } else { 0 };
        let item = |bytes: &[u8]| {
            let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | i64::from(byte));
            self.number(number << unused >> unused)
        };
        Typed::Array(bytes.chunks_exact(width).map(item).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::Typed::*;
    use super::*;

    #[test]
    fn each_field_has_its_declared_type() {
        let format = Format::parse(
            "field:unsigned char common_flags; offset:0; size:1; signed:0;
            field:bool done; offset:1; size:1; signed:0;
            field:short steps[2]; offset:2; size:4; signed:1;
            field:__u8 address[2]; offset:6; size:2; signed:0;
            field:int dfd; offset:8; size:8; signed:0;
            field:const char * path; offset:16; size:8; signed:0;
            field:u64 cookie; offset:16; size:8; signed:0;
            field:__data_loc char[] name; offset:24; size:4; signed:0;
            field:char comm[TASK_COMM_LEN]; offset:28; size:4; signed:0;
            field:int beyond; offset:32; size:4; signed:1;",
        );
        let (arrays, dfd) = (b"\0\x01\xfe\xff\x03\0AB", b"\x9c\xff\xff\xff\0\0\0\0");
        let payload = [*arrays, *dfd, [0xff; 8], *b"\x1d\0\x02\0sh\0x"].concat();
        let expected = [
            ("done", Some(Flag(true))),
            ("steps", Some(Array(vec![Signed(-2), Signed(3)]))),
            ("address", Some(Array(vec![Unsigned(65), Unsigned(66)]))),
            ("dfd", Some(Signed(-100))),
            ("path", Some(Pointer(u64::MAX))),
            ("cookie", Some(Unsigned(u64::MAX))),
            ("name", Some(Text("h".into()))),
            ("comm", Some(Text("sh".into()))),
            ("beyond", None),
        ];
        assert_eq!(format.values(&payload).collect::<Vec<_>>(), expected);
    }
}
