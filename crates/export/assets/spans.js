// For the spans of each name: their percentiles, a histogram, and the slowest.

import { byId, duration, make, percent, whole } from "./elements.js";
import { nameCell, numberColumn, showTable, textColumn } from "./table.js";

const FIRST_SPANS = 5, FUNCTIONS_NAMED = 4;

function histogram(buckets) {
  const most = Math.max(...buckets.map(({ count }) => count));
  const bar = ({ from, count }) => make(
    "li",
    { title: `${duration(from)} to ${duration(2 * from)}: ${whole(count)}` },
    make("span", { className: "count" }, count ? whole(count) : ""),
    // The few slow ones matter most, and would vanish on a linear scale.
    make("span", { className: "column", style: `--height: ${Math.log1p(count) / Math.log1p(most)}` }),
    make("span", { className: "from" }, duration(from).replace(/[\d.]+/, number => Number(Number(number).toPrecision(2)))),
  );
  return make("ol", { className: "histogram", ariaLabel: "Spans by length, on logarithmic scales" }, ...buckets.map(bar));
}

// Where slow spans spend time that typical ones do not: a line for each thread of the chain.
function excessItem({ slow, typical, chain }, hasTypical) {
  const [inSlow, inTypical] = [slow, typical].map(time => duration(Math.round(time)));
  const steps = chain.map(({ thread, state, functions }) => {
    const place = functions.slice(0, FUNCTIONS_NAMED).join(" ← ");
    return make("li", { title: functions.join("\n") }, `${thread} ${state}`, ...place ? [" in ", make("code", {}, place)] : []);
  });
  const about = ` a slow span${hasTypical ? `, ${inTypical} a typical one` : ""}`;
  return make("li", {}, make("p", {}, make("b", {}, inSlow), about), make("ol", {}, ...steps));
}

export function listSpans({ timeline: { latencies, lanes } }, onSpan) {
  const thread = lane => `${lanes[lane].comm} ${lanes[lane].tid}`;
  const choice = span => {
    const button = nameCell(null, `span ${span.id}${span.hasLoss ? ", records lost" : ""}`, () => onSpan(span));
    return Object.assign(button, { value: span.id, title: "Show its critical path" });
  };
  const columns = [
    textColumn("Slowest", choice, "whole short"),
    numberColumn("Length", ({ length }) => duration(length)),
    numberColumn("At", ({ start }) => duration(Math.max(0, start))),
    textColumn("Thread", ({ lane }) => thread(lane), "whole"),
    textColumn("Most of its path", ({ mostly, length }) => mostly && `${mostly.thread}, ${percent(mostly.time, length)}`, "whole"),
  ];
  latencies.forEach(({ name, count, percentiles, buckets, slowest, compared, excess }, index) => {
    const card = Object.assign(byId("spans-card").content.firstElementChild.cloneNode(true), { id: `spans-${index}` });
    byId("spans").append(card);
    card.querySelector("h2").prepend(name);
    card.querySelector(".beside").prepend(histogram(buckets));
    const scope = [`${whole(count)} ${count === 1 ? "span" : "spans"} in all`, ...percentiles.map(([label, length]) => `${label} ${duration(length)}`)];
    showTable(card.id, { scope: scope.join(" · "), columns, items: slowest }, FIRST_SPANS);
    card.querySelector(".excess").append(...excess.map(it => excessItem(it, compared[1] > 0)));
    card.querySelector("details").hidden = excess.length === 0;
    const slow = compared[0] === 1 ? "slowest spends" : `${whole(compared[0])} slowest spend`;
    card.querySelector("summary").textContent = `Where the ${slow} ${compared[1] > 0 ? "time that typical spans do not" : "the time"}`;
    card.hidden = false;
  });
}

export function markSpan(span) {
  for (const button of byId("spans").querySelectorAll("button.name")) button.ariaPressed = button.value === `${span?.id}`;
}
