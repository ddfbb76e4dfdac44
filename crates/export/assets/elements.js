// Makes elements and figures. Text from the profile enters the page only as text nodes.

const byId = id => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const swatch = kind => make("span", { className: "swatch", style: `background: var(--${kind})` });
const percent = (part, whole) => `${(whole ? 100 * part / whole : 0).toFixed(2)}%`;

function duration(nanoseconds) {
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([scale]) => nanoseconds >= scale) ?? [1, "ns"];
  return `${(nanoseconds / scale).toFixed(scale === 1 ? 0 : 2)} ${unit}`;
}

const amount = (value, view) => (view.nanoseconds ? duration(value) : value.toLocaleString("en"));
