// What each row costs in a view and a range of slices. It gives the figures of `--view` and `--time`,
// so it follows analysis/src/waits/view.rs.

function poolsIn(pools, range) {
  return pools.map(pool => {
    if (!range) return pool;
    const { slice, time, period } = pool.slices, sums = { time: 0, period: 0 };
    for (let at = 0; at < slice.length; at++) {
      if (slice[at] < range[0] || slice[at] > range[1]) continue;
      sums.time += time[at];
      sums.period += period[at];
    }
    return { time: Math.max(0, Math.min(sums.time, pool.time)), period: sums.period };
  });
}

// By thread: the nanoseconds that one unit of a part's periods stands for. Null if periods stay as they are.
function scalesOf({ threads }, view, part, pools) {
  if (!view.running || part.isWait) return null;
  const scale = ({ time, period }) => time / Math.max(period, 1);
  const mean = { time: 0, period: 0 };
  for (const { time, period } of pools.filter(pool => pool.period > 0)) {
    mean.time += time;
    mean.period += period;
  }
  return threads.map(thread => {
    const pool = pools[part.pool ?? thread.pool];
    return pool ? scale(pool) : view.running.unfollowed ?? scale(mean);
  });
}

function periodsIn({ rows, untimed, starts, slice, period }, range) {
  const values = range ? new Float64Array(rows) : untimed.slice(), [first, last] = range ?? [0, 0xffff];
  for (let row = 0; row < rows; row++) {
    for (let at = starts[row]; at < starts[row + 1]; at++) {
      if (slice[at] >= first && slice[at] <= last) values[row] += period[at];
    }
  }
  return values;
}

// For each of the view's parts, the cost of its rows. `wanted` says for each thread whether it counts.
export function weigh(profile, view, wanted, range) {
  const pools = poolsIn(profile.pools, range);
  // Rounding each thread's running sum keeps its total exact.
  const sums = new Float64Array(profile.threads.length);
  return view.parts.map(index => {
    const part = profile.parts[index], values = periodsIn(part, range), scales = scalesOf(profile, view, part, pools);
    if (part.pool !== null) sums.fill(0);
    for (let row = 0; row < part.rows; row++) {
      const thread = part.thread[row];
      if (!wanted[thread]) {
        values[row] = 0;
      } else if (part.isUnsampled) {
        const { time, period } = pools[profile.threads[thread].pool];
        values[row] = period === 0 ? time : 0;
      } else if (scales) {
        const before = Math.round(sums[thread] * scales[thread]);
        values[row] = Math.round((sums[thread] += values[row]) * scales[thread]) - before;
      }
    }
    return { part, values };
  });
}

// The cost in each slice, for each of `count` layers. `layerOf(node)` says which a stack is in.
export function activity(profile, view, wanted, count, layerOf) {
  const layers = Array.from({ length: count }, () => new Float64Array(profile.slices.count));
  for (const part of view.parts.map(index => profile.parts[index])) {
    const { rows, node, thread, starts, slice, period } = part, scales = scalesOf(profile, view, part, profile.pools);
    for (let row = 0; row < rows; row++) {
      if (!wanted[thread[row]]) continue;
      const layer = layers[layerOf(node[row])], scale = scales ? scales[thread[row]] : 1;
      for (let at = starts[row]; at < starts[row + 1]; at++) layer[slice[at]] += period[at] * scale;
    }
  }
  return layers;
}

// How long some waits took, as analysis/src/profile/lengths.rs has it.
export class Lengths {
  counts = new Map();
  count = 0;
  max = 0;

  static bucketWidth = length => 2 ** Math.max(0, length.toString(2).length - 7);

  add(length, count) {
    const bucket = length - length % Lengths.bucketWidth(length);
    this.counts.set(bucket, (this.counts.get(bucket) ?? 0) + count);
    this.count += count;
    this.max = Math.max(this.max, length);
  }

  percentile(percent) {
    const buckets = [...this.counts.keys()].sort((a, b) => a - b);
    let left = this.count * percent / 100;
    const low = buckets.slice(0, -1).find(bucket => (left -= this.counts.get(bucket)) <= 0);
    return low === undefined ? this.max : Math.min(low + Math.floor(Lengths.bucketWidth(low) / 2), this.max);
  }
}
