//! Fits a profile into what Pyroscope takes by default, and keeps its totals.

use std::cmp::Reverse;

use prost::Message;
use rustc_hash::FxHashMap;

use super::message::{Function, Label, Line, Location, Mapping, Profile, Sample};
use analysis::Numbering;

const MOST_SAMPLES: usize = 16_000;
/// Before compression. Pyroscope takes a profile of 4 MiB, but its rate limit's burst is 2 MiB.
const MOST_BYTES: usize = 2_000_000;
const MOST_FRAMES: usize = 1000;
const LONGEST_LABEL: usize = 2048;
/// Each set of labels is a series, and some programs number their threads' names.
const MOST_COMMS: usize = 100;

const GAP: &str = "[merged]";
const OTHER_COMMS: &str = "[other]";

/// What stays of a stack that is not among the costliest.
#[derive(Clone, Copy)]
enum Kept {
    /// Its leaf, so that each line keeps its own cost, and so many of its outermost frames.
    Ends(usize),
    Labels,
    Cost,
}

/// Tried in turn until the profile fits: the part of the limits that whole stacks may take, and
/// what stays of the others.
const STEPS: [(f64, Kept); 11] = [
    (0.5, Kept::Ends(32)),
    (0.5, Kept::Ends(16)),
    (0.5, Kept::Ends(8)),
    (0.5, Kept::Ends(4)),
    (0.5, Kept::Ends(2)),
    (0.5, Kept::Ends(0)),
    (0.1, Kept::Ends(0)),
    (0.1, Kept::Labels),
    (0.01, Kept::Labels),
    (0.0, Kept::Labels),
    (0.0, Kept::Cost),
];

pub fn compact(mut profile: Profile) -> Profile {
    rename_types(&mut profile);
    limit_labels(&mut profile);
    merge_lines(&mut profile);
    let gap = add_gap(&mut profile);
    for sample in profile.sample.iter_mut().filter(|it| it.location_id.len() > MOST_FRAMES) {
        sample.location_id.truncate(MOST_FRAMES);
        sample.location_id[MOST_FRAMES - 1] = gap;
    }
    let mut whole = merged(std::mem::take(&mut profile.sample));
    whole.sort_by_key(|sample| Reverse(cost(sample)));

    let (mut shortened, mut steps) = (Vec::new(), STEPS.into_iter());
    loop {
        let step = steps.next();
        if whole.len() + shortened.len() <= MOST_SAMPLES {
            let smaller = with_samples(&profile, &whole, &shortened);
            if smaller.encoded_len() <= MOST_BYTES || step.is_none() {
                return smaller;
            }
        }
        let (part, kept) = step.expect("the last step leaves one sample");
        let mut bytes = 0;
        let stay = whole.iter().take((part * MOST_SAMPLES as f64) as usize).take_while(|sample| {
            bytes += sample.encoded_len();
            bytes as f64 <= part * MOST_BYTES as f64
        });
        let stay = stay.count();
        shortened.extend(whole.drain(stay..));
        shortened.iter_mut().for_each(|sample| shorten(sample, kept, gap));
        shortened = merged(shortened);
    }
}

fn cost(sample: &Sample) -> i64 {
    sample.value[1]
}

fn add_text(profile: &mut Profile, text: String) -> i64 {
    profile.string_table.push(text);
    profile.string_table.len() as i64 - 1
}

/// Pyroscope refuses a hyphen in a type, and both stores split their queries at colons.
fn rename_types(profile: &mut Profile) {
    let name = &profile.string_table[profile.default_sample_type as usize];
    let name = add_text(profile, name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
    profile.default_sample_type = name;
    profile.sample_type[1].name = name;
    profile.period_type = Some(profile.sample_type[1]);
}

fn limit_labels(profile: &mut Profile) {
    let other = add_text(profile, OTHER_COMMS.into());
    let Profile { sample: samples, string_table: texts, .. } = profile;
    let mut comms = FxHashMap::<i64, i64>::default();
    for sample in samples.iter_mut() {
        sample.label.retain(|label| !matches!(&*texts[label.key as usize], "pid" | "tid"));
        for label in sample.label.iter().filter(|label| texts[label.key as usize] == "comm") {
            let sum = comms.entry(label.text).or_default();
            *sum = sum.saturating_add(cost(sample));
        }
    }
    let mut comms: Vec<_> = comms.into_iter().collect();
    comms.sort_by_key(|&(text, cost)| (Reverse(cost), text));
    let mut renamed: FxHashMap<_, _> =
        comms.iter().skip(MOST_COMMS).map(|it| (it.0, other)).collect();
    for label in samples.iter_mut().flat_map(|sample| &mut sample.label) {
        let text = &texts[label.text as usize];
        if text.len() > LONGEST_LABEL {
            // The end of a cgroup's path tells it from its siblings.
            let start = text.ceil_char_boundary(text.len() - LONGEST_LABEL);
            label.text = *renamed.entry(label.text).or_insert_with(|| {
                texts.push(texts[label.text as usize][start..].into());
                texts.len() as i64 - 1
            });
        } else if texts[label.key as usize] == "comm" {
            label.text = *renamed.get(&label.text).unwrap_or(&label.text);
        }
    }
}

/// Makes one location of all the addresses of a line, in all copies of its binary or program.
fn merge_lines(profile: &mut Profile) {
    let mut first = FxHashMap::default();
    let ids = profile.location.iter().map(|location| {
        let mapping = location.mapping_id.checked_sub(1).map(|at| &profile.mapping[at as usize]);
        let binary = mapping.map(|mapping| (mapping.filename, mapping.build_id));
        *first.entry((binary, &location.line)).or_insert(location.id)
    });
    let ids: Vec<u64> = ids.collect();
    for id in profile.sample.iter_mut().flat_map(|sample| &mut sample.location_id) {
        *id = ids[*id as usize - 1];
    }
}

/// The location that stands for the frames that were left out.
fn add_gap(profile: &mut Profile) -> u64 {
    let (name, function_id) = (add_text(profile, GAP.into()), profile.function.len() as u64 + 1);
    profile.function.push(Function { id: function_id, name, filename: 0 });
    let (id, line) = (profile.location.len() as u64 + 1, vec![Line { function_id, line: 0 }]);
    profile.location.push(Location { id, mapping_id: 0, address: 0, line });
    id
}

fn shorten(sample: &mut Sample, kept: Kept, gap: u64) {
    let stack = &mut sample.location_id;
    match kept {
        Kept::Ends(outermost) if stack.len() > outermost + 1 => {
            stack.splice(1..stack.len() - outermost, [gap]);
        }
        Kept::Ends(_) => {}
        Kept::Labels => *stack = vec![gap],
        Kept::Cost => (*stack, sample.label) = (vec![gap], Vec::new()),
    }
}

/// Sums the samples that have the same stack and labels.
fn merged(samples: Vec<Sample>) -> Vec<Sample> {
    let mut sums = FxHashMap::<_, Vec<i64>>::default();
    for Sample { location_id, value, label } in samples {
        let sum = sums.entry((location_id, label)).or_insert_with(|| vec![0; value.len()]);
        sum.iter_mut().zip(value).for_each(|(sum, value)| *sum = sum.saturating_add(value));
    }
    let sample = |((location_id, label), value)| Sample { location_id, value, label };
    sums.into_iter().map(sample).collect()
}

/// The profile of these samples, with only what they use. Parca wants ids without gaps.
fn with_samples(all: &Profile, whole: &[Sample], shortened: &[Sample]) -> Profile {
    let mut texts = Numbering::<String>::default();
    let mut text = |index: i64| i64::from(texts.index_of(&*all.string_table[index as usize]));
    text(0);
    let [mut locations, mut functions, mut mappings] = [(); 3].map(|()| Numbering::default());
    let renumber = |ids: &mut Numbering<u64>, id: u64| u64::from(ids.index_of(&id)) + 1;
    // pprof takes the first mapping for the program's own.
    all.mapping.first().map(|mapping| renumber(&mut mappings, mapping.id));

    let sample = whole.iter().chain(shortened).map(|sample| Sample {
        location_id: sample.location_id.iter().map(|&id| renumber(&mut locations, id)).collect(),
        value: sample.value.clone(),
        label: sample
            .label
            .iter()
            .map(|it| Label { key: text(it.key), text: text(it.text) })
            .collect(),
    });
    let sample = sample.collect();
    let location = locations.values.iter().zip(1..).map(|(&old, id)| {
        let Location { mapping_id, line, .. } = &all.location[old as usize - 1];
        let mapping_id = if *mapping_id == 0 { 0 } else { renumber(&mut mappings, *mapping_id) };
        let line = line
            .iter()
            .map(|it| Line { function_id: renumber(&mut functions, it.function_id), ..*it });
        Location { id, mapping_id, address: 0, line: line.collect() }
    });
    let location = location.collect();
    let function = functions.values.iter().zip(1..).map(|(&old, id)| {
        let Function { name, filename, .. } = all.function[old as usize - 1];
        Function { id, name: text(name), filename: text(filename) }
    });
    let function = function.collect();
    let mapping = mappings.values.iter().zip(1..).map(|(&old, id)| {
        let old = all.mapping[old as usize - 1];
        Mapping { id, filename: text(old.filename), build_id: text(old.build_id), ..old }
    });
    let mapping = mapping.collect();

    let mut sample_type = all.sample_type.clone();
    sample_type.iter_mut().for_each(|it| (it.name, it.unit) = (text(it.name), text(it.unit)));
    let mut comment: Vec<_> = all.comment.iter().map(|&comment| text(comment)).collect();
    if !shortened.is_empty() {
        let sum = |samples: &[Sample]| samples.iter().map(|it| cost(it) as f64).sum::<f64>();
        let share = 100.0 * sum(shortened) / (sum(shortened) + sum(whole)).max(1.0);
        let note = format!(
            "note: to keep the profile small, its lightest stacks, with {share:.1}% of the cost, \
             may have {GAP} in place of some frames"
        );
        comment.push(texts.index_of(&*note).into());
    }
    Profile {
        default_sample_type: sample_type[1].name,
        period_type: Some(sample_type[1]),
        sample_type,
        sample,
        mapping,
        location,
        function,
        comment,
        string_table: texts.values,
        ..*all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::super::builder::Builder;
    use super::*;

    /// A thread's name, its frames from the leaf on, and their cost. Each frame has an address of
    /// its own.
    fn profile(stacks: impl IntoIterator<Item = (String, Vec<String>, i64)>) -> Profile {
        let mut builder = Builder::default();
        builder.text("");
        for ((comm, frames, cost), tid) in stacks.into_iter().zip(1..) {
            let location_id = frames.iter().map(|name| {
                let line = Line { function_id: builder.function(name, None), line: 1 };
                builder.add_location(0, tid, vec![line])
            });
            let location_id = location_id.collect();
            let label = [("comm", comm), ("tid", tid.to_string())]
                .map(|(key, text)| Label { key: builder.text(key), text: builder.text(&text) });
            builder.message.sample.push(Sample {
                location_id,
                value: vec![1, cost],
                label: label.into(),
            });
        }
        let sample_type = ["samples", "off-cpu"].map(|name| builder.value_type(name, "count"));
        Profile {
            default_sample_type: sample_type[1].name,
            sample_type: sample_type.into(),
            string_table: builder.strings.values,
            ..builder.message
        }
    }

    fn frames<'a>(profile: &'a Profile, sample: &Sample) -> Vec<&'a str> {
        let name = |&id: &u64| {
            let function = profile.location[id as usize - 1].line[0].function_id;
            &*profile.string_table[profile.function[function as usize - 1].name as usize]
        };
        sample.location_id.iter().map(name).collect()
    }

    fn sums(profile: &Profile, key: impl Fn(&Sample) -> String) -> BTreeMap<String, [i64; 2]> {
        let mut sums = BTreeMap::<_, [i64; 2]>::new();
        for sample in &profile.sample {
            let sum = sums.entry(key(sample)).or_default();
            *sum = [sum[0] + sample.value[0], sum[1] + sample.value[1]];
        }
        sums
    }

    fn by_comm(profile: &Profile) -> BTreeMap<String, [i64; 2]> {
        sums(profile, |sample| profile.string_table[sample.label[0].text as usize].clone())
    }

    #[test]
    fn threads_and_addresses_of_one_line_are_one_sample() {
        let small =
            compact(profile((0..50).map(|_| ("a".into(), vec!["f".into(), "main".into()], 7))));
        let [sample] = &small.sample[..] else { panic!("{small:?}") };
        assert_eq!(
            (frames(&small, sample), &sample.value[..]),
            (vec!["f", "main"], &[50, 350][..])
        );
        assert_eq!((sample.label.len(), small.location.len(), small.comment.len()), (1, 2, 0));
        assert_eq!(small.string_table[small.sample_type[1].name as usize], "off_cpu");
    }

    #[test]
    fn too_many_stacks_lose_the_middle_of_the_lightest_and_no_cost() {
        let stack = |n: i64| {
            let frames =
                [format!("leaf{}", n % 90), format!("a{}", n / 300), format!("b{}", n % 300)];
            (
                format!("comm{}", n % 7),
                frames.into_iter().chain(["start".into(), "main".into()]).collect(),
                n,
            )
        };
        let large = profile((1..=20_000).map(stack));
        let ends = |profile: &Profile| {
            sums(profile, |sample| {
                let frames = frames(profile, sample);
                format!("{} {:?}", frames[0], frames.last())
            })
        };
        let before = (ends(&large), by_comm(&large));
        let small = compact(large);
        assert!(small.sample.len() <= MOST_SAMPLES && small.comment.len() == 1);
        assert_eq!((ends(&small), by_comm(&small)), before);
        assert_eq!(frames(&small, &small.sample[0]), ["leaf20", "a66", "b200", "start", "main"]);
        assert_eq!(frames(&small, small.sample.last().unwrap())[1..], [GAP, "start", "main"]);
    }

    #[test]
    fn long_names_are_dropped_until_the_profile_fits() {
        let stack = |n: i64| ("a".into(), vec![format!("{n:01000}")], n);
        let small = compact(profile((1..=3000).map(stack)));
        assert!(small.encoded_len() <= MOST_BYTES && small.sample.len() > 1000);
        assert_eq!(by_comm(&small)["a"], [3000, 3000 * 3001 / 2]);
    }

    #[test]
    fn deep_stacks_long_labels_and_many_names_are_cut() {
        let deep = ("é".repeat(2000), (0..1500).map(|n| n.to_string()).collect(), 1000);
        let named = (1..=109).map(|n| (format!("worker{n}"), vec!["f".into()], n));
        let small = compact(profile(named.chain([deep])));
        let frames = frames(&small, &small.sample[0]);
        assert_eq!((frames.len(), frames[0], frames[999]), (1000, "0", GAP));
        let comms = by_comm(&small);
        assert_eq!((comms.len(), comms[OTHER_COMMS]), (101, [10, 55]));
        assert_eq!(comms[&"é".repeat(1024)], [1, 1000]);
    }
}
