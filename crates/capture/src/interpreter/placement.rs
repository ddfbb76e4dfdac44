//! Puts interpreted frames among the native ones, each after the native frame that runs it.

/// A frame of the native stack, which has its leaf first.
#[derive(Debug, Clone, Copy)]
pub struct Native {
    pub address: u64,
    pub stack_pointer: Option<u64>,
    pub is_interpreter: bool,
    /// It is the function that runs frames.
    pub is_loop: bool,
}

/// The frames that one call of the interpreter's loop runs, as made-up addresses.
#[derive(Debug, Default)]
pub struct Run {
    /// Those within it that no loop runs, such as the generators that `throw()` passes through.
    pub delegating: Vec<u64>,
    pub frames: Vec<u64>,
    /// An address within the loop's part of the stack.
    pub anchor: Option<u64>,
}

pub struct Interpreted {
    /// From the innermost on.
    pub runs: Vec<Run>,
    /// It goes where the thread has left the interpreter's code.
    pub lock: Option<u64>,
    /// Its outer frames are missing.
    pub is_cut: bool,
}

impl Interpreted {
    /// How many of the loops in a whole stack have no run. A loop that is starting or ending has no
    /// frame, and can only be the leaf.
    fn spare_loops(&self, native: &[Native]) -> usize {
        let runs = self.runs.iter().filter(|run| !run.frames.is_empty()).count();
        native.iter().filter(|frame| frame.is_loop).count().saturating_sub(runs)
    }

    /// Where each frame has a loop, what called a delegating one may have been guessed. This drops
    /// the guess if a whole stack has loops left over.
    pub fn check_against(&mut self, native: &[Native]) {
        let may_idle = native.first().is_some_and(|leaf| leaf.is_loop);
        if let Some(first) = self.runs.iter().position(|run| !run.delegating.is_empty())
            && self.spare_loops(native) > may_idle.into()
        {
            self.runs.truncate(first + 1);
            self.runs[first].frames.clear();
            self.is_cut = true;
        }
    }
}

/// The index of the frame, from `from` on, that runs `run`.
fn holder(native: &[Native], from: usize, run: &Run) -> Option<usize> {
    (from..native.len()).find(|&index| {
        let end = native.get(index + 1).and_then(|caller| caller.stack_pointer);
        match (run.anchor, native[index].stack_pointer, end) {
            (Some(anchor), Some(start), Some(end)) => {
                native[index].is_interpreter && (start..end).contains(&anchor)
            }
            _ => native[index].is_loop,
        }
    })
}

/// Returns all frames, from the leaf on. If interpreted ones are missing, it ends before them.
pub fn merge(native: &[Native], is_whole: bool, interpreted: &Interpreted) -> Vec<u64> {
    let runs = &interpreted.runs;
    let Some(last) = native.len().checked_sub(1) else { return Vec::new() };
    let first_of_interpreter = native.iter().position(|frame| frame.is_interpreter);
    // An anchor would tell.
    let has_idle_loop = is_whole
        && !interpreted.is_cut
        && native[0].is_loop
        && runs.iter().all(|run| run.anchor.is_none())
        && interpreted.spare_loops(native) == 1;
    let mut from = usize::from(has_idle_loop);

    let mut places: Vec<(usize, &[u64])> = Vec::with_capacity(runs.len() + 1);
    let before_interpreter = first_of_interpreter.map_or(last, |first| first.saturating_sub(1));
    places
        .extend(interpreted.lock.as_ref().map(|it| (before_interpreter, std::slice::from_ref(it))));
    let mut previous = first_of_interpreter.unwrap_or(last);
    for run in runs.iter().filter(|_| first_of_interpreter.is_some() || !is_whole) {
        let holder = holder(native, from, run);
        if !run.delegating.is_empty() {
            // They belong to the interpreter's code that has called the loop before.
            let callers = native[..holder.unwrap_or(native.len())].iter().skip(previous + 1);
            previous += callers.take_while(|frame| frame.is_interpreter).count();
            places.push((previous, &run.delegating));
        }
        match holder {
            _ if run.frames.is_empty() => {}
            Some(index) => (previous, from) = (index.max(previous), index + 1),
            // Its loop is among the native frames that are missing.
            None if !is_whole => (previous, from) = (last, native.len()),
            None => {}
        }
        places.push((previous, &run.frames));
    }

    let end = if interpreted.is_cut { previous } else { last };
    let (mut places, mut merged) = (places.into_iter().peekable(), Vec::new());
    for (index, frame) in native[..=end].iter().enumerate() {
        merged.push(frame.address);
        while let Some((_, frames)) = places.next_if(|place| place.0 == index) {
            merged.extend_from_slice(frames);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `L` is a loop, `i` other code of the interpreter, and `c` code outside it. Each frame takes
    /// 100 bytes, and is named by its index.
    fn native(kinds: &str) -> Vec<Native> {
        let frame = |(kind, address): (char, u64)| Native {
            address,
            stack_pointer: Some(address * 100),
            is_interpreter: kind != 'c',
            is_loop: kind == 'L',
        };
        kinds.chars().zip(0..).map(frame).collect()
    }

    fn runs(runs: &[(&[u64], Option<u64>)]) -> Interpreted {
        let runs = runs.iter().map(|&(frames, anchor)| Run {
            frames: frames.into(),
            anchor,
            ..Run::default()
        });
        Interpreted { runs: runs.collect(), lock: None, is_cut: false }
    }

    #[test]
    fn an_anchor_finds_its_loop_even_where_that_has_no_name() {
        let interpreted = runs(&[(&[51, 52], Some(150)), (&[53], Some(499))]);
        assert_eq!(merge(&native("LiciLc"), true, &interpreted), [0, 1, 51, 52, 2, 3, 4, 53, 5]);
    }

    #[test]
    fn without_anchors_each_loop_has_one_frame_unless_it_is_just_starting() {
        let interpreted = runs(&[(&[51], None), (&[52], None)]);
        assert_eq!(merge(&native("LcLi"), true, &interpreted), [0, 51, 1, 2, 52, 3]);
        assert_eq!(merge(&native("LcLcLi"), true, &interpreted), [0, 1, 2, 51, 3, 4, 52, 5]);
    }

    #[test]
    fn frames_outlast_a_native_stack_that_ends_early() {
        let interpreted = runs(&[(&[51], Some(50)), (&[52], Some(900)), (&[53], Some(950))]);
        assert_eq!(merge(&native("Lic"), false, &interpreted), [0, 51, 1, 2, 52, 53]);
    }

    #[test]
    fn delegating_frames_have_no_loop_and_stand_below_the_code_that_throws() {
        for anchors in [[None; 2], [Some(50), Some(450)]] {
            let mut interpreted = runs(&[(&[51], anchors[0]), (&[54], anchors[1])]);
            interpreted.runs[1].delegating = vec![52, 53];
            interpreted.check_against(&native("LiciLc"));
            let merged = merge(&native("LiciLc"), true, &interpreted);
            assert_eq!(merged, [0, 51, 1, 52, 53, 2, 3, 4, 54, 5]);
        }
    }

    #[test]
    fn a_guessed_caller_must_leave_no_loop_over() {
        let mut interpreted = runs(&[(&[51], None), (&[54], None)]);
        interpreted.runs[1].delegating = vec![52];
        interpreted.check_against(&native("iLicLiLc"));
        assert!(interpreted.is_cut);
        assert_eq!(merge(&native("iLicLiLc"), true, &interpreted), [0, 1, 51, 2, 52]);
    }

    #[test]
    fn a_thread_that_is_not_in_the_interpreter_gets_none() {
        assert_eq!(merge(&native("cc"), true, &runs(&[(&[51], Some(50))])), [0, 1]);
    }

    #[test]
    fn the_lock_comes_before_the_interpreter_and_a_cut_ends_the_stack() {
        let interpreted = Interpreted { lock: Some(50), is_cut: true, ..runs(&[(&[51], None)]) };
        assert_eq!(merge(&native("cciLiLc"), true, &interpreted), [0, 1, 50, 2, 3, 51]);
    }
}
