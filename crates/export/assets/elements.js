// Makes elements and figures. Text from the profile enters the page only as text nodes.

export const byId = id => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const swatch = kind => make("span", { className: "swatch", style: `background: var(--${kind})` });
export const percent = (part, whole) => `${(whole ? 100 * part / whole : 0).toFixed(2)}%`;
export const whole = number => Math.round(number).toLocaleString("en");
export const fileName = path => path.split("/").pop();
export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

const unitOf = nanoseconds => [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([scale]) => nanoseconds >= scale) ?? [1, "ns"];

export function duration(nanoseconds) {
  const [scale, unit] = unitOf(nanoseconds);
  return `${(nanoseconds / scale).toFixed(scale === 1 ? 0 : 2)} ${unit}`;
}

// With all its digits, for a time that is round.
export function moment(nanoseconds) {
  const [scale, unit] = unitOf(Math.abs(nanoseconds));
  return nanoseconds ? `${nanoseconds / scale} ${unit}` : "0";
}

export const amount = (value, view) => (view.nanoseconds ? duration(value) : whole(value));

// Sizes and clears a canvas. Returns its pen, and the colours of the theme by name.
export function startDrawing(canvas, height) {
  const TALLEST = 16000, density = Math.min(devicePixelRatio, TALLEST / height), width = canvas.clientWidth;
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * density);
  canvas.height = Math.round(height * density);
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas), colours = {};
  const colour = name => colours[name] ??= style.getPropertyValue(`--${name}`);
  pen.scale(density, density);
  pen.font = `12px ${colour("mono")}`;
  pen.textBaseline = "middle";
  return { pen, colour };
}

// Calls `draw` when a canvas needs it: for another width, or another theme.
export function keepDrawn(canvas, draw) {
  let width = canvas.clientWidth;
  new ResizeObserver(() => width !== (width = canvas.clientWidth) && width > 0 && requestAnimationFrame(draw)).observe(canvas);
  addEventListener("themechange", draw);
}

// Marks round times along `width` pixels, which show `start` to `end`.
export function drawAxis({ pen, colour }, { left = 0, width, y }, start, end) {
  const rough = Math.max(1, (end - start) * 100 / width), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => power * factor >= rough);
  pen.save();
  pen.font = "11px system-ui, sans-serif";
  pen.fillStyle = colour("faint");
  for (let time = Math.ceil(start / step) * step; time < end; time += step) {
    const x = Math.round(left + (time - start) / (end - start) * width), text = moment(time);
    pen.fillRect(x, y, 1, 5);
    if (x + 4 + pen.measureText(text).width < left + width) pen.fillText(text, x + 4, y + 9);
  }
  pen.restore();
}

// Shows lines beside the pointer, the first as a heading. Without a pointer it hides them.
export function showTip(pointer, heading, ...lines) {
  const tip = byId("tip");
  tip.hidden = !pointer;
  if (!pointer) return;
  tip.replaceChildren(make("b", {}, heading), ...lines.filter(Boolean).map(line => make("div", {}, ...[line].flat())));
  tip.style.left = `${clamp(pointer.clientX + 14, 0, innerWidth - 30 - tip.offsetWidth)}px`;
  tip.style.top = `${Math.min(pointer.clientY + 18, innerHeight - tip.offsetHeight)}px`;
}
