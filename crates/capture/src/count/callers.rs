//! The calls that lead to each function of a program, as far as counts tell.

use super::flow::Flow;

/// For each function: the indices of its calls, the innermost first. Counts do not say which of
/// several calls an instruction ran for. Such a function is put under the first instruction of the
/// nearest function that they all run within.
pub fn of_functions(flow: &Flow, executed: &[u64]) -> Vec<Vec<usize>> {
    let mut callers = Callers {
        flow,
        calls: vec![Vec::new(); flow.functions.len()],
        chains: vec![None; flow.functions.len()],
    };
    for at in flow.indices(0..flow.code.len()).filter(|&at| executed[at] > 0) {
        if let Some(start) = flow.code[at].function_target(at) {
            let callee = callers.function_at(start);
            callers.calls[callee].push(at);
        }
    }
    (0..flow.functions.len()).map(|it| callers.chain(it).unwrap_or_default()).collect()
}

struct Callers<'a> {
    flow: &'a Flow<'a>,
    calls: Vec<Vec<usize>>,
    /// `Some(None)` while it is worked out, since a timer's callback may name itself.
    chains: Vec<Option<Option<Vec<usize>>>>,
}

impl Callers<'_> {
    fn function_at(&self, at: usize) -> usize {
        self.flow.functions.partition_point(|it| it.end <= at)
    }

    fn chain(&mut self, function: usize) -> Option<Vec<usize>> {
        if let Some(known) = &self.chains[function] {
            return known.clone();
        }
        self.chains[function] = Some(None);
        let mut common: Option<Vec<usize>> = None;
        for call in std::mem::take(&mut self.calls[function]) {
            let Some(mut chain) = self.chain(self.function_at(call)) else { continue };
            chain.insert(0, call);
            common = Some(match common {
                Some(other) => self.shared(&chain, &other),
                None => chain,
            });
        }
        self.chains[function].insert(Some(common.unwrap_or_default())).clone()
    }

    fn shared(&self, one: &[usize], other: &[usize]) -> Vec<usize> {
        let frame = |(&one, &other): (&usize, &usize)| {
            let function = &self.flow.functions[self.function_at(one)];
            function.contains(&other).then_some(if one == other { one } else { function.start })
        };
        let mut shared: Vec<_> =
            one.iter().rev().zip(other.iter().rev()).map_while(frame).collect();
        shared.reverse();
        shared
    }
}
