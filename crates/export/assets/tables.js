// The tables of BPF programs and of functions.

const FUNCTIONS_LISTED = 20, ATTACHMENTS_LISTED = 3;

function shareCell(part, whole) {
  const share = percent(part, whole);
  return make("td", { className: "number bar", style: `--share: ${share}` }, share);
}

function fillTable(section, numberHeadings, textHeadings, rows) {
  const headings = [
    ...numberHeadings.map(heading => make("th", { className: "number" }, heading)),
    ...textHeadings.map(heading => make("th", {}, heading)),
  ];
  section.hidden = rows.length === 0;
  section.querySelector("table").replaceChildren(
    make("thead", {}, make("tr", {}, ...headings)),
    make("tbody", {}, ...rows.map(cells => make("tr", {}, ...cells))),
  );
}

function showFunctions(profile, view, costs, onChoose) {
  const { own, total } = costs.byFunction();
  const costliest = [...own.keys()].filter(func => own[func] > 0).sort((a, b) => own[b] - own[a]);
  const rows = costliest.slice(0, FUNCTIONS_LISTED).map(func => {
    const { name, kind, module } = profile.functions[func];
    return [
      shareCell(own[func], costs.total),
      shareCell(total[func], costs.total),
      make("td", { className: "number" }, amount(own[func], view)),
      make("td", {}, make("button", { onclick: () => onChoose(func) }, swatch(kind), name)),
      make("td", {}, module),
    ];
  });
  fillTable(byId("functions"), ["Own", "Total", "Own cost"], ["Function", "Module"], rows);
}

function kernelCount({ runs, nanoseconds, partial, disagrees }, cost) {
  // The kernel counts a tail call for the program that began the chain.
  if (runs === 0 && cost > 0) return "no runs of its own";
  const doubts = [partial && "its last runs are not counted", disagrees && "disagrees with the samples"].filter(Boolean).join("; ");
  return `${runs.toLocaleString("en")} runs, ${duration(nanoseconds)}${doubts && ` (${doubts})`}`;
}

function showPrograms(view, onChoose) {
  const whole = view.value.reduce((sum, value) => sum + value, 0);
  const columns = Object.entries({
    "Type": ({ kind }) => kind,
    "Copies": ({ copies }) => (copies > 1 ? `${copies}` : ""),
    "Attached to": ({ attachments: all }) =>
      all.slice(0, ATTACHMENTS_LISTED).join(", ") + (all.length > ATTACHMENTS_LISTED ? ` and ${all.length - ATTACHMENTS_LISTED} more` : ""),
    "Why not sampled": ({ notSampled }) => notSampled,
    "Kernel's own count": ({ kernel, cost }) => kernel && kernelCount(kernel, cost),
  }).filter(([, text]) => view.programs.some(text));

  const rows = view.programs.map(program => {
    const { name, cost, own, notSampled, listing } = program, label = [swatch("bpf"), name];
    const figures = notSampled
      ? [make("td", { colSpan: 3, className: "number unsampled" }, "not sampled")]
      : [shareCell(cost, whole), shareCell(own, whole), make("td", { className: "number" }, amount(cost, view))];
    return [
      ...figures,
      make("td", {}, listing === null ? make("code", {}, ...label) : make("button", { onclick: () => onChoose(listing) }, ...label)),
      ...columns.map(([, text]) => make("td", {}, text(program) ?? "")),
    ];
  });
  fillTable(byId("programs"), ["With helpers", "Own code", "Cost"], ["Program", ...columns.map(([heading]) => heading)], rows);
}
