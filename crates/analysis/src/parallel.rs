//! Work on every core, whose results come in the order that one core would give.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, mpsc};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The calling thread counts as one.
static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let chosen = std::env::var("PERFBEE_THREADS").ok().and_then(|it| it.trim().parse().ok());
    let count = chosen.or(std::thread::available_parallelism().ok());
    count.map_or(1, usize::from).min(MOST_THREADS)
});
const MOST_THREADS: usize = 256;

/// `None` where the system gives no more threads.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(*THREADS - 1);
    builder.thread_name(|_| "worker".into()).build().ok()
});

/// How many threads share a job of so many parts.
pub fn threads(parts: usize) -> usize {
    parts.clamp(1, *THREADS)
}

/// Calls `work` for each number below `parts`, and `deliver` with the results in that order, on
/// this thread. Each of the `workers` is the state of one thread, which gets its parts in order;
/// there must be one at least. Align a worker to 128 bytes, so that no two share a line of cache.
pub fn in_order<Worker: Send, Part: Send>(
    parts: usize,
    workers: &mut [Worker],
    work: impl Fn(&mut Worker, usize) -> Part + Sync,
    mut deliver: impl FnMut(Part),
) {
    let count = threads(parts).min(workers.len());
    let (own, others) = workers[..count].split_first_mut().expect("there is a worker");
    let Some(pool) = (count > 1).then(|| POOL.as_ref()).flatten() else {
        return (0..parts).for_each(|number| deliver(work(own, number)));
    };
    let taken = AtomicUsize::new(0);
    let next = |worker: &mut Worker| {
        let number = taken.fetch_add(1, Ordering::Relaxed);
        (number < parts).then(|| (number, work(worker, number)))
    };
    pool.in_place_scope(|scope| {
        // The bound holds the others back while `deliver` is slow.
        let (sender, receiver) = mpsc::sync_channel(4 * count);
        for worker in others {
            let (sender, next) = (sender.clone(), &next);
            scope.spawn(move |_| while next(worker).is_some_and(|it| sender.send(it).is_ok()) {});
        }
        drop(sender);
        let (mut early, mut delivered) = (BTreeMap::new(), 0);
        while delivered < parts {
            let done = receiver.try_recv().ok().or_else(|| next(own));
            let Some((number, part)) = done.or_else(|| receiver.recv().ok()) else { return };
            early.insert(number, part);
            while let Some(part) = early.remove(&delivered) {
                deliver(part);
                delivered += 1;
            }
        }
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_come_in_order_and_each_worker_sees_its_parts_in_order() {
        let (mut workers, mut results) = (vec![Vec::new(); 5], Vec::new());
        let work = |seen: &mut Vec<usize>, number| {
            seen.push(number);
            std::thread::yield_now();
            2 * number
        };
        super::in_order(1000, &mut workers, work, |result| results.push(result));
        assert_eq!(results, (0..2000).step_by(2).collect::<Vec<_>>());
        assert!(workers.iter().all(|seen| seen.is_sorted()));
        assert_eq!(workers.concat().len(), 1000);
    }
}
