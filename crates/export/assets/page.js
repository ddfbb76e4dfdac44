// Turns what the user does into a state, which is in the address, and the state into the screen.

import { parsePath, parseRange, readAddress, writeAddress } from "./address.js";
import { Costs } from "./costs.js";
import { amount, byId, make, percent, showTip } from "./elements.js";
import { Graph } from "./graph.js";
import { listThreads, setTheme, showHeader, wantedThreads } from "./header.js";
import { Lanes } from "./lanes.js";
import { weigh } from "./rows.js";
import { Search, exactly } from "./search.js";
import { SourcePanel, findSource, whyNoSource } from "./source.js";
import { listSpans, markSpan } from "./spans.js";
import { Strip } from "./strip.js";
import { showTables } from "./tables.js";

const CRITICAL_PATH = "critical-path";

export class Page {
  state = {};
  // By view: the rows of all threads and all time.
  wholes = new Map();

  constructor(profile) {
    this.profile = profile;
    this.firstView = profile.views.find(view => view.first);
    showHeader(profile);
    listThreads(profile, this.whole(this.firstView).weighed);
    byId("views").append(...profile.views.map(view => make("button", { onclick: () => this.switchTo(view) }, view.label)));
    this.graph = new Graph(byId("graph"), profile.functions, {
      onPoint: (frame, event) => this.describe(frame, event),
      onChoose: frame => this.chooseFrame(frame),
    });
    this.strip = new Strip(profile, (range, replace) => this.go({ time: range?.join("-") ?? "" }, replace));
    this.panel = new SourcePanel();
    if (profile.timeline) {
      const onSpan = span => this.chooseSpan(span);
      listSpans(profile, onSpan);
      this.lanes = new Lanes(profile, { onSpan, onThread: thread => this.go({ thread }) });
    }
    this.listen();
    this.show(readAddress());
  }

  whole(view) {
    if (!this.wholes.has(view)) this.wholes.set(view, new Costs(this.profile, weigh(this.profile, view, wantedThreads(this.profile, ""), null)));
    return this.wholes.get(view);
  }

  listen() {
    byId("threads").onchange = () => this.go({ thread: byId("threads").value });
    // One word is one step for Back.
    byId("search").oninput = () => this.go({ search: byId("search").value }, Boolean(this.state.search && byId("search").value));
    byId("reset").onclick = () => this.go({ zoom: "" });
    byId("all-spans").onclick = () => this.go({ span: "" });
    byId("close").onclick = () => this.closeSource();
    byId("invert").onclick = () => this.go({ inverted: this.state.inverted ? "" : "1", zoom: "" });
    byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
    addEventListener("keydown", event => this.press(event));
    for (const event of ["popstate", "pageshow"]) addEventListener(event, () => this.show(readAddress()));
  }

  press(event) {
    const { key, target } = event, { views } = this.profile, isTyping = target.matches("input, select");
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = {
      Escape: () => this.back(target),
      Enter: target === byId("search") && (() => this.nextMatch(event.shiftKey ? -1 : 1)),
      ...!isTyping && {
        "/": () => byId("search").select(),
        i: () => byId("invert").click(),
        t: () => byId("theme").click(),
        v: () => this.switchTo(views[(views.findIndex(({ name }) => name === this.view.name) + 1) % views.length]),
      },
    }[key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  back(target) {
    const order = { search: ["search"], threads: [], strip: ["time"] }[target.id] ?? ["source", "zoom", "search", "span", "time"];
    const key = order.find(key => this.state[key]);
    if (key === "source") return this.closeSource();
    if (key) this.go({ [key]: "" });
    byId("graph").focus({ preventScroll: true });
  }

  switchTo(view) {
    this.go({ view: view === this.firstView ? "" : view.name, span: "" });
  }

  chooseSpan({ id }) {
    this.go({ view: CRITICAL_PATH, span: `${id}`, thread: "", zoom: "" });
    // The lanes and the top of the graph, if they are not in sight.
    if (byId("graph").getBoundingClientRect().top > innerHeight * 2 / 3) byId("timeline").scrollIntoView();
  }

  // The path of one span is a view too, with the listings of all.
  findView({ view: name, span: id }) {
    const { views, timeline } = this.profile, view = views.find(view => view.name === name) ?? this.firstView;
    const span = view.name === CRITICAL_PATH && timeline.latencies.flatMap(({ slowest }) => slowest).find(span => `${span.id}` === id);
    return span ? span.view ??= { ...view, span, parts: [span.part], unfiltered: span.unfiltered, all: view } : view;
  }

  // The panel opens for a frame that has source. Once open, it also says why one has none.
  chooseFrame({ func, path }) {
    const isFunction = this.profile.functions[func].kind !== "process", code = `f${func}`;
    this.opener = null;
    this.go({ zoom: path.join("."), source: isFunction && (this.state.source || !this.whyNoSource(code)) ? code : "" });
    this.graph.reveal();
  }

  chooseInTable(code) {
    const func = code[0] === "f" && this.profile.functions[code.slice(1)];
    this.opener = document.activeElement;
    this.go({ source: code, ...func && { search: exactly(func.name) } });
    byId("source").focus({ preventScroll: true });
  }

  closeSource() {
    this.go({ source: "" });
    if (this.opener?.isConnected) this.opener.focus();
    else byId("graph").focus({ preventScroll: true });
  }

  nextMatch(step) {
    const stops = this.search?.stops(this.costs, this.state.inverted) ?? [], now = stops.indexOf(this.state.zoom);
    if (stops.length === 0) return;
    const next = now < 0 && step < 0 ? stops.length - 1 : (now + step + stops.length) % stops.length;
    this.go({ zoom: stops[next] }, now >= 0);
    this.graph.reveal();
    byId("match-place").textContent = `${next + 1} of ${stops.length}`;
  }

  go(changes, replace = false) {
    const state = { ...this.state, ...changes };
    this.show(state);
    writeAddress(state, replace);
  }

  // Redoes only what depends on a part of the state that changed.
  show(state) {
    const { profile, state: before } = this, changed = (...keys) => keys.some(key => state[key] !== before[key]);
    this.state = state;
    const view = this.view = this.findView(state);
    const range = view.hasTimes ? parseRange(state.time, profile.slices.count) : null;
    const thread = this.showControls(), wanted = wantedThreads(profile, thread);
    const recounts = changed("view", "span", "thread", "time");

    if (recounts) this.costs = thread || range ? new Costs(profile, weigh(profile, view, wanted, range)) : this.whole(view);
    if (recounts || changed("inverted")) this.root = state.inverted ? this.costs.inverted() : this.costs.topDown();
    if (changed("search")) this.search = state.search.trim() ? new Search(profile, state.search) : null;
    if (changed("view", "thread", "search")) this.strip.count(view, wanted, this.search);
    const zoomed = this.root.find(parsePath(state.zoom));
    const scope = [
      zoomed.parent && `in the zoomed ${profile.functions[zoomed.func].name}`,
      view.span && `span ${view.span.id}`,
      thread && byId("threads").selectedOptions[0].text.trim(),
      range && this.strip.words(range),
    ].filter(Boolean).join(", ");
    const source = findSource(this.costs, view, state.source);
    document.body.classList.toggle("has-source", Boolean(source));

    this.graph.show(this.root, zoomed, this.search?.matches);
    this.strip.show(range);
    if (recounts) this.lanes?.show(view.span ?? (view.name === CRITICAL_PATH && profile.timeline.command), range, thread);
    this.showTotals();
    this.describe(null);
    if (recounts || changed("inverted", "zoom")) {
      const totals = { total: this.costs.total, viewTotal: this.whole(view.all ?? view).total };
      showTables({ view, range, costs: this.costs.within(zoomed), ...totals, scope, onChoose: code => this.chooseInTable(code) });
    }
    if (!source) this.panel.hide();
    else if (recounts || changed("source", "zoom")) this.panel.show(source, view, this.whyNoSource(state.source), scope !== "");
    if (source && changed("source")) this.revealSource();
  }

  // Returns the choice of threads, which is "" if the address has one that is not listed.
  showControls() {
    const { state, profile: { views } } = this;
    views.forEach((view, index) => byId("views").children[index].ariaPressed = view.name === this.view.name);
    markSpan(this.view.span);
    byId("all-spans").hidden = !this.view.span;
    byId("invert").ariaPressed = Boolean(state.inverted);
    byId("reset").disabled = !state.zoom;
    if (byId("search").value !== state.search) byId("search").value = state.search;
    byId("threads").value = state.thread;
    return byId("threads").value ||= "";
  }

  showTotals() {
    const { costs, view, search } = this;
    // Rounding each row moves the sum a little.
    const filtered = costs.total < 0.9999 * view.unfiltered ? `, filtered from ${amount(view.unfiltered, view)}` : "";
    byId("total").textContent = `${amount(costs.total, view)} ${view.measure}${view.span ? ` of span ${view.span.id}` : ""}${filtered}`;
    byId("matched").textContent = search ? `${percent(search.cost(costs), costs.total)} matched` : "";
    byId("match-place").textContent = search?.pattern ? "as a pattern" : "";
  }

  // In a narrow window the panel is under the graph, and both must be in sight.
  revealSource() {
    if (getComputedStyle(byId("source")).position === "sticky") return;
    byId("source").scrollIntoView({ block: "nearest" });
    this.graph.reveal();
    this.panel.pointToHotter();
  }

  whyNoSource(code) {
    const { profile, view } = this, func = Number(code.slice(1)), { below } = this.whole(view);
    const hasCost = code[0] === "f" && profile.tree.func.some((other, node) => other === func && below[node] > 0);
    return whyNoSource(findSource(this.costs, view, code), view, profile, hasCost || code[0] === "l");
  }

  describe(frame, pointer) {
    const { zoomed } = this.graph, { func, value } = frame ?? zoomed, { name, module, kind } = this.profile.functions[func];
    const cost = `${amount(value, this.view)}, ${percent(value, this.costs.total)}`;
    byId("status").textContent = [name, module !== name && module, cost].filter(Boolean).join(" · ");
    showTip(frame && pointer, name, module, cost);
    if (frame) return;
    const lost = this.profile.functions[parsePath(this.state.zoom).slice(zoomed.depth).pop()];
    const why = kind !== "process" && !this.state.source && this.whyNoSource(`f${func}`);
    byId("remark").textContent = lost ? `The zoomed ${lost.name} has no cost here.` : why ? `No source. ${why}` : "";
  }
}
