// The strip of activity over time, in which the pointer and the keys select a range of slices.

import { amount, byId, clamp, drawAxis, keepDrawn, moment, showTip, startDrawing, swatch } from "./elements.js";
import { activity } from "./rows.js";

const BARS = 44, AXIS = 17;
// From the bottom up.
const LAYERS = Object.entries({
  match: "matched", bpf: "BPF", kernel: "kernel", interpreted: "interpreted", user: "user",
  runnable: "runnable", blocked: "blocked", process: "other",
});

export class Strip {
  // `onSelect(range, replace)` gets `[first, last]`, or null for all the time.
  constructor(profile, onSelect) {
    const canvas = byId("strip");
    Object.assign(this, { profile, canvas, onSelect, slices: profile.slices, range: null, drag: null });
    canvas.onpointerdown = event => {
      if (event.button !== 0) return;
      this.drag = { from: this.sliceAt(event), to: this.sliceAt(event) };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = event => this.point(event);
    canvas.onpointerleave = () => showTip(null);
    canvas.onpointerup = canvas.onpointercancel = event => this.release(event);
    canvas.onkeydown = event => this.press(event);
    byId("all-time").onclick = () => {
      onSelect(null);
      canvas.focus({ preventScroll: true });
    };
    keepDrawn(canvas, () => this.draw());
  }

  count(view, wanted, search) {
    const { functions, tree } = this.profile, layer = kind => LAYERS.findIndex(([name]) => name === kind);
    const ofFunction = functions.map(({ kind }) => layer(kind)), covered = search?.covered(), other = layer("process");
    const layerOf = covered ? node => (covered[node] ? 0 : other) : node => ofFunction[tree.func[node]];
    this.view = view;
    byId("activity").hidden = this.slices.count < 2 || !view.hasTimes;
    this.layers = activity(this.profile, view, wanted, LAYERS.length, layerOf);
  }

  show(range) {
    this.range = range;
    this.draw();
  }

  sliceAt({ clientX }) {
    const { left, width } = this.canvas.getBoundingClientRect();
    return clamp(Math.floor((clientX - left) / width * this.slices.count), 0, this.slices.count - 1);
  }

  get shown() {
    const { from, to } = this.drag ?? {};
    return this.drag ? [Math.min(from, to), Math.max(from, to)] : this.range;
  }

  point(event) {
    const slice = this.sliceAt(event);
    if (this.drag) {
      this.drag.to = slice;
      showTip(null);
      return this.draw();
    }
    const lines = LAYERS.map(([kind, name], at) => this.layers[at][slice] > 0 && [swatch(kind), `${amount(Math.round(this.layers[at][slice]), this.view)} ${name}`]);
    showTip(event, this.words([slice, slice]), ...lines.reverse());
  }

  // A click beside a range clears it.
  release({ type }) {
    if (!this.drag) return;
    const [first, last] = this.shown;
    this.drag = null;
    if (type === "pointercancel") return this.draw();
    this.onSelect(first === last && this.range ? null : [first, last]);
  }

  press(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key], { count } = this.slices;
    if (!step || event.altKey) return;
    event.preventDefault();
    if (!this.range) return this.onSelect([0, Math.floor(count / 10)]);
    const [first, last] = this.range, shift = clamp(step, -first, count - 1 - last);
    this.onSelect(event.shiftKey ? [first, clamp(last + step, first, count - 1)] : [first + shift, last + shift], true);
  }

  words([first, last]) {
    return `${moment(first * this.slices.width)} to ${moment((last + 1) * this.slices.width)}`;
  }

  // The same range for the command line, whose end is inside it.
  flag([first, last]) {
    const seconds = time => (time < 0n ? "0" : `${time / 1000000000n}.${`${time % 1000000000n}`.padStart(9, "0")}`);
    const start = slice => BigInt(this.slices.start) + BigInt(slice) * BigInt(this.slices.width);
    return `--time ${seconds(start(first))},${seconds(start(last + 1) - 1n)}`;
  }

  draw() {
    if (!this.layers || byId("activity").hidden) return;
    const { canvas, layers, shown, slices } = this, drawing = startDrawing(canvas, BARS + AXIS), { pen, colour } = drawing;
    const width = canvas.clientWidth, x = slice => Math.round(slice * width / slices.count);
    const tallest = Math.max(1, ...layers[0].map((_, slice) => layers.reduce((sum, layer) => sum + layer[slice], 0)));
    for (let slice = 0; slice < slices.count; slice++) {
      let y = BARS;
      pen.globalAlpha = shown && (slice < shown[0] || slice > shown[1]) ? 0.3 : 1;
      layers.forEach((layer, at) => {
        const height = layer[slice] / tallest * (BARS - 3);
        pen.fillStyle = colour(LAYERS[at][0]);
        pen.fillRect(x(slice), y -= height, x(slice + 1) - x(slice), height);
      });
    }
    pen.globalAlpha = 1;
    pen.fillStyle = colour("rule");
    pen.fillRect(0, BARS, width, 1);
    drawAxis(drawing, { width, y: BARS + 1 }, 0, slices.count * slices.width);
    if (shown) {
      pen.strokeStyle = colour("accent");
      pen.lineWidth = 2;
      pen.strokeRect(x(shown[0]) + 1, 1, Math.max(1, x(shown[1] + 1) - x(shown[0]) - 2), BARS - 1);
    }
    byId("range").textContent = `${shown ? this.words(shown) : "Drag to select a range"}, in steps of ${moment(slices.width)}`;
    byId("range-flag").textContent = shown ? this.flag(shown) : "";
    byId("all-time").hidden = !this.range;
  }
}
