//! The names that one flag of a filter lists, and which of them were met.

use rustc_hash::FxHashMap;

#[derive(Debug, Clone, Default)]
pub struct NameList {
    listed: Vec<String>,
    /// Each name's places in the list, and whether it was met.
    known: FxHashMap<String, (Vec<usize>, bool)>,
    unmet: usize,
}

impl NameList {
    pub fn new(listed: Vec<String>) -> Self {
        let mut known = FxHashMap::<_, (Vec<_>, _)>::default();
        for (place, name) in listed.iter().enumerate() {
            known.entry(name.clone()).or_default().0.push(place);
        }
        Self { listed, unmet: known.len(), known }
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub(super) fn lets_pass(&self, name: &str) -> bool {
        self.is_empty() || self.find(name).next().is_some()
    }

    /// Like [`NameList::lets_pass`] for a thing with several names, and notes that it was met.
    pub(super) fn meet(&mut self, names: &[&str]) -> bool {
        let places: Vec<_> = names.iter().flat_map(|name| self.find(name)).collect();
        for &place in &places {
            if let Some((_, is_met @ false)) = self.known.get_mut(&self.listed[place]) {
                (*is_met, self.unmet) = (true, self.unmet - 1);
            }
        }
        self.is_empty() || !places.is_empty()
    }

    /// Notes as met what a copy of this list has met.
    pub(super) fn add_met(&mut self, copy: &Self) {
        for (name, (_, is_met)) in &mut self.known {
            *is_met |= copy.known[name].1;
        }
        self.unmet = self.known.values().filter(|(_, is_met)| !is_met).count();
    }

    pub(super) fn let_nothing_pass(&self) -> bool {
        !self.is_empty() && self.unmet == self.known.len()
    }

    pub(super) fn has_unmet(&self) -> bool {
        self.unmet > 0
    }

    pub(super) fn unmet(&self) -> impl Iterator<Item = &str> {
        let is_unmet = |(place, name): &(usize, &String)| {
            let (places, is_met) = &self.known[*name];
            !is_met && places[0] == *place
        };
        self.listed.iter().enumerate().filter(is_unmet).map(|(_, name)| name.as_str())
    }

    /// The places that spell `name`. One with commas of its own was split into a run of them.
    fn find(&self, name: &str) -> impl Iterator<Item = usize> {
        let places = |name: &str| self.known.get(name).map_or(&[][..], |known| &known.0);
        let parts: Vec<_> = name.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
        let run = parts.first().and_then(|first| {
            let mut runs = places(first).iter().map(|&start| start..start + parts.len());
            runs.find(|run| self.listed.get(run.clone()).is_some_and(|listed| listed == parts))
        });
        places(name.trim()).first().copied().into_iter().chain(run.into_iter().flatten())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_commas_meets_its_parts_and_the_rest_stay_unmet() {
        let mut names =
            NameList::new(["x", "a", "b", "cut at", "x", "y"].map(String::from).to_vec());
        assert!(names.meet(&["a, b"]) && names.meet(&["other", "cut at "]));
        assert!(!names.meet(&["b,a"]) && !names.meet(&["cut"]));
        assert_eq!(names.unmet().collect::<Vec<_>>(), ["x", "y"]);
    }
}
