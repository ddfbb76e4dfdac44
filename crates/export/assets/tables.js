// The tables of waits, BPF programs, functions, lines and maps.
//
// Each takes what is on screen: the `view`, the `range`, the `costs` inside the zoomed frame, the
// `total` that shares are of, the `scope` in words, and `onChoose(source)` for a click on a name.

import { amount, duration, fileName, make, percent, whole } from "./elements.js";
import { Lengths } from "./rows.js";
import { nameCell, numberColumn, shareColumn, showTable, textColumn } from "./table.js";

const ATTACHMENTS_LISTED = 3;
// The fields of a site.
const LINE = 0, CALLER = 1, MAP = 2, WAIT = 3;

export function showTables(screen) {
  const { all } = screen.costs.profile.sites, bySite = screen.costs.bySite();
  const sumBy = (field, values) => {
    const sums = new Float64Array(values.length);
    all.forEach((site, at) => site[field] !== null && (sums[site[field]] += bySite[at]));
    return sums;
  };
  for (const show of [showWaits, showPrograms, showFunctions, showLines, showMaps]) show(screen, sumBy);
}

const ranked = costs => [...costs.keys()].filter(at => costs[at] > 0).sort((a, b) => costs[b] - costs[a]);

function showFunctions({ view, costs, total, scope, onChoose }) {
  const { functions } = costs.profile, sums = costs.byFunction();
  const columns = [
    shareColumn("Own", func => sums.own[func], total),
    shareColumn("Total", func => sums.total[func], total),
    numberColumn("Own cost", func => amount(sums.own[func], view)),
    textColumn("Function", func => nameCell(functions[func].kind, functions[func].name, () => onChoose(`f${func}`))),
    textColumn("Module", func => functions[func].module, "faint"),
  ];
  showTable("functions", { scope, columns, items: ranked(sums.own) });
}

function showLines({ view, costs, total, scope, onChoose }, sumBy) {
  const { lines, files } = costs.profile.sites, own = sumBy(LINE, lines), helpers = sumBy(CALLER, lines);
  const both = own.map((cost, at) => cost + helpers[at]);
  const place = ({ file, number }) => `${fileName(files[file])}:${number || "(compiler)"}`;
  const source = ({ file, number, listing }) => {
    const listed = view.listings[listing]?.functions.flatMap(func => func.lines);
    const text = listed?.find(line => line.number === number && line.file === files[file])?.text?.trim();
    return text && make("code", { title: text }, text);
  };
  const columns = [
    shareColumn("Own", at => own[at], total),
    shareColumn("Helpers", at => helpers[at], total),
    numberColumn("Cost", at => amount(both[at], view)),
    textColumn("Line", at => nameCell(lines[at].kind, place(lines[at]), () => onChoose(`l${at}`)), "whole"),
    textColumn("Function", at => make("code", { title: lines[at].name }, lines[at].name), "faint cut"),
    textColumn("Source", at => source(lines[at]), "cut wide"),
  ];
  // Otherwise a few lines of libc would pass for the hottest of a stripped program.
  const known = own.reduce((sum, cost) => sum + cost, 0), inHelpers = helpers.reduce((sum, cost) => sum + cost, 0);
  const covered = known + inHelpers < 0.9 * costs.total && `only ${percent(known + inHelpers, costs.total)} of the cost has a line`;
  showTable("hot-lines", { scope: [scope, covered].filter(Boolean).join("; "), columns, items: ranked(both) });
}

function showMaps({ view, costs, total, scope }, sumBy) {
  const { maps } = costs.profile.sites, sums = sumBy(MAP, maps);
  const columns = [
    shareColumn("Share", at => sums[at], total),
    numberColumn("Cost", at => amount(sums[at], view)),
    textColumn("Map", at => nameCell(null, maps[at].name)),
    textColumn("Operation", at => maps[at].operation),
    textColumn("Type", at => maps[at].kind, "faint"),
  ];
  showTable("maps", { scope, columns, items: ranked(sums) });
}

function lengthsOfWaits({ profile: { sites, slices }, weighed }, range) {
  const lengths = [], [from, to] = (slices.waitsHaveTimes && range) || [0, Infinity];
  for (const { part: { waits, site }, values } of weighed) {
    const { size, row, first, last, longest, count } = waits;
    for (let at = 0; at < size; at++) {
      if (values[row[at]] === 0 || last[at] < from || first[at] > to) continue;
      (lengths[sites.all[site[row[at]]][WAIT]] ??= new Lengths()).add(longest[at], count[at]);
    }
  }
  return lengths;
}

function showWaits({ view, range, costs, total, scope }, sumBy) {
  const { sites: { waits }, slices, hasWakers } = costs.profile, sums = sumBy(WAIT, waits), lengths = lengthsOfWaits(costs, range);
  // Counts for a range cannot be given then, and those of all the time would pass for them.
  const isKnown = slices.waitsHaveTimes || !range;
  const ofLengths = (heading, cell) => numberColumn(heading, at => isKnown && lengths[at] && cell(lengths[at]));
  const columns = [
    shareColumn("Share", at => sums[at], total),
    numberColumn("Time", at => amount(sums[at], view)),
    ofLengths("Count", ({ count }) => whole(count)),
    ofLengths("p50", it => duration(it.percentile(50))),
    ofLengths("p99", it => duration(it.percentile(99))),
    textColumn("Site", at => nameCell(waits[at].waker === "-" ? "runnable" : "blocked", waits[at].site)),
    textColumn("Reason", at => waits[at].reason, "whole"),
    textColumn("Waker", at => hasWakers && waits[at].waker),
  ];
  const remarks = [scope, range && (isKnown ? "percentiles are of whole waits" : "too many to count by range"), !hasWakers && "record with --wakers to see who ended them"];
  showTable("waits", { scope: remarks.filter(Boolean).join("; "), columns, items: ranked(sums) });
}

function kernelCount({ runs, nanoseconds, partial, disagrees }, cost) {
  // The kernel counts a tail call for the program that began the chain.
  if (runs === 0 && cost > 0) return "no runs of its own";
  const doubts = [partial && "its last runs are not counted", disagrees && "disagrees with the samples"].filter(Boolean).join("; ");
  return `${whole(runs)} runs, ${duration(nanoseconds)}${doubts && ` (${doubts})`}`;
}

function showPrograms({ view, viewTotal, scope, onChoose }) {
  const places = all => all.slice(0, ATTACHMENTS_LISTED).join(", ") + (all.length > ATTACHMENTS_LISTED ? ` and ${all.length - ATTACHMENTS_LISTED} more` : "");
  const columns = [
    shareColumn("With helpers", ({ cost }) => cost, viewTotal),
    shareColumn("Own code", ({ own }) => own, viewTotal),
    numberColumn("Cost", ({ cost, notSampled }) => (notSampled ? "not sampled" : amount(cost, view))),
    textColumn("Program", ({ name, listing }) => nameCell("bpf", name, listing !== null && (() => onChoose(`p${listing}`))), "whole"),
    textColumn("Type", ({ kind }) => kind, "whole"),
    numberColumn("Copies", ({ copies }) => copies > 1 && `${copies}`),
    textColumn("Attached to", ({ attachments }) => places(attachments)),
    textColumn("Why not sampled", ({ notSampled }) => notSampled),
    textColumn("Kernel's own count", ({ kernel, cost }) => kernel && kernelCount(kernel, cost)),
  ];
  showTable("programs", { scope: scope && `over all threads, callers and ${view.hasTimes ? "time" : "spans"}`, columns, items: view.programs });
}
