// The costs of one view for the chosen threads, and the frames that the graph draws from them.

class Costs {
  constructor(profile, view, wantsThread) {
    const { size, parent } = profile.tree;
    this.profile = profile;
    this.own = new Float64Array(size);
    const wanted = profile.threads.map(wantsThread);
    for (let row = 0; row < view.rows; row++) {
      if (wanted[view.thread[row]]) this.own[view.node[row]] += view.value[row];
    }
    this.below = this.own.slice();
    for (let node = size - 1; node > 0; node--) this.below[parent[node]] += this.below[node];
    this.total = this.below[0];
  }

  // A frame makes its children when first asked, since few are ever wide enough to draw.
  topDown(node = 0, parent = null) {
    const { func, end } = this.profile.tree;
    const frame = new Frame(func[node], this.below[node], parent, () => {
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
    const root = new Frame(0, this.total, null, () => this.callers(root, leaves, leaves));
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
    return Object.values(groups).sort((a, b) => b.value - a.value).map(group => {
      const frame = new Frame(group.func, group.value, parent, () => this.callers(frame, group.leaves, group.next));
      return frame;
    });
  }

  // The cost of the stacks that hold a matching function, each counted once.
  matching(matches) {
    const { size, func, end } = this.profile.tree;
    let sum = 0;
    for (let node = 1; node < size;) {
      if (matches[func[node]]) {
        sum += this.below[node];
        node = end[node];
      } else node++;
    }
    return sum;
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
}

class Frame {
  constructor(func, value, parent, makeChildren) {
    Object.assign(this, { func, value, parent, makeChildren, depth: parent ? parent.depth + 1 : 0 });
  }

  get children() {
    return this.made ??= this.makeChildren();
  }
}
