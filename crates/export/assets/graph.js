// Draws frames on a canvas, and turns the pointer and the keys into frames.

import { byId, keepDrawn, startDrawing } from "./elements.js";

const ROW = 20, NARROWEST = 0.4;

export class Graph {
  // `onPoint(frame, event)` follows the pointer and the arrow keys; `onChoose(frame)` a click or Enter.
  constructor(canvas, functions, { onPoint, onChoose }) {
    Object.assign(this, { canvas, functions, onPoint, onChoose, boxes: [], matches: null });
    canvas.addEventListener("mousemove", event => onPoint(this.frameAt(event), event));
    canvas.addEventListener("mouseleave", () => onPoint(null));
    canvas.addEventListener("click", event => this.choose(this.frameAt(event)));
    canvas.addEventListener("keydown", event => this.press(event));
    canvas.addEventListener("focus", () => this.draw());
    canvas.addEventListener("blur", () => this.draw());
    keepDrawn(canvas, () => this.draw());
  }

  // `matches` says for each function whether a search found it, if there is one.
  show(root, zoomed, matches) {
    if (zoomed !== this.zoomed) this.cursor = zoomed;
    Object.assign(this, { root, zoomed, matches });
    this.draw();
  }

  choose(frame) {
    if (frame) this.onChoose(frame);
  }

  // Scrolls no more than it must to show the cursor's row.
  reveal() {
    byId("graph-cursor").style.top = `${this.cursor.depth * ROW}px`;
    byId("graph-cursor").scrollIntoView({ block: "nearest" });
  }

  frameAt({ offsetX: x, offsetY: y }) {
    const depth = Math.floor(y / ROW);
    return this.boxes.find(box => box.frame.depth === depth && x >= box.x && x < box.x + box.width)?.frame;
  }

  press(event) {
    const row = this.boxes.map(box => box.frame).filter(frame => frame.depth === this.cursor.depth);
    const inside = this.boxes.map(box => box.frame).filter(frame => frame.parent === this.cursor);
    const moves = {
      ArrowUp: this.cursor.parent,
      ArrowDown: inside.reduce((a, b) => (b.value > a.value ? b : a), inside[0]),
      ArrowLeft: row[row.indexOf(this.cursor) - 1],
      ArrowRight: row[row.indexOf(this.cursor) + 1],
    };
    if (event.key === "Enter" || event.key === " ") this.choose(this.cursor);
    else if (event.key in moves) {
      this.cursor = moves[event.key] ?? this.cursor;
      this.draw();
      this.onPoint(this.cursor);
      this.reveal();
    } else return;
    event.preventDefault();
  }

  layOut() {
    this.boxes = [];
    if (this.root.value === 0) return;
    for (let frame = this.zoomed.parent; frame; frame = frame.parent) {
      this.boxes.push({ frame, x: 0, width: this.width });
    }
    const scale = this.width / this.zoomed.value, first = this.boxes.length;
    this.boxes.push({ frame: this.zoomed, x: 0, width: this.width });
    for (let index = first; index < this.boxes.length; index++) {
      let { frame, x } = this.boxes[index];
      for (const child of frame.children) {
        const width = child.value * scale;
        if (width >= NARROWEST) this.boxes.push({ frame: child, x, width });
        x += width;
      }
    }
  }

  draw() {
    if (!this.root) return;
    const { canvas } = this;
    this.width = canvas.clientWidth;
    this.layOut();
    const height = ROW * this.boxes.reduce((rows, box) => Math.max(rows, box.frame.depth + 1), 4);
    const { pen, colour } = startDrawing(canvas, height);
    const letter = pen.measureText("m").width;

    if (this.boxes.length === 0) {
      pen.fillStyle = colour("faint");
      pen.fillText("Nothing has a cost in this view, thread and time.", 0, 2 * ROW);
    }
    for (const { frame, x, width } of this.boxes) {
      const { name, kind } = this.functions[frame.func], y = frame.depth * ROW;
      const matched = this.matches?.[frame.func], faded = this.matches && !matched;
      pen.fillStyle = colour(matched ? "match" : faded ? "frame-faded" : kind);
      // Neighbours differ a little in shade, and callers of the zoomed frame recede.
      pen.globalAlpha = frame.depth < this.zoomed.depth ? 0.45 : 1 - (frame.func * 7 % 5) * 0.045;
      pen.fillRect(x, y, width > 2 ? width - 1 : width, ROW - 1);
      pen.globalAlpha = 1;
      const room = Math.floor((width - 8) / letter);
      if (room >= 3) {
        pen.fillStyle = colour(faded ? "frame-faded-ink" : "frame-ink");
        pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, x + 4, y + ROW / 2, width - 8);
      }
      if (frame === this.cursor && canvas.matches(":focus-visible")) {
        pen.strokeStyle = colour("ink");
        pen.lineWidth = 2;
        pen.strokeRect(x + 1, y + 1, Math.max(width - 3, 1), ROW - 3);
      }
    }
  }
}
