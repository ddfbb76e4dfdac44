//! Follows the verifier through a program, to know under which calls it walks each instruction.
//!
//! It goes depth first. At a branch that can go either way it queues the jump and falls through,
//! and where a path ends it takes up the latest one in its queue. The log names neither the calls
//! of that path nor, on old kernels, its branch. So we keep the same queue.

use perfdata::bpf_code::{CALL, EXIT, GOTO_REGISTER, Instruction, MAY_GOTO};

use super::counts::{Counts, Step};
use super::line::Origin;
use super::stacks::{Stack, Stacks};
use super::trail::Trail;

/// Twice the longest path that a verifier with a limit walks. Past it, the start is forgotten.
const MOST_STEPS: usize = 2_000_000;
/// How far down the queue a path is looked for that cannot be found by its branch.
const REACH: usize = 64;

/// A step that may have queued a path. The log does not always say whether it has.
#[derive(Clone, Copy)]
struct Fork {
    /// Where the step is in the path.
    position: u32,
    /// The place in the queue of the fork before it at the same instruction.
    earlier: Option<u32>,
}

pub(super) struct Walker<'a> {
    code: &'a [Instruction],
    /// For each instruction, the start of its function.
    function: Vec<u32>,
    pub stacks: Stacks,
    pub counts: Counts,
    /// For each instruction, the queued paths that were taken up from it.
    pub resumed: Vec<u64>,
    /// From the start of the program to the latest step.
    pub path: Vec<Step>,
    /// Only of a verifier that joins states, whose `path` may lack its start.
    pub trail: Option<Trail>,
    queue: Vec<Fork>,
    /// For each instruction, the place of its latest fork in the queue.
    latest_fork: Vec<Option<u32>>,
    /// For each instruction, where it was last in the path, and under which calls.
    latest: Vec<(u32, Stack)>,
    /// Where the step is from which the latest path was taken up.
    resumed_from: Option<usize>,
    pub is_pruned: bool,
}

impl<'a> Walker<'a> {
    pub fn new(code: &'a [Instruction], starts: &[u32]) -> Self {
        let start = |at| starts[starts.partition_point(|&start| start <= at) - 1];
        Self {
            code,
            function: (0..code.len() as u32).map(start).collect(),
            stacks: Stacks::default(),
            counts: Counts::new(code.len()),
            resumed: vec![0; code.len()],
            path: Vec::new(),
            trail: None,
            queue: Vec::new(),
            latest_fork: vec![None; code.len()],
            latest: vec![(0, Stack::ROOT); code.len()],
            resumed_from: None,
            is_pruned: false,
        }
    }

    pub fn restart(&mut self) {
        self.cut_path(0);
    }

    /// The verifier has come to `at`. It is pruned if the path ends there.
    pub fn step(&mut self, at: u32, from: Option<Origin>, is_pruned: bool) {
        let Some(instruction) = self.code.get(at as usize) else { return };
        let step = Step { at, stack: self.stack_at(at, from) };
        if self.path.len() >= MOST_STEPS {
            self.restart();
        }
        self.counts.add(step);
        self.latest[at as usize] = (self.path.len() as u32, step.stack);
        self.path.push(step);
        if let Some(trail) = &mut self.trail {
            trail.add(step, from.map(|from| from.at));
        }
        self.is_pruned = is_pruned;
        // Any call may queue its callback, or a second result.
        if matches!(instruction.code, CALL | GOTO_REGISTER | MAY_GOTO) && !is_pruned {
            self.fork();
        }
    }

    /// The log has the registers after the latest step, as it has for a branch that forks.
    pub fn saw_state(&mut self) {
        let is_branch = |at: usize| {
            let it = self.code[at];
            it.falls_through() && it.jump_target(at).is_some() && it.code != MAY_GOTO
        };
        if self.path.last().is_some_and(|last| is_branch(last.at as usize)) {
            self.fork();
        }
    }

    /// Counts the instruction at which the verifier gave up, or else the one before it.
    pub fn give_up(&mut self, at: Option<u32>, from: Option<Origin>) {
        match (at, self.path.last()) {
            (Some(at), _) => self.step(at, from, false),
            (None, Some(last)) => self.counts.add(*last),
            (None, None) => {}
        }
        self.is_pruned = false;
    }

    fn fork(&mut self) {
        if let Some(position) = self.path.len().checked_sub(1) {
            self.queue_fork(position);
        }
    }

    fn queue_fork(&mut self, position: usize) {
        let latest = &mut self.latest_fork[self.path[position].at as usize];
        let earlier = latest.replace(self.queue.len() as u32);
        self.queue.push(Fork { position: position as u32, earlier });
    }

    /// Drops the forks at this position and after it.
    fn cut_queue(&mut self, position: usize) {
        while let Some(fork) = self.queue.pop_if(|fork| fork.position as usize >= position) {
            self.latest_fork[self.path[fork.position as usize].at as usize] = fork.earlier;
        }
    }

    fn cut_path(&mut self, len: usize) {
        self.cut_queue(len);
        self.path.truncate(len);
        self.resumed_from = None;
    }

    fn stack_at(&mut self, at: u32, from: Option<Origin>) -> Stack {
        let Some(&last) = self.path.last() else { return Stack::ROOT };
        let instruction = self.code[last.at as usize];
        let stays = self.function[last.at as usize] == self.function[at as usize];
        let returns = (instruction.code == EXIT || instruction.is_tail_call() && !stays)
            && last.stack != Stack::ROOT;
        if returns && !self.is_pruned && from.is_none_or(|from| from.at == last.at) {
            return self.stack_after_return(last, at);
        }
        let goes_on = from.is_none_or(|from| from.at == last.at && !from.is_speculative);
        if self.is_pruned || instruction.code == EXIT || !goes_on {
            return self.resume(at, from);
        }
        let has_jumped = instruction.jump_target(last.at as usize) == Some(at as usize);
        if has_jumped && at != last.at + 1 && instruction.code != MAY_GOTO {
            // Had the branch forked, it would have fallen through.
            self.cut_queue(self.path.len() - 1);
        }
        if stays { last.stack } else { self.stacks.enter(last.stack, last.at) }
    }

    /// A callback returns to its call, which may call it again.
    fn returns_to(&self, stack: Stack, at: u32) -> Option<Stack> {
        let (caller, call) = self.stacks.leave(stack)?;
        let is_callback = !self.code[call as usize].calls_own_function();
        (at == call + 1 || at == call && is_callback).then_some(caller)
    }

    fn stack_after_return(&mut self, last: Step, at: u32) -> Stack {
        let caller = self.returns_to(last.stack, at).or_else(|| self.mend(last.stack, at));
        caller.unwrap_or_else(|| self.resume(at, None))
    }

    fn resume(&mut self, at: u32, from: Option<Origin>) -> Stack {
        let origin = match self.origin(at, from) {
            Some(position) => {
                let origin = self.path[position];
                // A table of jumps queues many paths, and so may a branch that is mispredicted.
                let may_have_more = self.code[origin.at as usize].code == GOTO_REGISTER
                    || from.is_some_and(|from| from.is_speculative);
                self.cut_queue(position + usize::from(may_have_more));
                self.cut_path(position + 1);
                self.resumed_from = Some(position);
                origin
            }
            // A verifier that joins states comes back to other paths than the latest.
            None => {
                self.restart();
                let known =
                    from.and_then(|from| Some((from.at, self.latest.get(from.at as usize)?)));
                let Some((at, &(_, stack))) = known else { return Stack::ROOT };
                Step { at, stack }
            }
        };
        let instruction = self.code[origin.at as usize];
        let is_branch =
            instruction.falls_through() && instruction.jump_target(origin.at as usize).is_some();
        if is_branch || instruction.calls_kernel() || instruction.code == GOTO_REGISTER {
            self.resumed[origin.at as usize] += 1;
        }
        match self.function[origin.at as usize] == self.function[at as usize] {
            true => origin.stack,
            false if instruction.code == EXIT => {
                self.returns_to(origin.stack, at).unwrap_or_default()
            }
            false => self.stacks.enter(origin.stack, origin.at),
        }
    }

    /// Where in the path the step is that queued a path to `at`.
    fn origin(&self, at: u32, from: Option<Origin>) -> Option<usize> {
        let Some(from) = from else {
            let positions = self.queue.iter().rev().take(REACH).map(|fork| fork.position as usize);
            let mut steps = positions.map(|position| (position, self.path[position].at as usize));
            let leads_there = |from: usize| self.code[from].jump_target(from) == Some(at as usize);
            return steps.find(|&(_, from)| leads_there(from)).map(|(position, _)| position);
        };
        let fork = self.latest_fork.get(from.at as usize)?.filter(|_| !from.is_speculative);
        let (latest, _) = self.latest[from.at as usize];
        let position = fork.map_or(latest, |fork| self.queue[fork as usize].position) as usize;
        (self.path.get(position)?.at == from.at).then_some(position)
    }

    /// A function has returned to another call than ours. So the path that was taken up last came
    /// from the same branch under an earlier call, and the later one did not fork. Moves the steps
    /// since then to that call, and returns the caller's stack.
    fn mend(&mut self, wrong: Stack, at: u32) -> Option<Stack> {
        let taken = self.resumed_from.filter(|&position| self.path[position].stack == wrong)?;
        let latest = self.latest_fork[self.path[taken].at as usize];
        let forks = std::iter::successors(latest, |&fork| self.queue[fork as usize].earlier);
        let positions = forks.take(REACH).map(|fork| self.queue[fork as usize].position as usize);
        let (real, caller) =
            positions.filter(|&position| position < taken).find_map(|position| {
                Some((position, self.returns_to(self.path[position].stack, at)?))
            })?;

        let later = self.queue.iter().rev().map(|fork| fork.position as usize);
        let later: Vec<_> = later.take_while(|&position| position > taken).collect();
        self.cut_queue(real);
        let right = self.path[real].stack;
        self.path.drain(real + 1..=taken);
        for step in self.path[real + 1..].iter_mut().filter(|step| step.stack == wrong) {
            self.counts.remove(*step);
            step.stack = right;
            self.counts.add(*step);
        }
        later.into_iter().rev().for_each(|position| self.queue_fork(position - (taken - real)));
        self.resumed_from = None;
        Some(caller)
    }
}
