// Finds functions by name, and the frames that they have.

const MOST_STOPS = 999;

export const exactly = name => `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;

// Text is a pattern only if it cannot be meant as a name: `[blocked]` and `operator()` are both.
function patternOf(text) {
  if (/^\[[^\]]*\]$|\(\)$/.test(text) || !/[\\^$.*+?([{|]/.test(text)) return null;
  try {
    const pattern = new RegExp(text, "i");
    return pattern.test("") ? null : pattern;
  } catch {
    return null;
  }
}

export class Search {
  constructor({ functions, tree }, typed) {
    const text = typed.trim(), lower = text.toLowerCase();
    const where = fits => Uint8Array.from(functions, ({ name }, func) => func > 0 && fits(name));
    this.tree = tree;
    this.matches = where(name => name.toLowerCase().includes(lower));
    this.pattern = this.matches.includes(1) ? null : patternOf(text);
    if (this.pattern) this.matches = where(name => this.pattern.test(name));
  }

  // The nodes that match and have a cost, but for those below another.
  outermost(costs) {
    const { size, func, end } = this.tree, nodes = [];
    for (let node = 1; node < size;) {
      const isMatch = this.matches[func[node]];
      if (isMatch && costs.below[node] > 0) nodes.push(node);
      node = isMatch ? end[node] : node + 1;
    }
    return nodes;
  }

  // Of the stacks that hold a match, each counted once.
  cost(costs) {
    return this.outermost(costs).reduce((sum, node) => sum + costs.below[node], 0);
  }

  // By node: whether its stack holds a match.
  covered() {
    const { size, func, parent } = this.tree, covered = new Uint8Array(size);
    for (let node = 1; node < size; node++) covered[node] = covered[parent[node]] | this.matches[func[node]];
    return covered;
  }

  // The paths of the frames that Enter goes to, the costliest first.
  stops(costs, inverted) {
    const { func, parent } = this.tree;
    const nodes = this.outermost(costs).sort((a, b) => costs.below[b] - costs.below[a]).slice(0, MOST_STOPS);
    const paths = nodes.map(node => {
      const [from, until] = inverted ? [this.heaviestLeaf(costs, node), parent[node]] : [node, 0], path = [];
      for (let at = from; at !== until; at = parent[at]) path.push(func[at]);
      return (inverted ? path : path.reverse()).join(".");
    });
    return [...new Set(paths)];
  }

  heaviestLeaf({ own }, node) {
    let best = node;
    for (let at = node; at < this.tree.end[node]; at++) if (own[at] > own[best]) best = at;
    return best;
  }
}
