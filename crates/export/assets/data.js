// Unpacks the profile, in the order that src/html writes it.

const COUNT_SCALE = 65536;

class Reader {
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  // Multiplies, because shifts in JavaScript stop at 32 bits.
  number() {
    let byte = this.bytes[this.at++], value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
    }
    return value;
  }

  column(Type, length) {
    const values = new Type(length);
    for (let index = 0; index < length; index++) values[index] = this.number();
    return values;
  }

  steps(Type, length) {
    const values = this.column(Type, length);
    for (let index = 1; index < length; index++) values[index] += values[index - 1];
    return values;
  }

  json() {
    const length = this.number();
    return JSON.parse(new TextDecoder().decode(this.bytes.subarray(this.at, this.at += length)));
  }
}

export async function loadProfile(base64) {
  const packed = Uint8Array.fromBase64 ? Uint8Array.fromBase64(base64) : decodeBase64(base64);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const reader = new Reader(new Uint8Array(await new Response(stream).arrayBuffer()));
  const profile = reader.json();
  profile.tree = readTree(reader);
  for (const part of profile.parts) Object.assign(part, readPart(reader, profile), { waits: readWaits(reader) });
  for (const pool of profile.pools) pool.slices = readPool(reader);
  for (const lane of profile.timeline?.lanes ?? []) Object.assign(lane, readLane(reader));
  return profile;
}

function decodeBase64(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

// Nodes come in pre-order, so the subtree of `node` is `node` up to `end[node]`.
function readTree(reader) {
  const size = reader.number(), parent = new Uint32Array(size), end = new Uint32Array(size).fill(size);
  const climbs = reader.column(Uint32Array, size), func = reader.column(Uint32Array, size);
  for (let node = 1; node < size; node++) {
    let above = node - 1;
    for (let climb = climbs[node]; climb > 0; climb--) {
      end[above] = node;
      above = parent[above];
    }
    parent[node] = above;
  }
  return { size, func, parent, end };
}

// A row's slices and their periods are at `starts[row]` up to `starts[row + 1]`.
function readPart(reader, { tree, functions }) {
  const rows = reader.number(), node = reader.steps(Uint32Array, rows), thread = reader.column(Uint32Array, rows);
  const site = reader.column(Uint32Array, rows), untimed = reader.column(Float64Array, rows);
  const starts = new Uint32Array(rows + 1);
  for (let row = 0; row < rows; row++) {
    site[row] = functions[tree.func[node[row]]].sites[site[row]];
    starts[row + 1] = starts[row] + reader.number();
  }
  const slice = reader.column(Uint16Array, starts[rows]);
  for (let row = 0; row < rows; row++) {
    for (let at = starts[row] + 1; at < starts[row + 1]; at++) slice[at] += slice[at - 1];
  }
  return { rows, node, thread, site, untimed, starts, slice, period: reader.column(Float64Array, starts[rows]) };
}

function readWaits(reader) {
  const size = reader.number(), row = reader.steps(Uint32Array, size), first = reader.column(Uint16Array, size);
  const last = reader.column(Uint16Array, size).map((more, at) => first[at] + more);
  const longest = reader.column(Float64Array, size);
  return { size, row, first, last, longest, count: reader.column(Float64Array, size).map(count => count / COUNT_SCALE) };
}

function readPool(reader) {
  const size = reader.number(), slice = reader.steps(Uint16Array, size);
  const time = reader.column(Float64Array, size).map(signed => (signed % 2 ? (1 - signed) / 2 : signed / 2));
  return { slice, time, period: reader.column(Float64Array, size) };
}

function readLane(reader) {
  const turns = reader.number();
  return { isBlend: reader.column(Uint8Array, turns), unknown: reader.column(Float64Array, turns), times: [0, 1, 2].map(() => reader.column(Float64Array, turns)) };
}
