//! Little-endian fields, read with bounds checks and written to a vector.

use crate::Malformed;

/// The bytes that are still unread.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, len: u64) -> Result<&'a [u8], Malformed> {
        let len = usize::try_from(len).map_err(|_| Malformed)?;
        let (taken, rest) = self.0.split_at_checked(len).ok_or(Malformed)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*taken)
    }

    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Result<Words<'a>, Malformed> {
        self.take(count.checked_mul(8).ok_or(Malformed)?).map(Words::new)
    }

    /// A string that ends with a zero byte.
    pub fn c_string(&mut self) -> Result<&'a [u8], Malformed> {
        let text = until_nul(self.0);
        self.take(text.len() as u64 + 1).map(|_| text)
    }

    /// A header feature's string: a length, then padded text.
    pub fn string(&mut self) -> Result<String, Malformed> {
        let len = self.u32()?;
        Ok(crate::text::from_bytes(until_nul(self.take(len.into())?)).into_owned())
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

/// 64-bit values inside a record, which need not be aligned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Words<'a>(&'a [[u8; 8]]);

impl<'a> Words<'a> {
    /// Bytes after the last whole word are ignored.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_chunks().0)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<u64> {
        self.0.get(index).map(|word| u64::from_le_bytes(*word))
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + 'a {
        self.0.iter().map(|word| u64::from_le_bytes(*word))
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0.as_flattened()
    }
}

pub(crate) trait Put {
    fn put_u16(&mut self, value: u16);
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: u64);
    /// The text, a zero byte, and zeros up to a multiple of `align` bytes.
    fn put_padded(&mut self, text: &[u8], align: usize);
    /// A header feature's string.
    fn put_string(&mut self, text: &str);
}

impl Put for Vec<u8> {
    fn put_u16(&mut self, value: u16) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_padded(&mut self, text: &[u8], align: usize) {
        let end = self.len() + (text.len() + 1).next_multiple_of(align);
        self.extend_from_slice(text);
        self.resize(end, 0);
    }

    fn put_string(&mut self, text: &str) {
        const ALIGN: usize = 64;
        self.put_u32((text.len() + 1).next_multiple_of(ALIGN) as u32);
        self.put_padded(text.as_bytes(), ALIGN);
    }
}
