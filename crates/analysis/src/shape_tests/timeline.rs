use synthetic::MILLISECOND;

use super::*;

#[test]
fn a_track_is_in_order_and_adds_up_to_its_threads_time_in_each_view() {
    for seed in 0..SEEDS {
        let (mut random, mut file) = (fastrand::Rng::with_seed(seed), Synthetic::new());
        file.samples(1, &["start"]);
        let mut threads = Vec::new();
        for tid in 10..13 {
            let (began, mut waits) = (file.time, Vec::new());
            file.thread(10, tid, "app");
            for _ in 0..random.u32(1..20) {
                // Thread 12 runs between the samples.
                file.time += random.u64(1..MILLISECOND);
                file.samples(if tid == 12 { 0 } else { random.u64(1..4) }, &["work"]);
                let start = file.time;
                file.blocked(random.u64(1..9) * MILLISECOND, &["pipe_read"]);
                waits.push((start, file.time));
            }
            let blocked: u64 = waits.iter().map(|(start, end)| end - start).sum();
            let running = file.time - began - blocked;
            file.thread_times(running, blocked, 0);
            threads.push((tid, running, blocked, waits));
        }
        for view in [View::Cpu, View::OffCpu, View::Wall] {
            look(&file, Some(view), FramePolicy::Real, |selected, timeline| {
                let tracks = timeline.into_tracks(selected);
                for (tid, running, blocked, waits) in &threads {
                    let track =
                        tracks.iter().find(|it| selected.recording.thread(it.thread).tid == *tid);
                    let points = &track.unwrap().points;
                    let expected = match view {
                        View::Cpu => *running,
                        View::OffCpu => *blocked,
                        View::Wall | View::CriticalPath => running + blocked,
                    };
                    let sum: f64 = points.iter().map(|point| point.cost).sum();
                    assert_eq!(sum.round() as u64, expected, "{seed} {view:?} {tid}");
                    assert!(points.is_sorted_by_key(|point| point.time));
                    let found = points.iter().filter_map(|it| Some((it.start?, it.time)));
                    assert_eq!(found.collect::<Vec<_>>(), *waits);
                }
            });
        }
    }
}

#[test]
fn a_new_name_goes_on_in_its_track_and_a_reused_tid_does_not() {
    let mut file = Synthetic::new();
    file.fork(7).exec("sh").samples(1, &["work"]).exec("ls").samples(2, &["work"]).exit();
    file.switch_to(1, 1).fork(7).exec("cat").samples(4, &["work"]);
    look(&file, None, FramePolicy::Real, |selected, timeline| {
        let tracks = timeline.into_tracks(selected).into_iter();
        let found = tracks.map(|it| (&*selected.recording.thread(it.thread).comm, it.points.len()));
        assert_eq!(found.collect::<Vec<_>>(), [("ls", 3), ("cat", 4)]);
    });
}
