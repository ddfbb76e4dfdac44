// Wires the controls to the graph and the panels.

const KINDS = { interpreted: "Interpreted", user: "User", kernel: "Kernel", bpf: "BPF (click for source)", blocked: "Blocked", runnable: "Runnable" };
const THREADS_LISTED = 2000;

class Page {
  constructor(profile) {
    Object.assign(this, { profile, view: profile.views.find(view => view.first), inverted: false, source: null });
    this.graph = new Graph(byId("graph"), profile.functions, {
      onPoint: (frame, event) => this.describe(frame, event),
      onChoose: frame => this.chose(frame),
    });
    this.showHeader();
    this.listThreads();
    this.listen();
    this.recount();
  }

  showHeader() {
    const { title, facts, notices, views, functions } = this.profile;
    document.title = `${title} · perfbee`;
    byId("title").textContent = byId("title").title = title;
    byId("facts").textContent = facts.join(" · ");
    byId("notices").append(...notices.map(({ warning, text }) =>
      make("li", { className: warning ? "notice warning" : "notice" }, make("b", {}, warning ? "Warning: " : "Note: "), text)));
    byId("views").append(...views.map(view => make("button", { onclick: () => this.switchTo(view) }, view.label)));
    const kinds = new Set(functions.map(func => func.kind));
    byId("legend").append(...Object.keys(KINDS).filter(kind => kinds.has(kind)).map(kind => make("li", {}, swatch(kind), KINDS[kind])));
  }

  // Each option's value is "" for all, "PID" for a process or "PID/TID" for a thread.
  listThreads() {
    const { threads } = this.profile, { rows, thread, value } = this.view, costs = new Float64Array(threads.length);
    for (let row = 0; row < rows; row++) costs[thread[row]] += value[row];
    const processes = new Map(), select = byId("threads");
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

  listen() {
    byId("threads").onchange = () => this.recount();
    byId("search").oninput = () => this.search();
    byId("reset").onclick = () => this.graph.choose(this.graph.root);
    byId("close").onclick = () => this.closeSource();
    byId("theme").onclick = () => {
      setTheme(document.documentElement.dataset.theme !== "dark");
      this.graph.draw();
    };
    byId("invert").onclick = () => {
      byId("invert").ariaPressed = this.inverted = !this.inverted;
      this.plant();
    };
    byId("expand").onclick = () => {
      const open = byId("expand").ariaPressed !== "true";
      byId("expand").ariaPressed = open;
      for (const line of byId("lines").querySelectorAll("details")) line.open = open;
    };
    addEventListener("keydown", event => this.press(event));
  }

  press(event) {
    const typing = event.target.matches("input, select"), { views } = this.profile;
    if (event.ctrlKey || event.metaKey || event.altKey || (typing && event.key !== "Escape")) return;
    const action = {
      "/": () => byId("search").select(),
      i: () => byId("invert").click(),
      t: () => byId("theme").click(),
      v: () => this.switchTo(views[(views.indexOf(this.view) + 1) % views.length]),
      Escape: () => this.back(typing),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  back(typing) {
    if (!typing && this.source) this.closeSource();
    else if (!typing && this.graph.zoomed !== this.graph.root) this.graph.choose(this.graph.root);
    else this.search("");
    byId("graph").focus({ preventScroll: true });
  }

  switchTo(view) {
    this.view = view;
    this.recount();
  }

  recount() {
    const { profile, view } = this, choice = byId("threads").value;
    const wanted = ({ pid, tid }) => choice === "" || choice === `${pid}` || choice === `${pid}/${tid}`;
    const costs = this.costs = new Costs(profile, view, wanted);
    profile.views.forEach((other, index) => byId("views").children[index].ariaPressed = other === view);
    // Rounding each row moves the sum a little.
    const filtered = costs.total < 0.9999 * view.unfiltered ? `, filtered from ${amount(view.unfiltered, view)}` : "";
    byId("total").textContent = `${amount(costs.total, view)} ${view.measure}${filtered}`;
    byId("programs-scope").textContent = choice === "" ? "" : "over all threads";
    showFunctions(profile, view, costs, func => this.choseFunction(func));
    showPrograms(view, listing => this.enterSource({ listing }));
    if (this.source) this.openSource(this.source);
    this.plant();
    if (this.graph.matches) this.search();
  }

  plant() {
    this.graph.show(this.inverted ? this.costs.inverted() : this.costs.topDown());
    byId("reset").disabled = true;
    this.describe(null);
  }

  // A function matches if its name holds the text, or fits it as a regular expression.
  search(text = byId("search").value) {
    byId("search").value = text;
    let pattern = null;
    try {
      pattern = new RegExp(text, "i");
    } catch {
      // Not a regular expression, as in "operator(".
    }
    const fits = ({ name }, func) => func > 0 && (name.includes(text) || pattern?.test(name));
    const matches = this.graph.matches = text ? this.profile.functions.map(fits) : null;
    byId("matched").textContent = matches ? `${percent(this.costs.matching(matches), this.costs.total)} matched` : "";
    this.graph.draw();
  }

  chose(frame) {
    byId("reset").disabled = frame === this.graph.root;
    this.describe(frame);
    const func = this.profile.functions[frame.func];
    if (func.kind === "bpf") this.openSource(func);
  }

  choseFunction(func) {
    const { name, kind } = this.profile.functions[func];
    if (kind === "bpf") return this.enterSource(this.profile.functions[func]);
    byId("graph").scrollIntoView({ block: "nearest" });
    this.search(`^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`);
  }

  // `source` has the index of a listing, and may have the name of a function in it.
  openSource(source) {
    this.source = source;
    showSource(this.view.listings[source.listing], source.name, this.view, byId("threads").value !== "");
  }

  enterSource(source) {
    this.openSource(source);
    byId("source").focus({ preventScroll: true });
    byId("source").scrollIntoView({ block: "nearest" });
  }

  closeSource() {
    this.source = null;
    byId("source").hidden = true;
  }

  describe(frame, pointer) {
    const tip = byId("tip"), { func, value } = frame ?? this.graph.zoomed;
    const { name, module } = this.profile.functions[func];
    const cost = `${amount(value, this.view)}, ${percent(value, this.costs.total)}`;
    byId("status").textContent = [name, module, cost].filter(Boolean).join(" · ");
    tip.hidden = !(frame && pointer);
    if (tip.hidden) return;
    tip.replaceChildren(make("b", {}, name), make("div", {}, module), make("div", {}, cost));
    tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - 30 - tip.offsetWidth))}px`;
    tip.style.top = `${Math.min(pointer.clientY + 18, innerHeight - tip.offsetHeight)}px`;
  }
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
const opened = loadProfile(byId("data").textContent).then(profile => {
  const page = new Page(profile);
  // bench/export.sh reads this.
  requestAnimationFrame(() => console.debug(`opened in ${performance.now().toFixed()} ms`));
  return page;
});
opened.catch(error => byId("notices").append(make("li", { className: "notice warning" }, `This page is damaged, or the browser is too old: ${error}`)));
