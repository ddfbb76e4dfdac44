//! Reading the structures that BPF programs write.

/// # Safety
/// Every pattern of bytes must be a value of the type.
pub unsafe trait Plain: Copy {
    /// Takes one from the start of `bytes`.
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let own = bytes.split_off(..size_of::<Self>())?;
        // SAFETY: `own` is long enough, and any bytes will do.
        Some(unsafe { own.as_ptr().cast::<Self>().read_unaligned() })
    }
}

/// # Safety
/// The type must have no padding.
pub unsafe trait Packed: Plain {
    fn as_bytes(&self) -> &[u8] {
        // SAFETY: every byte of it is initialized.
        unsafe { std::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }
}
