//! What a register or a stack slot may hold, on all the paths that lead to an instruction.

/// A map as the code knows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MapRef {
    pub id: u32,
    /// It is one of the maps that the map `id` holds.
    pub is_inner: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    /// One of these numbers, of which only the low half is followed.
    Constants(Few<u32, 8>),
    /// Anything but a map.
    NoMap,
    /// One of these maps. The verifier lets no other value reach a place that uses a map.
    Maps(Few<MapRef, 4>),
    /// A map on some path, and not known on all.
    UnknownMap,
    /// The address at which the map of maps with this id keeps one of its maps.
    Element(u32),
    /// An address at this distance from the frame pointer.
    Stack(i32),
    Other,
}

impl Value {
    pub fn constant(number: i32) -> Self {
        Self::Constants(Few::one(number as u32))
    }

    pub fn map(id: u32) -> Self {
        Self::Maps(Few::one(MapRef { id, is_inner: false }))
    }

    pub fn inner_map(outer: u32) -> Self {
        Self::Maps(Few::one(MapRef { id: outer, is_inner: true }))
    }

    pub fn may_be_map(self) -> bool {
        matches!(self, Self::Maps(_) | Self::UnknownMap)
    }

    pub fn is_no_map(self) -> bool {
        matches!(self, Self::Constants(_) | Self::NoMap | Self::Stack(_))
    }

    /// Empty if they are not known.
    pub fn maps(&self) -> &[MapRef] {
        if let Self::Maps(maps) = self { maps.all() } else { &[] }
    }

    /// Empty if they are not known.
    pub fn constants(&self) -> &[u32] {
        if let Self::Constants(numbers) = self { numbers.all() } else { &[] }
    }

    /// The same, where a number may have been replaced by another.
    pub fn without_constants(self) -> Self {
        if matches!(self, Self::Constants(_)) { Self::NoMap } else { self }
    }

    /// The result of arithmetic.
    pub fn compute(self, operation: impl Fn(u32) -> u32) -> Self {
        let results = self.constants().iter().map(|&it| Self::constant(operation(it) as i32));
        results.reduce(Self::join).unwrap_or(Self::NoMap)
    }

    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Constants(a), Self::Constants(b)) => {
                a.union(b).map_or(Self::NoMap, Self::Constants)
            }
            (Self::Maps(a), Self::Maps(b)) => a.union(b).map_or(Self::UnknownMap, Self::Maps),
            (maps @ Self::Maps(_), rest) | (rest, maps @ Self::Maps(_)) if rest.is_no_map() => maps,
            _ if self.may_be_map() || other.may_be_map() => Self::UnknownMap,
            _ if self.is_no_map() && other.is_no_map() => Self::NoMap,
            _ => Self::Other,
        }
    }
}

/// A sorted set of up to `N` items. The bound is what ends the walk of a loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Few<T, const N: usize> {
    items: [T; N],
    len: u8,
}

impl<T: Copy + Default + Ord, const N: usize> Few<T, N> {
    fn one(item: T) -> Self {
        let mut items = [T::default(); N];
        items[0] = item;
        Self { items, len: 1 }
    }

    fn all(&self) -> &[T] {
        &self.items[..self.len.into()]
    }

    fn union(mut self, other: Self) -> Option<Self> {
        for item in other.all() {
            if !self.all().contains(item) {
                *self.items.get_mut(usize::from(self.len))? = *item;
                self.len += 1;
            }
        }
        self.items[..self.len.into()].sort_unstable();
        Some(self)
    }
}
