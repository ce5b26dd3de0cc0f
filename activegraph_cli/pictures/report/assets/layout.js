// Placing boxes in layers, with edges pointing down where they can. A long edge gets a lane in each layer it crosses.

const BOX = { width: 156, height: 58 };
const GAP = { x: 20, y: 54, lane: 14, island: 30 };
const MAX_BOXES_PER_LAYER = 6;
const MAX_SHELF_BOXES = 16;
const ORDERING_SWEEPS = 4;

const mean = (numbers) => numbers.reduce((sum, n) => sum + n, 0) / numbers.length;

// `links` are {src, dst}. Returns the centre of each box, the points of each link, and the size of the whole.
function layOut(items, links, aspect) {
  const spots = new Map(items.map((item) => [item, { width: BOX.width, next: [], above: [], below: [], joined: [] }]));
  const between = links.filter(({ src, dst }) => src !== dst);
  for (const { src, dst } of between) {
    spots.get(src).next.push(spots.get(dst));
    spots.get(src).joined.push(spots.get(dst));
    spots.get(dst).joined.push(spots.get(src));
  }
  const islands = islandsOf([...spots.values()]).map(inLayers);
  const routes = new Map(between.map((link) => [link, routed(spots.get(link.src), spots.get(link.dst))]));
  return { spots, routes, ...packed(islands.map(arranged), aspect) };
}

function islandsOf(spots) {
  const unseen = new Set(spots);
  const islands = [];
  for (const start of unseen) {
    const island = new Set([start]);
    for (const spot of island) {
      unseen.delete(spot);
      for (const other of spot.joined) island.add(other);
    }
    islands.push(spots.filter((spot) => island.has(spot)));
  }
  return islands;
}

function inLayers(island) {
  // The reverse of a depth-first walk puts sources before their targets, and breaks each cycle somewhere.
  const [order, seen, layers] = [[], new Set(), []];
  const visit = (spot) => {
    if (seen.has(spot)) return;
    seen.add(spot);
    spot.next.forEach(visit);
    order.unshift(spot);
  };
  island.forEach(visit);
  const put = (spot, depth) => (layers[depth] ??= []).unshift(Object.assign(spot, { layers, depth }));
  const hasRoom = (depth) => (layers[depth]?.length ?? 0) < MAX_BOXES_PER_LAYER;
  for (const spot of order) {
    let depth = Math.max(0, ...spot.joined.map((other) => (other.depth ?? -1) + 1));
    while (!hasRoom(depth)) depth += 1;
    put(spot, depth);
  }
  // A box sinks towards its targets when that shortens more edges than it stretches.
  for (const spot of order.reverse()) {
    const lower = spot.joined.filter(({ depth }) => depth > spot.depth);
    const depth = Math.min(...lower.map((other) => other.depth)) - 1;
    if (2 * lower.length > spot.joined.length && depth > spot.depth && hasRoom(depth)) {
      layers[spot.depth].splice(layers[spot.depth].indexOf(spot), 1);
      put(spot, depth);
    }
  }
  return layers;
}

function routed(src, dst) {
  const [top, bottom] = src.depth < dst.depth ? [src, dst] : [dst, src];
  const route = [top];
  for (let depth = top.depth + 1; depth <= bottom.depth; depth += 1) {
    const spot = depth === bottom.depth ? bottom : { width: GAP.lane, above: [], below: [] };
    if (spot !== bottom) top.layers[depth].push(spot);
    spot.above.push(route.at(-1));
    route.at(-1).below.push(spot);
    route.push(spot);
  }
  return top === src ? route : route.reverse();
}

// Each spot goes as near to the mean of its neighbours in the layer before as the others in its layer allow.
function align(layer, side) {
  for (const spot of layer) spot.wish = spot[side].length ? mean(spot[side].map(({ x }) => x ?? 0)) : (spot.x ?? 0);
  layer.sort((one, other) => one.wish - other.wish);
  let edge = -Infinity;
  for (const spot of layer) {
    spot.x = Math.max(spot.wish, edge + spot.width / 2);
    edge = spot.x + spot.width / 2 + GAP.x;
  }
  const drift = mean(layer.map(({ x, wish }) => x - wish));
  for (const spot of layer) spot.x -= drift;
}

function arranged(allLayers) {
  const layers = allLayers.filter((layer) => layer.length);
  for (let sweep = 0; sweep <= ORDERING_SWEEPS; sweep += 1) {
    for (const layer of sweep % 2 ? layers.toReversed() : layers) align(layer, sweep % 2 ? "below" : "above");
  }
  const left = Math.min(...layers.map(([first]) => first.x - first.width / 2));
  const right = Math.max(...layers.map((layer) => layer.at(-1).x + layer.at(-1).width / 2));
  layers.forEach((layer, depth) => {
    for (const spot of layer)
      Object.assign(spot, { x: spot.x - left, y: depth * (BOX.height + GAP.y) + BOX.height / 2 });
  });
  return { spots: layers.flat(), width: right - left, height: layers.length * (BOX.height + GAP.y) - GAP.y };
}

// Islands go on shelves of a given length. Returns each island's corner, and the size of the whole.
function shelved(islands, room) {
  let [x, y, width, height] = [0, 0, 0, 0];
  const corners = islands.map((island) => {
    if (x > 0 && x + island.width > room) [x, y] = [0, height + GAP.island];
    const corner = { x, y };
    [width, height] = [Math.max(width, x + island.width), Math.max(height, y + island.height)];
    x += island.width + GAP.island;
    return corner;
  });
  return { corners, width, height };
}

// Of several shelf lengths, takes the one that shows largest in a pane of that shape.
function packed(islands, aspect) {
  islands.sort((one, other) => other.height - one.height);
  const extent = ({ width, height }) => Math.max(width, height * aspect);
  const tries = Array.from({ length: MAX_SHELF_BOXES }, (_, n) => shelved(islands, (n + 1) * (BOX.width + GAP.island)));
  const { corners, width, height } = tries.reduce((best, next) => (extent(next) < extent(best) ? next : best));
  islands.forEach(({ spots }, n) => {
    for (const spot of spots) Object.assign(spot, { x: spot.x + corners[n].x, y: spot.y + corners[n].y });
  });
  return { width, height };
}
