// What is on screen, as the fragment of the page's address. Every value is text, and "" is the default.

export const BLANK = {
  view: "", // its name
  span: "", // its id, in the view of the critical path
  thread: "", // PID, or PID/TID
  time: "", // the first and the last slice, as FIRST-LAST
  inverted: "",
  zoom: "", // the functions from the root on, by number, with dots between
  search: "",
  source: "", // "f", "p" or "l", and the number of a function, a program's listing or a line
};

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.keys(BLANK).map(key => [key, given.get(key) ?? ""]));
}

export function writeAddress(state, replace) {
  const fragment = new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString();
  if (fragment === location.hash.slice(1)) return;
  history[replace ? "replaceState" : "pushState"](null, "", `${location.href.split("#")[0]}${fragment && "#"}${fragment}`);
}

// `[first, last]`, or null for all the time.
export function parseRange(text, count) {
  const [, first, last] = /^(\d+)-(\d+)$/.exec(text)?.map(Number) ?? [];
  return first <= last && last < count ? [first, last] : null;
}

export const parsePath = text => (text ? text.split(".").map(Number) : []);
