// Unpacks the profile. The layout is described in src/html/pack.rs.

async function loadProfile(base64) {
  const packed = Uint8Array.fromBase64 ? Uint8Array.fromBase64(base64) : decodeBase64(base64);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());

  let at = 0;
  // Multiplies, because shifts in JavaScript stop at 32 bits.
  function number() {
    let byte = bytes[at++], value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = bytes[at++];
      value += (byte & 127) * scale;
    }
    return value;
  }
  function column(Type, length) {
    const values = new Type(length);
    for (let index = 0; index < length; index++) values[index] = number();
    return values;
  }

  const length = number();
  const profile = JSON.parse(new TextDecoder().decode(bytes.subarray(at, at + length)));
  at += length;
  const climbs = column(Uint32Array, profile.nodes);
  profile.tree = linkTree(climbs, column(Uint32Array, profile.nodes));
  for (const view of profile.views) {
    view.rows = number();
    view.node = column(Uint32Array, view.rows);
    for (let row = 1; row < view.rows; row++) view.node[row] += view.node[row - 1];
    view.thread = column(Uint32Array, view.rows);
    view.value = column(Float64Array, view.rows);
  }
  return profile;
}

function decodeBase64(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

// Nodes come in pre-order, so the subtree of `node` is `node` up to `end[node]`.
function linkTree(climbs, func) {
  const size = func.length, parent = new Uint32Array(size), end = new Uint32Array(size).fill(size);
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
