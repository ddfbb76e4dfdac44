// What is above the graph and does not change: the title, notices, views, threads and the theme.

import { byId, make, swatch } from "./elements.js";

const KINDS = { interpreted: "Interpreted", user: "User", kernel: "Kernel", bpf: "BPF", blocked: "Blocked", runnable: "Runnable" };
const THREADS_LISTED = 2000;

export const noticeItem = ({ warning, text }) =>
  make("li", { className: warning ? "notice warning" : "notice" }, make("b", {}, warning ? "Warning: " : "Note: "), text);

export function showHeader({ title, facts, notices, functions }) {
  document.title = `${title} · perfbee`;
  byId("title").textContent = byId("title").title = title;
  byId("facts").textContent = facts.join(" · ");
  const notes = notices.filter(({ warning }) => !warning);
  byId("warnings").append(...notices.filter(({ warning }) => warning).map(noticeItem));
  byId("notes").append(...notes.map(noticeItem));
  Object.assign(byId("show-notes"), { hidden: notes.length === 0, textContent: notes.length === 1 ? "1 note" : `${notes.length} notes` });
  byId("show-notes").onclick = () => byId("show-notes").ariaExpanded = !(byId("notes").hidden = !byId("notes").hidden);
  const kinds = new Set(functions.map(func => func.kind));
  byId("legend").append(...Object.keys(KINDS).filter(kind => kinds.has(kind)).map(kind => make("li", {}, swatch(kind), KINDS[kind])));
}

// Each option's value is "" for all, "PID" for a process or "PID/TID" for a thread.
export function listThreads({ threads }, weighed) {
  const costs = new Float64Array(threads.length), processes = new Map(), select = byId("threads");
  for (const { part: { rows, thread }, values } of weighed) {
    for (let row = 0; row < rows; row++) costs[thread[row]] += values[row];
  }
  const costliest = [...threads.keys()].sort((a, b) => costs[b] - costs[a]);
  for (const { pid, tid, comm } of costliest.slice(0, THREADS_LISTED).map(index => threads[index])) {
    if (!processes.has(pid)) processes.set(pid, new Map());
    if (!processes.get(pid).has(tid)) processes.get(pid).set(tid, comm);
  }
  select.append(new Option("All threads", ""));
  for (const [pid, names] of processes) {
    const several = names.size > 1;
    if (several) select.append(new Option(`${names.get(pid) ?? "process"} ${pid}, all its threads`, pid));
    for (const [tid, comm] of names) select.append(new Option(`${several ? "\u2003" : ""}${comm} ${tid}`, `${pid}/${tid}`));
  }
  if (threads.length > THREADS_LISTED) select.append(make("option", { disabled: true }, "For the others, export with --tid"));
}

export const wantedThreads = ({ threads }, choice) => threads.map(({ pid, tid }) => ["", `${pid}`, `${pid}/${tid}`].includes(choice));

export function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  dispatchEvent(new Event("themechange"));
}
