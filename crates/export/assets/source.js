// The source panel: a listing with whatever columns it has, or why there is none.

import { amount, byId, fileName, make, percent } from "./elements.js";

// The heading covers this much of the top of the lines.
const HEADING = 22;

// What the address calls a source, as `{ listing, name, kind, module, line }`. Only a name is certain.
export function findSource(costs, view, code) {
  const { functions, sites } = costs.profile, number = Number(code.slice(1));
  if (code[0] === "f" && functions[number]) {
    const { name } = functions[number];
    return { ...functions[costs.around(number)], inner: name };
  }
  if (code[0] === "l" && sites.lines[number]) {
    const line = sites.lines[number];
    return { ...line, line: { file: sites.files[line.file], number: line.number } };
  }
  return code[0] === "p" ? { listing: number, kind: "bpf", name: view.listings[number]?.name ?? "BPF program" } : null;
}

export function whyNoSource({ listing, kind, module, name, line }, view, profile, hasCost) {
  if (view.listings[listing]) return null;
  if (kind === "process") return "This frame is no function.";
  if (!hasCost) return "It has no cost in this view.";
  if (!profile.hasSource && kind !== "bpf") return "The page was exported with --no-source.";
  if (view.listings[listing] === null) return `It is left out to keep the page small; perfbee annotate ${name} shows it.`;
  if (listing === null || line) return "This code has no symbol.";
  if (name.startsWith("[")) return "This frame is no function.";
  if (kind === "kernel") return "The kernel's lines were not at hand; export with --vmlinux.";
  return `${module ?? name} has no debug information for it; compile with -g, or install the debug package.`;
}

const sourceCell = (className, text, letters) => make("span", { className, style: letters ? `min-width: ${letters}ch` : "" }, text);
const hottestOf = lines => lines.reduce((a, b) => (b.cost > a.cost ? b : a), lines[0]);

export class SourcePanel {
  // Each line that is shown, with its row.
  rows = [];

  constructor() {
    byId("expand").onclick = () => {
      const open = byId("expand").ariaPressed !== "true";
      byId("expand").ariaPressed = open;
      for (const line of byId("lines").querySelectorAll("details")) line.open = open;
    };
    byId("source").onkeydown = event => this.press(event);
    for (const target of [byId("lines"), window]) target.addEventListener("scroll", () => this.pointToHotter(), { passive: true });
    byId("lines").addEventListener("toggle", () => this.pointToHotter(), true);
    addEventListener("resize", () => this.pointToHotter());
  }

  hide() {
    byId("source").hidden = true;
    this.rows = [];
  }

  // It opens at the source's line, or at the hottest of its function. `isNarrowed` says that the
  // rest of the page shows less than the whole view.
  show(source, view, whyNone, isNarrowed) {
    const listing = view.listings[source.listing], functions = listing?.functions ?? [];
    const lines = functions.flatMap(func => func.lines), name = source.inner ?? source.name;
    const isWanted = (func, line) => (source.line ? line.file === source.line.file && line.number === source.line.number : line.inlined === name || func.name === name);
    const wanted = functions.flatMap(func => func.lines.filter(line => isWanted(func, line)));
    const chosen = hottestOf(wanted.length > 0 && (source.inner || source.line) ? wanted : lines);
    Object.assign(this, { listing, view, rows: [], hottest: hottestOf(lines)?.cost || 1 });

    const widest = (heading, textOf) => lines.reduce((most, line) => Math.max(most, textOf(line).length), heading.length) + 2;
    this.widths = {
      amount: widest("Cost", ({ cost }) => amount(cost, view)),
      figures: (listing?.figures ?? []).map((name, at) => widest(name, ({ figures }) => figures[at])),
    };
    const body = make("div", {}, ...lines.length > 0 ? [this.heading()] : []);
    for (const func of functions) {
      func.lines.forEach((line, at) => {
        if (line.file !== func.lines[at - 1]?.file) {
          body.append(make("div", { className: "file", title: line.file ?? "" }, make("b", {}, func.name), ` ${fileName(line.file ?? "")}`));
        }
        body.append(this.line(line, line === chosen && line.cost > 0));
      });
    }
    byId("source-name").textContent = listing?.name ?? source.name;
    byId("source-about").replaceChildren(...listing ? this.about(isNarrowed) : [`No source. ${whyNone}`]);
    byId("lines").replaceChildren(body);
    byId("lines").hidden = lines.length === 0;
    byId("expand").ariaPressed = false;
    byId("expand").hidden = !lines.some(line => line.instructions.length > 0);
    byId("source").hidden = false;
    this.current = this.rows.find(({ line }) => line === chosen)?.row;
    this.scrollTo(this.current);
  }

  about(isNarrowed) {
    const { listing: { copies, cost, isProgram, remarks }, view } = this;
    const over = [copies > 1 && `${copies} copies`, isNarrowed && `all threads, callers and ${view.hasTimes ? "time" : "spans"}`].filter(Boolean).join(" and ");
    const text = `Shares of this ${isProgram ? "program" : "function"}'s ${amount(cost, view)} ${view.measure}${over && `, over ${over}`}.`;
    return [text, ...remarks.map(remark => make("span", { className: "notice" }, `Note: ${remark}`))];
  }

  heading() {
    const { columns, figures = [] } = this.listing;
    return make(
      "div",
      { className: "row heading" },
      ...columns.map(name => sourceCell("cost", name)),
      ...this.figureCells("Cost", figures),
      sourceCell("place", "Line"),
    );
  }

  figureCells(cost, figures) {
    return [sourceCell("amount", cost, this.widths.amount), ...figures.map((text, at) => sourceCell("figure", text, this.widths.figures[at]))];
  }

  row(tag, className, { cost, cells, figures = [] }, place, text) {
    return make(
      tag,
      { className: `row ${className}${cost ? " costly" : ""}`, style: `--hot: ${cost / this.hottest}` },
      ...cells.map(value => sourceCell("cost", value ? percent(value, this.listing.cost) : "")),
      ...this.figureCells(cost ? amount(cost, this.view) : "", figures),
      sourceCell("place", place),
      sourceCell("text", text),
    );
  }

  line(line, isChosen) {
    const hasInstructions = line.instructions.length > 0, text = line.text ?? (line.number ? "" : "no source line");
    const row = this.row(hasInstructions ? "summary" : "div", line.number ? "" : "made-up", line, line.number || "", text);
    // The arrow keys reach the lines, so that Tab need not pass through them all.
    row.tabIndex = -1;
    if (line.maps) row.lastChild.append(sourceCell("tag", line.maps));
    if (line.inlined) row.lastChild.append(sourceCell("tag", `in ${line.inlined}`));
    this.rows.push({ line, row });
    const block = make(hasInstructions ? "details" : "div", { className: isChosen ? "hottest" : "" }, row);
    if (!hasInstructions) return block;

    // A program can have many thousands of instructions, so each line makes its own when it opens.
    block.open = isChosen && (this.listing.isProgram || !line.text);
    block.ontoggle = () => {
      if (!block.open || block.children.length > 1) return;
      for (const [place, text, cost, cells, figures] of line.instructions) {
        block.append(this.row("div", "instruction", { cost, cells, figures }, place.toString(16), text));
      }
    };
    block.ontoggle();
    return block;
  }

  scrollTo(row) {
    byId("lines").scrollTop = (row?.offsetTop ?? 0) - byId("lines").clientHeight / 4;
    this.pointToHotter();
  }

  pointToHotter() {
    const button = byId("hotter"), box = byId("lines").getBoundingClientRect();
    const [top, bottom] = [Math.max(box.top + HEADING, 0), Math.min(box.bottom, innerHeight)];
    const costly = this.rows.filter(({ line }) => line.cost > 0).map(({ line, row }) => {
      const y = row.getBoundingClientRect().top + HEADING / 2;
      return { line, row, cost: line.cost, side: y < top ? "↑" : y > bottom ? "↓" : "" };
    });
    const [seen, unseen] = [true, false].map(isSeen => hottestOf(costly.filter(({ side }) => !side === isSeen)));
    button.hidden = !(unseen?.cost > (seen?.cost ?? 0));
    if (button.hidden) return;
    const { line, row, side } = unseen;
    button.textContent = `${side} ${line.number ? `Line ${line.number}` : "A line"} is hotter: ${percent(line.cost, this.listing.cost)}`;
    button.onclick = () => {
      this.scrollTo(row);
      (this.current = row).focus();
    };
  }

  // The keys stay in the panel, also at its ends.
  press(event) {
    if (!event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const rows = this.rows.map(({ row }) => row), focused = rows.indexOf(event.target);
    const step = focused < 0 ? 0 : { ArrowUp: -1, ArrowDown: 1 }[event.key] ?? 0;
    const row = rows[(focused < 0 ? rows.indexOf(this.current) : focused) + step];
    if (!row) return;
    if (focused >= 0 && step === 0) row.parentNode.open = event.key === "ArrowRight";
    (this.current = row).focus({ preventScroll: true });
    const lines = byId("lines");
    lines.scrollTop = Math.min(row.offsetTop - 2 * HEADING, Math.max(lines.scrollTop, row.offsetTop + row.offsetHeight + HEADING - lines.clientHeight));
  }
}
