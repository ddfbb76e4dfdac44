// The source panel. A line's cost is split in two: its own instructions, and the helpers that they call.

const costOf = item => item.own + item.calls;

// Shows a program at the hottest line of the function `focus`, or of all if that is not given.
function showSource(listing, focus, view, filtered) {
  const functions = listing?.functions.filter(func => func.lines.length > 0) ?? [];
  const hottestOf = lines => lines.reduce((a, b) => (costOf(b) > costOf(a) ? b : a), lines[0]);
  const lines = functions.flatMap(func => func.lines);
  const chosen = hottestOf(functions.flatMap(({ name, lines }) => lines.filter(line => !focus || name === focus || line.inlined === focus)));
  const scale = { whole: listing?.cost, hottest: lines.length ? costOf(hottestOf(lines)) : 0 };

  const rows = document.createDocumentFragment();
  let target;
  for (const func of functions) {
    let file;
    for (const line of func.lines) {
      if (line.file !== file) {
        file = line.file;
        rows.append(make("div", { className: "file", title: file ?? "" }, make("b", {}, func.name), file ? ` ${file.split("/").pop()}` : ""));
      }
      const element = sourceLine(line, scale, line === chosen && costOf(line) > 0);
      if (line === chosen) target = element;
      rows.append(element);
    }
  }

  const over = [listing?.copies > 1 && `${listing.copies} copies`, filtered && "all threads"].filter(Boolean).join(" and ");
  byId("source-name").textContent = listing?.name ?? focus ?? "";
  byId("source-about").replaceChildren(
    listing ? `Shares of this program's ${amount(listing.cost, view)}${over && `, over ${over}`}. Click a line for its instructions.` : "This program has no cost in this view.",
    ...(listing?.remarks ?? []).map(remark => make("span", { className: "notice" }, `Note: ${remark}`)),
  );
  const heading = make("div", { className: "row heading" }, sourceCell("cost", "own"), sourceCell("cost", "helpers"), sourceCell("place", "line"));
  byId("lines").replaceChildren(...lines.length ? [make("div", {}, heading, rows)] : []);
  byId("expand").ariaPressed = false;
  byId("source").hidden = false;
  byId("lines").scrollTop = (target?.offsetTop ?? 0) - byId("lines").clientHeight / 4;
}

const sourceCell = (className, text) => make("span", { className }, text);

function sourceRow(tag, className, item, place, text, { whole, hottest }) {
  const share = value => sourceCell("cost", value ? percent(value, whole) : "");
  const style = `background: rgb(var(--heat) / ${0.45 * costOf(item) / (hottest || 1)})`;
  return make(tag, { className: `row ${className}`, style }, share(item.own), share(item.calls), sourceCell("place", place), sourceCell("text", text));
}

function sourceLine(line, scale, isChosen) {
  const row = sourceRow(line.instructions.length ? "summary" : "div", line.number ? "" : "made-up", line, line.number || "", line.text, scale);
  if (line.maps) row.lastChild.append(sourceCell("tag", line.maps));
  if (line.inlined) row.lastChild.append(sourceCell("tag", `in ${line.inlined}`));
  if (line.instructions.length === 0) return row;

  // A program can have many thousands of instructions, so each line makes its own when it opens.
  const details = make("details", { className: isChosen ? "hottest" : "", open: isChosen }, row);
  details.ontoggle = () => {
    if (!details.open || details.children.length > 1) return;
    for (const [offset, text, own, calls] of line.instructions) {
      details.append(sourceRow("div", own + calls ? "instruction costly" : "instruction", { own, calls }, offset.toString(16), text, scale));
    }
  };
  details.ontoggle();
  return details;
}
