//! An object's types, as far as it takes to turn a written value into bytes.

use std::ffi::OsStr;

use libbpf_rs::btf::types::{
    Array, Composite, DataSec, Enum, Enum64, Float, Func, FuncProto, Int, IntEncoding, MemberAttr,
    Var,
};
use libbpf_rs::btf::{Btf, BtfKind, BtfType};
use libbpf_rs::{HasSize, ReferencesType};

/// Damaged BTF can have loops.
const DEEPEST: usize = 32;

#[derive(Default)]
pub struct Types(Vec<Type>);

pub enum Type {
    /// An integer, a boolean, an enum or a pointer.
    Number {
        size: usize,
        is_signed: bool,
        is_bool: bool,
        names: Vec<(String, i128)>,
    },
    Float {
        size: usize,
    },
    Array {
        element: u32,
        length: usize,
    },
    /// A struct, a union, or a section of global data.
    Record {
        size: usize,
        members: Vec<(String, Field)>,
    },
    Alias {
        target: u32,
        is_volatile: bool,
    },
    Other,
}

/// A place in a value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Field {
    pub type_id: u32,
    pub bit_offset: usize,
    /// Of a bit field.
    pub bits: Option<usize>,
}

impl Field {
    pub fn whole(type_id: u32) -> Self {
        Self { type_id, ..Self::default() }
    }

    pub fn within(self, outer: Self) -> Self {
        Self { bit_offset: outer.bit_offset.saturating_add(self.bit_offset), ..self }
    }
}

pub fn name(name: Option<&OsStr>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}

/// The struct that the first parameter of a function points to.
pub fn context_of(btf: &Btf<'_>, function: &str) -> Option<String> {
    let function = btf.type_by_kind::<Func<'_>>().find(|it| name(it.name()) == function)?;
    let prototype: FuncProto<'_> = btf.type_by_id(function.referenced_type_id())?;
    let parameter = btf.type_by_id::<BtfType<'_>>(prototype.get(0)?.ty);
    let mut chain = std::iter::successors(parameter, BtfType::next_type).take(DEEPEST);
    chain.find(BtfType::is_composite).map(|it| name(it.name()))
}

impl Types {
    pub fn new(btf: &Btf<'_>) -> Self {
        let convert = |id: usize| convert(btf, btf.type_by_id((id as u32).into())?);
        Self((0..btf.len()).map(|id| convert(id).unwrap_or(Type::Other)).collect())
    }

    fn aliases(&self, id: u32) -> impl Iterator<Item = &Type> {
        let next = |found: &&Type| match found {
            Type::Alias { target, .. } => self.0.get(*target as usize),
            _ => None,
        };
        std::iter::successors(self.0.get(id as usize), next).take(DEEPEST)
    }

    /// Past typedefs and qualifiers.
    pub fn get(&self, id: u32) -> &Type {
        self.aliases(id).last().unwrap_or(&Type::Other)
    }

    pub fn is_volatile(&self, id: u32) -> bool {
        self.aliases(id).any(|it| matches!(it, Type::Alias { is_volatile: true, .. }))
    }

    pub fn size(&self, mut id: u32) -> usize {
        let mut count = 1usize;
        for _ in 0..DEEPEST {
            match *self.get(id) {
                Type::Array { element, length } => {
                    (id, count) = (element, count.saturating_mul(length))
                }
                Type::Number { size, .. } | Type::Float { size } | Type::Record { size, .. } => {
                    return count.saturating_mul(size);
                }
                _ => break,
            }
        }
        0
    }

    /// The members that have a name, with those of anonymous structs and unions.
    pub fn members(&self, of: Field) -> Vec<(&str, Field)> {
        let (mut found, mut records) = (Vec::new(), vec![of]);
        for _ in 0..self.0.len() {
            let Some(outer) = records.pop() else { break };
            let Type::Record { members, .. } = self.get(outer.type_id) else { continue };
            for (name, member) in members {
                match name.is_empty() {
                    true => records.push(member.within(outer)),
                    false => found.push((name.as_str(), member.within(outer))),
                }
            }
        }
        found
    }

    pub fn member(&self, of: Field, name: &str) -> Result<Field, String> {
        let members = self.members(of);
        members.iter().find(|it| it.0 == name).map(|it| it.1).ok_or_else(|| {
            match members.iter().map(|it| it.0).collect::<Vec<_>>().join(", ") {
                names if names.is_empty() => format!("it is no struct, so it has no `{name}`"),
                names => format!("it has no member `{name}`, only {names}"),
            }
        })
    }

    pub fn element(&self, of: Field, index: usize) -> Result<Field, String> {
        match *self.get(of.type_id) {
            Type::Array { element, length } if index < length => {
                let bit_offset = self.size(element).saturating_mul(index).saturating_mul(8);
                Ok(Field { type_id: element, bit_offset, bits: None }.within(of))
            }
            Type::Array { length, .. } => Err(format!("it has only {length} elements")),
            _ => Err("it is no array".into()),
        }
    }

    /// Writes a number, an enum's name, `true` or `false`, or the text for an array of bytes.
    pub fn write(&self, field: Field, text: &str, value: &mut [u8]) -> Result<(), String> {
        match self.get(field.type_id) {
            Type::Number { size, is_signed, is_bool, names } => {
                let bits = field.bits.unwrap_or(size.saturating_mul(8)).clamp(1, 128);
                let named = names.iter().find(|it| it.0 == text).map(|it| it.1 as u128);
                let range = if *is_bool { 1 } else { bits };
                let number = named.or_else(|| integer(text, range, *is_signed));
                let number = number.ok_or_else(|| refusal(text, range, *is_signed, names))?;
                put(number, field.bit_offset, bits, value)
            }
            Type::Float { size } => {
                let number: f64 = text.parse().map_err(|_| format!("`{text}` is no number"))?;
                match size {
                    4 => put((number as f32).to_bits().into(), field.bit_offset, 32, value),
                    _ => put(number.to_bits().into(), field.bit_offset, 64, value),
                }
            }
            &Type::Array { element, length } if self.size(element) == 1 => {
                if text.len() > length {
                    return Err(format!("`{text}` is longer than its {length} bytes"));
                }
                let mut bytes = text.bytes();
                (0..length).try_for_each(|at| {
                    put(bytes.next().unwrap_or(0).into(), field.bit_offset + 8 * at, 8, value)
                })
            }
            Type::Array { .. } => {
                Err("it is an array, whose elements are named as in NAME[0]".into())
            }
            Type::Record { .. } => {
                Err("it is a struct, whose members are named as in NAME.member".into())
            }
            _ => Err("its type can hold no value".into()),
        }
    }
}

/// In two's complement. Hexadecimal may fill the sign bit, as in C.
fn integer(text: &str, bits: usize, is_signed: bool) -> Option<u128> {
    let text = text.to_ascii_lowercase();
    let (is_negative, digits) = text.strip_prefix('-').map_or((false, &*text), |rest| (true, rest));
    let all = u128::MAX >> (128 - bits);
    let (size, most) = match (digits, digits.strip_prefix("0x")) {
        ("false", _) => (0, all),
        ("true", _) => (1, all),
        (_, Some(hex)) => (u128::from_str_radix(hex, 16).ok()?, all),
        _ => (digits.parse().ok()?, all >> u32::from(is_signed)),
    };
    match is_negative && size != 0 {
        true => (is_signed && size - 1 <= all >> 1).then(|| size.wrapping_neg()),
        false => (size <= most).then_some(size),
    }
}

fn refusal(text: &str, bits: usize, is_signed: bool, names: &[(String, i128)]) -> String {
    let most = u128::MAX >> (128 - bits) >> u32::from(is_signed);
    let least = if is_signed { !(most as i128) } else { 0 };
    let names: String = names.iter().map(|it| format!("{}, ", it.0)).collect();
    let or = if names.is_empty() { "" } else { "or " };
    format!("`{text}` is not {names}{or}a whole number from {least} to {most}")
}

fn put(number: u128, bit_offset: usize, bits: usize, value: &mut [u8]) -> Result<(), String> {
    if bit_offset.saturating_add(bits) > value.len() * 8 {
        return Err("its type does not fit its place".into());
    }
    for bit in 0..bits {
        let (byte, shift) = (&mut value[(bit_offset + bit) / 8], (bit_offset + bit) % 8);
        *byte = *byte & !(1 << shift) | ((number >> bit & 1) as u8) << shift;
    }
    Ok(())
}

fn convert(btf: &Btf<'_>, found: BtfType<'_>) -> Option<Type> {
    let number = |size, is_signed, names| Type::Number { size, is_signed, is_bool: false, names };
    Some(match found.kind() {
        BtfKind::Int => {
            let int = Int::try_from(found).ok()?;
            Type::Number {
                size: int.size(),
                is_signed: matches!(int.encoding, IntEncoding::Signed),
                is_bool: matches!(int.encoding, IntEncoding::Bool),
                names: Vec::new(),
            }
        }
        BtfKind::Ptr => number(8, false, Vec::new()),
        BtfKind::Enum => {
            let it = Enum::try_from(found).ok()?;
            let names = it.iter().map(|it| (name(it.name), it.value.into())).collect();
            number(it.size(), it.is_signed(), names)
        }
        BtfKind::Enum64 => {
            let it = Enum64::try_from(found).ok()?;
            number(
                it.size(),
                it.is_signed(),
                it.iter().map(|it| (name(it.name), it.value)).collect(),
            )
        }
        BtfKind::Float => Type::Float { size: Float::try_from(found).ok()?.size() },
        BtfKind::Array => {
            let array = Array::try_from(found).ok()?;
            Type::Array { element: array.ty().into(), length: array.capacity() }
        }
        BtfKind::Struct | BtfKind::Union => {
            let record = Composite::try_from(found).ok()?;
            let members = record.iter().map(|member| {
                let (offset, bits) = match member.attr {
                    MemberAttr::Normal { offset } => (offset, None),
                    MemberAttr::BitField { size, offset } => (offset, Some(size.into())),
                };
                let field = Field { type_id: member.ty.into(), bit_offset: offset as usize, bits };
                (name(member.name), field)
            });
            Type::Record { size: record.size(), members: members.collect() }
        }
        BtfKind::DataSec => {
            let section = DataSec::try_from(found).ok()?;
            let members = section.iter().filter_map(|entry| {
                let variable: Var<'_> = btf.type_by_id(entry.ty)?;
                let field = Field::whole(variable.referenced_type_id().into());
                Some((
                    name(variable.name()),
                    Field { bit_offset: entry.offset as usize * 8, ..field },
                ))
            });
            Type::Record { size: section.size(), members: members.collect() }
        }
        kind if found.is_mod() || kind == BtfKind::Typedef => Type::Alias {
            target: found.next_type()?.type_id().into(),
            is_volatile: kind == BtfKind::Volatile,
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_must_fit_its_bits() {
        let byte = |text, is_signed| integer(text, 8, is_signed).map(|number| number as u8);
        let signed = ["127", "128", "-128", "-129", "0xFF", "0x100"].map(|text| byte(text, true));
        assert_eq!(signed, [Some(127), None, Some(128), None, Some(255), None]);
        let unsigned = ["255", "256", "-1", "true", "1.0", ""].map(|text| byte(text, false));
        assert_eq!(unsigned, [Some(255), None, None, Some(1), None, None]);
        assert_eq!(refusal("x", 8, true, &[]), "`x` is not a whole number from -128 to 127");
    }

    #[test]
    fn a_bit_field_leaves_its_neighbours() {
        let mut value = [0xff; 2];
        put(0b0100, 6, 4, &mut value).unwrap();
        assert_eq!(value, [0b0011_1111, 0b1111_1101]);
        assert!(put(0, 13, 4, &mut value).is_err());
    }
}
