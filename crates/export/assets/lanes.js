// A lane for each thread with its states, and over them a critical path or the slowest spans.

import { byId, drawAxis, duration, keepDrawn, percent, showTip, startDrawing, swatch, whole } from "./elements.js";

const LANE = 16, LABELS = 150, LANES_AXIS = 18, FIRST_LANES = 8;
// A turn has time that is not known, and then these in their order.
const STATES = ["running", "blocked", "runnable"];

// The nanoseconds of each state in each of `count` equal parts of the time from `start` to `end`,
// and the longest turn there that is a blend.
function statesIn(lane, start, end, count) {
  const sums = STATES.map(() => new Float64Array(count)), width = (end - start) / count;
  const add = (state, from, to, share) => {
    for (let at = Math.max(0, Math.floor((from - start) / width)); at < count && start + at * width < to; at++) {
      sums[state][at] += share * (Math.min(to, start + (at + 1) * width) - Math.max(from, start + at * width));
    }
  };
  let blend = 0;
  for (let turn = 0, time = lane.origin; turn < lane.isBlend.length && time < end; turn++) {
    const from = time, to = (time += lane.unknown[turn]) + lane.times[0][turn] + lane.times[1][turn] + lane.times[2][turn];
    for (let state = 0; state < STATES.length && to > start; state++) {
      const length = lane.times[state][turn];
      if (length > 0 && lane.isBlend[turn]) add(state, from, to, length / (to - from));
      else if (length > 0) add(state, time, time + length, 1);
      time += length;
    }
    if (lane.isBlend[turn] && to > start) blend = Math.max(blend, to - from);
    time = to;
  }
  return { sums, blend };
}

export class Lanes {
  showsAll = false;

  constructor({ timeline, slices }, { onThread, onSpan }) {
    const canvas = byId("lanes");
    Object.assign(this, { timeline, slices, canvas, slow: timeline.latencies.flatMap(({ slowest }) => slowest) });
    canvas.onmousemove = event => this.point(event);
    canvas.onmouseleave = () => showTip(null);
    canvas.onclick = event => {
      const { lane, span } = this.at(event);
      if (span) onSpan(span);
      else if (lane && event.offsetX < LABELS) onThread(`${lane.pid}/${lane.tid}`);
    };
    byId("more-lanes").onclick = () => {
      this.showsAll = !this.showsAll;
      this.draw();
    };
    keepDrawn(canvas, () => this.draw());
  }

  // With a span, only the threads on its path and only its time.
  show(span, range, thread) {
    const { lanes } = this.timeline, [first, last] = range ?? [0, this.slices.count - 1];
    this.span = span;
    [this.start, this.end] = span ? [span.start, span.start + Math.max(span.length, 1)] : [first, last + 1].map(slice => slice * this.slices.width);
    const isWanted = lane => lane.isChosen && lane.start < this.end && lane.end > this.start && ["", `${lane.pid}`, `${lane.pid}/${lane.tid}`].includes(thread);
    this.all = span ? [...new Set([span.lane, ...span.path.map(([lane]) => lane)])].map(at => lanes[at]) : lanes.filter(isWanted);
    byId("timeline").hidden = this.all.length === 0;
    this.draw();
  }

  x(time) {
    return LABELS + (time - this.start) / (this.end - this.start) * this.width;
  }

  at({ offsetX: x, offsetY: y }) {
    const lane = this.shown[Math.floor(y / LANE)], time = this.start + (x - LABELS) / this.width * (this.end - this.start);
    const isHere = span => this.timeline.lanes[span.lane] === lane && x > this.x(span.start) - 3 && x < this.x(span.start + span.length) + 3;
    return { lane, time, span: !this.span && x >= LABELS && this.slow.find(isHere) };
  }

  point(event) {
    const { lane, time, span } = this.at(event), isLabel = event.offsetX < LABELS;
    this.canvas.style.cursor = span || (lane && isLabel) ? "pointer" : "default";
    if (!lane) return showTip(null);
    const [from, to] = isLabel ? [this.start, this.end] : [time, time + (this.end - this.start) / this.width];
    const states = statesIn(lane, from, to, 1).sums.map(([sum], at) =>
      sum > 0 && [swatch(STATES[at]), `${STATES[at]} ${isLabel ? duration(Math.round(sum)) : percent(sum, to - from)}`]);
    showTip(event, `${lane.comm} ${lane.tid}`, ...states, span && `span ${span.id}, ${duration(span.length)}: click for its critical path`);
  }

  draw() {
    if (!this.all || byId("timeline").hidden) return;
    const { canvas, all, span, start, end } = this, most = span ? 2 * FIRST_LANES : FIRST_LANES;
    const shown = this.shown = this.showsAll ? all : all.slice(0, most), width = this.width = Math.max(1, canvas.clientWidth - LABELS);
    const drawing = startDrawing(canvas, shown.length * LANE + LANES_AXIS), { pen, colour } = drawing;
    const blends = shown.map((lane, row) => {
      pen.fillStyle = colour("ink");
      pen.fillText(`${lane.comm} ${lane.tid}`, 0, (row + 0.5) * LANE, LABELS - 8);
      const { sums, blend } = statesIn(lane, start, end, width), scale = (LANE - 4) * width / (end - start);
      const tops = new Float64Array(width).fill((row + 1) * LANE - 2);
      for (const state of [0, 2, 1]) {
        pen.fillStyle = colour(STATES[state]);
        // Sleep recedes, since most threads mostly sleep.
        pen.globalAlpha = state === 1 ? 0.4 : 1;
        sums[state].forEach((sum, x) => sum > 0 && pen.fillRect(LABELS + x, tops[x] -= sum * scale, 1, sum * scale));
      }
      pen.globalAlpha = 1;
      return blend;
    });
    const offset = span ? start : 0;
    drawAxis(drawing, { left: LABELS, width, y: shown.length * LANE + 1 }, start - offset, end - offset);
    pen.beginPath();
    pen.rect(LABELS, 0, width, shown.length * LANE);
    pen.clip();
    const rowOf = lane => shown.indexOf(this.timeline.lanes[lane]);
    pen.beginPath();
    if (span) {
      for (const [lane, from, to] of span.path) {
        // A thread that is not shown is below the last lane.
        const y = ((rowOf(lane) < 0 ? shown.length : rowOf(lane)) + 0.5) * LANE;
        pen.lineTo(this.x(from), y);
        pen.lineTo(this.x(to), y);
      }
    } else {
      for (const { lane, start, length } of this.slow.filter(({ lane }) => rowOf(lane) >= 0)) {
        pen.rect(this.x(start), rowOf(lane) * LANE + 1.5, Math.max(2, this.x(start + length) - this.x(start)), LANE - 3);
      }
    }
    pen.strokeStyle = colour("ink");
    pen.lineWidth = span ? 2 : 1;
    pen.stroke();
    this.describe(most, Math.max(...blends));
  }

  describe(most, blend) {
    const { span, all, timeline: { leftOut, isPartial } } = this;
    byId("timeline-scope").textContent = [
      span ? `the line is the critical path of ${span.id ? `span ${span.id}` : "the command"}` : this.slow.length > 0 && "boxes are the slowest spans",
      isPartial && "only what bears on slow spans was recorded",
      blend > (this.end - this.start) / this.width && `switches within ${duration(blend)} are blended`,
      !span && leftOut > 0 && `${whole(leftOut)} quieter threads are left out`,
    ].filter(Boolean).join("; ");
    byId("more-lanes").hidden = all.length <= most;
    byId("more-lanes").textContent = this.showsAll ? "Show fewer" : `Show all ${all.length}`;
  }
}
