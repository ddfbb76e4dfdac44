//! What Android's simpleperf adds to the format.

use super::Header;
use crate::bytes::Cursor;
use crate::features::SymbolTable;
use crate::record::{RawRecord, kind};
use crate::{Malformed, text};

const FILES: u32 = 128;
const META_INFO: u32 = 129;
const FILES_AS_PROTOBUF: u32 = 132;

const KERNEL_FILE: u64 = 0;
const ELF_FILE: u64 = 2;
const DEX_FILE: u64 = 3;

/// perf's record only gives the size of what follows it. Early simpleperf put the data inside.
pub fn holds_tracing_data(record: RawRecord<'_>) -> bool {
    record.kind == kind::TRACING_DATA && record.body.len() > 8
}

/// `None` for a feature that is not known.
pub fn add_feature(
    header: &mut Header,
    feature: u32,
    bytes: &[u8],
) -> Option<Result<(), Malformed>> {
    match feature {
        META_INFO => Some(name_events(header, bytes)),
        FILES => Some(add_files(header, bytes, parse_file)),
        FILES_AS_PROTOBUF => Some(add_files(header, bytes, parse_file_message)),
        _ => None,
    }
}

fn name_events(header: &mut Header, bytes: &[u8]) -> Result<(), Malformed> {
    let mut input = Cursor(bytes);
    while !input.0.is_empty() {
        if let (b"event_type_info", value) = (input.c_string()?, input.c_string()?) {
            // Lines of name, type and config, in the order of the events.
            for (line, event) in text::from_bytes(value).lines().zip(&mut header.events) {
                let name =
                    line.strip_suffix(&format!(",{},{}", event.attr.kind, event.attr.config));
                event.name = name.unwrap_or(&event.name).to_owned();
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct File {
    table: SymbolTable,
    kind: u64,
    lowest_address: u64,
    /// Where `lowest_address` is in the file. Without it, no address can be placed.
    lowest_offset: Option<u64>,
}

fn add_files(
    header: &mut Header,
    bytes: &[u8],
    parse: fn(Cursor<'_>) -> Result<File, Malformed>,
) -> Result<(), Malformed> {
    let mut input = Cursor(bytes);
    while !input.0.is_empty() {
        let size = input.u32()?;
        let File { mut table, kind, lowest_address, lowest_offset } =
            parse(Cursor(input.take(size.into())?))?;
        let bias = match (kind, lowest_offset) {
            (KERNEL_FILE, _) => 0,
            (ELF_FILE, Some(offset)) => offset.wrapping_sub(lowest_address),
            _ => continue,
        };
        table.functions.iter_mut().for_each(|function| function.0 = function.0.wrapping_add(bias));
        table.functions.sort();
        header.features.symbol_tables.push(table);
    }
    Ok(())
}

fn parse_file(mut input: Cursor<'_>) -> Result<File, Malformed> {
    let mut file = File::default();
    file.table.path = text::from_bytes(input.c_string()?).into_owned();
    (file.kind, file.lowest_address) = (input.u32()?.into(), input.u64()?);
    for _ in 0..input.u32()? {
        let function =
            (input.u64()?, input.u32()?, text::from_bytes(input.c_string()?).into_owned());
        file.table.functions.push(function);
    }
    file.lowest_offset = input.u64().ok().filter(|_| file.kind != DEX_FILE);
    Ok(file)
}

fn parse_file_message(input: Cursor<'_>) -> Result<File, Malformed> {
    let mut file = File::default();
    for_each_field(input, |field, number, bytes| {
        match field {
            1 => file.table.path = text::from_bytes(bytes).into_owned(),
            2 => file.kind = number,
            3 => file.lowest_address = number,
            4 => file.table.functions.extend(parse_symbol_message(Cursor(bytes))?),
            6 => {
                let offset = file.lowest_offset.insert(0);
                for_each_field(Cursor(bytes), |field, number, _| {
                    *offset = if field == 1 { number } else { *offset };
                    Ok(())
                })?;
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(file)
}

fn parse_symbol_message(input: Cursor<'_>) -> Result<Option<(u64, u32, String)>, Malformed> {
    let mut function = (0, 0, String::new());
    for_each_field(input, |field, number, bytes| {
        match field {
            1 => function.0 = number,
            2 => function.1 = number as u32,
            3 => function.2 = text::from_bytes(bytes).into_owned(),
            _ => {}
        }
        Ok(())
    })?;
    Ok(Some(function).filter(|function| !function.2.is_empty()))
}

/// Walks a protobuf message whose fields are integers or bytes.
fn for_each_field(
    mut input: Cursor<'_>,
    mut each: impl FnMut(u64, u64, &[u8]) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    while !input.0.is_empty() {
        let (tag, number) = (varint(&mut input)?, varint(&mut input)?);
        match tag & 7 {
            0 => each(tag >> 3, number, &[])?,
            2 => each(tag >> 3, 0, input.take(number)?)?,
            _ => return Err(Malformed),
        }
    }
    Ok(())
}

fn varint(input: &mut Cursor<'_>) -> Result<u64, Malformed> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = input.array()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Malformed)
}
