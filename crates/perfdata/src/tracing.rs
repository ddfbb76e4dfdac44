//! The `TRACING_DATA` section: how the payload of each tracepoint is laid out. perf refuses a
//! recording of tracepoints without it.

use crate::bytes::{Cursor, Put};
use crate::{Malformed, text};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TracingData {
    pub page_size: u32,
    /// The text of `events/header_page` in tracefs.
    pub header_page: String,
    /// The text of `events/header_event`.
    pub header_event: String,
    pub tracepoints: Vec<Tracepoint>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tracepoint {
    pub system: String,
    /// The text of `events/SYSTEM/NAME/format`.
    pub format: String,
}

impl Tracepoint {
    pub fn name(&self) -> Option<&str> {
        self.format.lines().find_map(|line| line.strip_prefix("name: "))
    }

    /// What its event has as `config`.
    pub fn id(&self) -> Option<u64> {
        self.format.lines().find_map(|line| line.strip_prefix("ID: "))?.trim().parse().ok()
    }
}

impl TracingData {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        fn file(input: &mut Cursor<'_>) -> Result<String, Malformed> {
            let len = input.u64()?;
            Ok(text::from_bytes(input.take(len)?).into_owned())
        }
        fn formats(
            input: &mut Cursor<'_>,
            system: &str,
            to: &mut Vec<Tracepoint>,
        ) -> Result<(), Malformed> {
            for _ in 0..input.u32()? {
                if to.len() >= crate::limits::EVENTS || system.len() > 256 {
                    return Err(Malformed);
                }
                to.push(Tracepoint { system: system.to_owned(), format: file(input)? });
            }
            Ok(())
        }

        let mut input = Cursor(bytes.strip_prefix(MAGIC).ok_or(Malformed)?);
        let (_version, _endian_and_long_size) = (input.c_string()?, input.u16()?);
        let mut data = Self { page_size: input.u32()?, ..Self::default() };
        for header in [&mut data.header_page, &mut data.header_event] {
            input.c_string()?;
            *header = file(&mut input)?;
        }
        formats(&mut input, "ftrace", &mut data.tracepoints)?;
        for _ in 0..input.u32()? {
            let system = text::from_bytes(input.c_string()?);
            formats(&mut input, &system, &mut data.tracepoints)?;
        }
        Ok(data)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        fn put_file(out: &mut Vec<u8>, text: &str) {
            out.put_u64(text.len() as u64);
            out.extend_from_slice(text.as_bytes());
        }

        let mut out = [MAGIC, b"0.6\0", &[0, 8]].concat();
        out.put_u32(self.page_size);
        for (name, text) in
            [("header_page", &self.header_page), ("header_event", &self.header_event)]
        {
            out.put_padded(name.as_bytes(), 1);
            put_file(&mut out, text);
        }
        out.put_u32(0);
        out.put_u32(self.tracepoints.len() as u32);
        for tracepoint in &self.tracepoints {
            out.put_padded(tracepoint.system.as_bytes(), 1);
            out.put_u32(1);
            put_file(&mut out, &tracepoint.format);
        }
        // Three empty tables: kernel symbols, printk formats and command lines.
        out.extend_from_slice(&[0; 16]);
        out
    }
}
