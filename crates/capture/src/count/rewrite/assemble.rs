//! Turns instructions that jump to labels into ones that jump by distances.

use perfdata::bpf_code::{CALL, GOTO, GOTO_FAR, Instruction, LOAD_CONSTANT};
use rustc_hash::FxHashMap;

use crate::count::flow::Uncountable;

/// A jump has 16 bits, and `gotol` needs Linux 6.6. So code is cut into stretches of this many
/// instructions, and a jump past the next stretch hops through a relay at the start of each. That
/// leaves half of the reach for the relays, and for what the verifier inlines.
const STRETCH: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label(usize);

#[derive(Clone, Copy)]
enum Item {
    Mark(Label),
    Plain(Instruction),
    /// The distance goes into `offset`.
    Near(Instruction, Label),
    /// The distance goes into `immediate`.
    Far(Instruction, Label),
}

#[derive(Default)]
pub struct Assembler {
    items: Vec<Item>,
    labels: usize,
}

pub struct Assembled {
    pub code: Vec<Instruction>,
    places: Vec<u32>,
}

impl Assembled {
    pub fn place(&self, label: Label) -> u32 {
        self.places[label.0]
    }
}

impl Assembler {
    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn mark(&mut self, label: Label) {
        self.items.push(Item::Mark(label));
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.mark(label);
        label
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.items.push(Item::Plain(instruction));
    }

    /// A jump, a call or a pointer to a function.
    pub fn push_to(&mut self, it: Instruction, label: Label) {
        let is_far = matches!(it.code, GOTO_FAR | CALL | LOAD_CONSTANT);
        self.items.push(if is_far { Item::Far(it, label) } else { Item::Near(it, label) });
    }

    pub fn goto(&mut self, label: Label) {
        self.push_to(Instruction::new(GOTO, 0, 0, 0, 0), label);
    }

    pub fn finish(mut self) -> Result<Assembled, Uncountable> {
        self.add_relays();
        let (mut places, mut len) = (vec![0; self.labels], 0);
        for item in &self.items {
            match item {
                Item::Mark(label) => places[label.0] = len,
                _ => len += 1,
            }
        }
        let mut code = Vec::with_capacity(len as usize);
        for item in self.items {
            let next = code.len() as i32 + 1;
            let distance = |label: Label| places[label.0] as i32 - next;
            code.push(match item {
                Item::Mark(_) => continue,
                Item::Plain(it) => it,
                Item::Near(it, label) => {
                    let offset = distance(label).try_into().map_err(|_| Uncountable::TooFar)?;
                    Instruction { offset, ..it }
                }
                Item::Far(it, label) => Instruction { immediate: distance(label), ..it },
            });
        }
        Ok(Assembled { code, places })
    }

    fn add_relays(&mut self) {
        // Each with whether control runs on into it.
        let mut stretches = vec![(false, Vec::new())];
        let (mut stretch_of, mut len) = (vec![0; self.labels], 0);
        for item in std::mem::take(&mut self.items) {
            let last = stretches.len() - 1;
            stretches[last].1.push(item);
            match item {
                Item::Mark(label) => stretch_of[label.0] = last,
                Item::Plain(it) | Item::Near(it, _) | Item::Far(it, _) => {
                    len += 1;
                    if len >= STRETCH && it.slots() == 1 {
                        stretches.push((it.falls_through(), Vec::new()));
                        len = 0;
                    }
                }
            }
        }
        let mut relays = vec![Vec::<(Label, Label)>::new(); stretches.len()];
        let mut known = FxHashMap::default();
        for (from, (_, items)) in stretches.iter_mut().enumerate() {
            for item in items {
                let Item::Near(_, label) = item else { continue };
                let (target, mut at) = (*label, stretch_of[label.0]);
                while at.abs_diff(from) > 1 {
                    at = if at > from { at - 1 } else { at + 1 };
                    *label = *known.entry((at, target)).or_insert_with(|| {
                        let relay = self.label();
                        relays[at].push((relay, *label));
                        relay
                    });
                }
            }
        }
        for ((is_run_into, items), relays) in stretches.into_iter().zip(relays) {
            let past = self.label();
            if is_run_into && !relays.is_empty() {
                self.goto(past);
            }
            for (relay, next) in relays {
                self.mark(relay);
                self.goto(next);
            }
            self.mark(past);
            self.items.extend(items);
        }
    }
}
