// The costs of the chosen rows by node, and the frames that the graph draws from them.

export class Costs {
  // `weighed` has parts of the profile, each with the cost of its rows.
  constructor(profile, weighed) {
    const { size, parent } = profile.tree, own = new Float64Array(size);
    for (const { part: { rows, node }, values } of weighed) {
      for (let row = 0; row < rows; row++) own[node[row]] += values[row];
    }
    const below = own.slice();
    for (let node = size - 1; node > 0; node--) below[parent[node]] += below[node];
    Object.assign(this, { profile, weighed, own, below, total: below[0] });
  }

  // Only the stacks that make up a frame.
  within(frame) {
    if (!frame.parent) return this;
    const { size, end } = this.profile.tree, inside = new Uint8Array(size);
    if (frame.leaves) for (const leaf of frame.leaves) inside[leaf] = 1;
    else inside.fill(1, frame.node, end[frame.node]);
    const keep = ({ part, values }) => ({ part, values: values.map((value, row) => value * inside[part.node[row]]) });
    return new Costs(this.profile, this.weighed.map(keep));
  }

  // A frame makes its children when first asked, since few are ever wide enough to draw.
  topDown(node = 0, parent = null) {
    const { func, end } = this.profile.tree;
    const frame = new Frame({ func: func[node], value: this.below[node], parent, node }, () => {
      const children = [];
      for (let child = node + 1; child < end[node]; child = end[child]) {
        if (this.below[child] > 0) children.push(this.topDown(child, frame));
      }
      return children;
    });
    return frame;
  }

  inverted() {
    const leaves = [];
    for (let node = 1; node < this.own.length; node++) if (this.own[node] > 0) leaves.push(node);
    const root = new Frame({ func: 0, value: this.total, parent: null }, () => this.callers(root, leaves, leaves));
    return root;
  }

  // Groups stacks by the function that each has reached on its way up from its leaf.
  callers(parent, leaves, reached) {
    const tree = this.profile.tree, groups = [];
    for (let index = 0; index < leaves.length; index++) {
      const node = reached[index];
      if (node === 0) continue;
      const group = groups[tree.func[node]] ??= { func: tree.func[node], value: 0, leaves: [], next: [] };
      group.value += this.own[leaves[index]];
      group.leaves.push(leaves[index]);
      group.next.push(tree.parent[node]);
    }
    return Object.values(groups).sort((a, b) => b.value - a.value).map(({ next, ...group }) => {
      const frame = new Frame({ ...group, parent }, () => this.callers(frame, group.leaves, next));
      return frame;
    });
  }

  // Each function's own cost, and that of the stacks that hold it. A wait, or inlined native code,
  // is the own cost of the function around it.
  byFunction() {
    const { functions, tree: { size, func, end, parent } } = this.profile, count = functions.length;
    const own = new Float64Array(count), total = new Float64Array(count), countedUntil = new Uint32Array(count);
    for (let node = 1; node < size; node++) {
      let charged = node;
      while (this.own[node] > 0 && !functions[func[charged]].hasOwnCost) charged = parent[charged];
      own[func[charged]] += this.own[node];
      if (node >= countedUntil[func[node]]) {
        total[func[node]] += this.below[node];
        countedUntil[func[node]] = end[node];
      }
    }
    return { own, total };
  }

  bySite() {
    const costs = new Float64Array(this.profile.sites.all.length);
    for (const { part: { rows, site }, values } of this.weighed) {
      for (let row = 0; row < rows; row++) costs[site[row]] += values[row];
    }
    return costs;
  }

  // The function that holds the costliest copy of an inlined one. Any other is its own answer.
  around(inner) {
    const { functions, tree: { size, func, parent } } = this.profile;
    if (functions[inner].hasOwnCost) return inner;
    let best = 0;
    for (let node = 1; node < size; node++) {
      if (func[node] === inner && (best === 0 || this.below[node] > this.below[best])) best = node;
    }
    while (!functions[func[best]].hasOwnCost) best = parent[best];
    return func[best];
  }
}

class Frame {
  // It has its `node` in the call tree, or when inverted the `leaves` of its stacks.
  constructor(facts, makeChildren) {
    Object.assign(this, facts, { makeChildren, depth: facts.parent ? facts.parent.depth + 1 : 0 });
  }

  get children() {
    return this.made ??= this.makeChildren();
  }

  // The functions from the root to here, without the root.
  get path() {
    const path = [];
    for (let frame = this; frame.parent; frame = frame.parent) path.push(frame.func);
    return path.reverse();
  }

  // Follows a path as far as it has a cost.
  find(path) {
    let frame = this;
    for (const func of path) {
      const child = frame.children.find(child => child.func === func);
      if (!child) break;
      frame = child;
    }
    return frame;
  }
}
