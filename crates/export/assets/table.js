// A ranked table, of which the first rows are shown.

import { byId, make, percent, swatch, whole } from "./elements.js";

const FIRST_ROWS = 10, MORE_ROWS = 100;

// A column has its `heading`, a `cell(item)` that gives text or nodes, and maybe a `className`.
export const textColumn = (heading, cell, className = "") => ({ heading, cell, className });
export const numberColumn = (heading, cell) => textColumn(heading, cell, "number");

export function shareColumn(heading, costOf, total) {
  const bar = share => make("span", { className: "bar", style: `--share: ${share}` }, share);
  return numberColumn(heading, item => (costOf(item) ? bar(percent(costOf(item), total)) : ""));
}

// Without `onclick` it is only a name.
export function nameCell(kind, name, onclick) {
  return make(onclick ? "button" : "code", { onclick, className: "name" }, ...kind ? [swatch(kind)] : [], name);
}

// `scope` says what the figures cover. Columns that are empty in all rows shown are left out.
export function showTable(id, { scope, columns, items }, shown = FIRST_ROWS) {
  const section = byId(id), more = section.querySelector(".more");
  section.hidden = items.length === 0;
  section.querySelector(".scope").textContent = scope;
  const rows = items.slice(0, shown).map(item => columns.map(({ cell }) => cell(item) || ""));
  const kept = [...columns.keys()].filter(at => rows.some(row => row[at]));
  const tableRow = (tag, cells) => make("tr", {}, ...kept.map(at => make(tag, { className: columns[at].className }, cells[at])));
  const body = make("tbody", {}, ...rows.map(row => tableRow("td", row)));
  section.querySelector("table").replaceChildren(make("thead", {}, tableRow("th", columns.map(({ heading }) => heading))), body);
  more.hidden = items.length <= shown;
  more.textContent = `Show more of ${whole(items.length)}`;
  more.onclick = () => {
    showTable(id, { scope, columns, items }, shown + MORE_ROWS);
    section.querySelector("tbody").children[shown].querySelector("button")?.focus({ preventScroll: true });
  };
}
