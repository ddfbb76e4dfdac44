//! What the page shows of a timeline: the threads' lanes, and the spans with the paths of the slowest.

use analysis::function::FramePolicy;
use analysis::path::{Excess, Lanes, Latency, Paths, Route, Sketch, SlowSpan};
use analysis::slices::Slices;
use analysis::text::printable;
use analysis::waits::View;
use analysis::{Profile, Recording, Selected, ThreadId};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::pack::Columns;
use super::stacks::Stacks;

/// Of all names together.
const SPANS_LISTED: usize = 60;
const PERCENTILES: [(&str, f64); 4] = [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("max", 100.0)];

pub struct Timeline {
    pub description: Value,
    lanes: Vec<Sketch>,
}

impl Timeline {
    /// `None` for a recording that has none.
    pub fn new(
        recording: &Recording,
        profile: &Profile,
        slices: &Slices,
        policy: FramePolicy,
        stacks: &mut Stacks,
    ) -> Option<Self> {
        let paths = &Paths::new(recording, profile).ok()?;
        let (all_lanes, schedule) =
            (Lanes::new(recording, profile).ok()?, &recording.about.schedule);
        let most_listed = SPANS_LISTED.div_ceil(schedule.span_names().len().max(1));
        let mut latencies = Latency::all(paths, &mut profile.clone(), most_listed);
        latencies.retain(|it| it.count > 0);
        let command = paths.chosen_spans(profile).ok().filter(|_| schedule.span_names().is_empty());
        let slowest = latencies.iter().flat_map(|it| &it.slowest).map(|it| it.span);
        let routes = slowest.chain(command.iter().flatten().copied());
        let routes: Vec<_> = routes.filter_map(|span| Route::of(paths, span)).collect();

        let end = slices.start + i128::from(slices.width) * i128::from(slices.count);
        let [start, end] = [slices.start, end].map(|it| it.clamp(0, u64::MAX.into()) as u64);
        let (lanes, left_out) = Sketch::all(&all_lanes, start..end, &routes);
        let places: FxHashMap<_, _> = lanes.iter().zip(0..).map(|(it, at)| (it.lane, at)).collect();
        let since_start = |time: u64| (i128::from(time) - slices.start) as f64;
        let describe_route = |Route { span, lane, stretches }: &Route| {
            let path = (stretches.iter()).map(|(life, time)| {
                json!([places[life], since_start(time.start), since_start(time.end)])
            });
            json!({
                "start": since_start(span.start),
                "length": span.length,
                "lane": places[lane],
                "path": Value::from_iter(path),
            })
        };
        let name = |thread: ThreadId| {
            let thread = recording.thread(thread);
            format!("{} {}", printable(&thread.comm), thread.tid)
        };

        let mut profile = profile.clone();
        let mut describe_span = |&SlowSpan { id, span, has_loss, mostly, .. }: &SlowSpan| {
            let mut facts = describe_route(routes.iter().find(|it| it.span == span)?);
            let selection = &paths.select(&mut profile, View::CriticalPath, &[span]);
            facts["part"] = stacks
                .add_view(&Selected { recording, profile: &profile, selection, policy })
                .into();
            facts["unfiltered"] = selection.total.period.into();
            facts["mostly"] =
                json!(mostly.map(|(thread, time)| json!({"thread": name(thread), "time": time})));
            (facts["id"], facts["hasLoss"]) = (id.into(), has_loss.into());
            Some(facts)
        };
        let latencies = latencies.iter().map(|it| {
            let buckets =
                it.histogram().into_iter().map(|it| json!({"from": it.from, "count": it.count}));
            json!({
                "name": printable(it.name),
                "count": it.count,
                "percentiles": PERCENTILES.map(|(label, percent)| (label, it.percentile(percent))),
                "buckets": Value::from_iter(buckets),
                "slowest": Value::from_iter(it.slowest.iter().filter_map(&mut describe_span)),
                "compared": it.compared,
                "excess": Value::from_iter(it.excess.iter().map(describe_excess)),
            })
        });
        let threads = lanes.iter().map(|Sketch { lane, turns }| {
            let thread = all_lanes.thread(*lane);
            let unknown = turns.first().filter(|it| !it.is_blend).map_or(0, |it| it.times[0]);
            json!({
                "pid": thread.pid as i32,
                "tid": thread.tid as i32,
                "comm": printable(&thread.comm),
                "start": since_start(start + unknown),
                "end": since_start(start + turns.iter().flat_map(|it| it.times).sum::<u64>()),
                "origin": since_start(start),
                "isChosen": all_lanes.chosen.binary_search(lane).is_ok(),
            })
        });
        let description = json!({
            "latencies": Value::from_iter(latencies),
            "command": command.and(routes.last()).map(describe_route),
            "lanes": Value::from_iter(threads),
            "leftOut": left_out,
            "isPartial": schedule.is_partial(),
        });
        Some(Self { description, lanes })
    }

    pub fn write(&self, out: &mut Columns) {
        for Sketch { turns, .. } in &self.lanes {
            out.number(turns.len() as u64);
            out.column(turns.iter().map(|it| it.is_blend));
            (0..4).for_each(|state| out.column(turns.iter().map(|it| it.times[state])));
        }
    }
}

fn describe_excess(Excess { chain, slow, typical }: &Excess) -> Value {
    let steps = chain.iter().map(|step| {
        let functions = Value::from_iter(step.functions.iter().map(|it| printable(it)));
        json!({"thread": printable(&step.thread), "state": printable(&step.state), "functions": functions})
    });
    json!({"slow": slow, "typical": typical, "chain": Value::from_iter(steps)})
}
