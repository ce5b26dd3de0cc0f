// The graph at the chosen seq. A small one is laid out once, so that nothing jumps; of a large one, a part is drawn.

const MAX_STEADY_BOXES = 60;
const MAX_CHOSEN_BOXES = 24;
const MAX_LINKS = 300;

// One arrow stands for all the edges from one object to another.
function linksAmong(items, wanted) {
  const chosen = new Set(items);
  return items.flatMap((src) => {
    const outgoing = src.edges.filter((edge) => edge.src === src && chosen.has(edge.dst) && wanted(edge));
    return [...Map.groupBy(outgoing, ({ dst }) => dst)].map(([dst, members]) => ({ src, dst, members }));
  });
}

const neighboursOf = (object) =>
  object.edges.filter((edge) => holdsAt(edge, state.seq)).map(({ src, dst }) => (src === object ? dst : src));

function nearest(start) {
  const found = new Set([start]);
  for (const object of found) {
    if (found.size >= MAX_CHOSEN_BOXES) break;
    for (const other of neighboursOf(object)) found.add(other);
  }
  return [...found];
}

function lastChanged(present) {
  const found = new Set();
  for (let place = placeAt(events, state.seq); place >= 0 && found.size < MAX_CHOSEN_BOXES; place -= 1) {
    for (const object of events[place].objects) if (present.has(object)) found.add(object);
  }
  return [...new Set([...found, ...present])];
}

const captionOf = ({ data }) => (data == null ? ["…"] : firstValues(textOf(data)));

// The objects to lay out, and the rule that picked them if they are not all.
function choose(present, query) {
  const isMatch = matcher(query);
  const matches = (object) => {
    const { data } = lastAt(object.versions, state.seq) ?? {};
    return isMatch(() => folded(`${object.name} ${data == null ? "" : searchableJson(textOf(data))}`));
  };
  if (query) {
    const found = [...present].filter(matches);
    return [found.slice(0, MAX_CHOSEN_BOXES), `of ${count(found.length)} that match`];
  }
  if (objects.size <= MAX_STEADY_BOXES) return [[...objects.values()], null];
  if (present.has(state.object))
    return [nearest(state.object).slice(0, MAX_CHOSEN_BOXES), `nearest to ${state.object.name}`];
  return [lastChanged(present).slice(0, MAX_CHOSEN_BOXES), "changed last"];
}

const ruler = document.createElement("canvas").getContext("2d");

function fitted(text, weight) {
  ruler.font = `${weight} 12px ${getComputedStyle(document.body).fontFamily}`;
  let most = 32;
  while (most > 2 && ruler.measureText(shorten(text, most)).width > BOX.width - 18) most -= 1;
  return shorten(text, most);
}

function boxOf(object, { x, y }) {
  const version = lastAt(object.versions, state.seq);
  const [first = "", ...others] = version?.alive ? captionOf(version) : ["missing"];
  const touched = eventsBySeq.get(state.seq)?.objects.includes(object);
  const top = others.length ? 18 : 25;
  const pick = () => showObject(object);
  return svg(
    "g",
    {
      class: classes("object", version?.alive ? kindTones.get(version.kind) : "grey missing", touched && "touched"),
      transform: `translate(${x - BOX.width / 2} ${y - BOX.height / 2})`,
      role: "button",
      tabindex: 0,
      "aria-label": object.name,
      "aria-pressed": object === state.object,
      onclick: pick,
      onkeydown: onKeys({ Enter: pick, " ": pick }),
    },
    svg("title", {}, [object.name, first, ...others].join("\n")),
    svg("rect", { ...BOX, rx: 8 }),
    svg("text", { class: "id", x: 10, y: top }, fitted(object.name, "bold")),
    svg("text", { x: 10, y: top + 16 }, fitted(first, "normal")),
    svg("text", { class: "others", x: 10, y: top + 31 }, fitted(others.join(" · "), "normal")),
  );
}

function loopAt({ x, y }) {
  const [right, top] = [x + BOX.width / 2, y - BOX.height / 2];
  return { d: `M${right - 14} ${top}c0 -20 40 6 14 16`, x: right, y: top - 10 };
}

function curveThrough(route) {
  const half = (Math.sign(route[1].y - route[0].y) * BOX.height) / 2;
  // An arrow meets a box on the side that it comes from, and one that points up keeps clear of one that points down.
  const port = (spot, toward) =>
    spot.x + (spot.width === BOX.width ? clamp((toward.x - spot.x) / 4, -44, 44) + (half < 0 ? 26 : 0) : 0);
  const hops = route.slice(1).map((to, n) => [port(route[n], to), route[n].y + half, port(to, route[n]), to.y - half]);
  const d = hops.map(
    ([x1, y1, x2, y2], n) => `${n ? "L" : "M"}${x1} ${y1}C${x1} ${(y1 + y2) / 2} ${x2} ${(y1 + y2) / 2} ${x2} ${y2}`,
  );
  const [x1, y1, x2, y2] = hops[0];
  return { d: d.join(""), x: (x1 + x2) / 2, y: (y1 + y2) / 2 + (half < 0 ? 11 : 1) };
}

function arrowOf(link, plan) {
  const kinds = link.members
    .filter((edge) => holdsAt(edge, state.seq))
    .map(({ kind }) => kind)
    .join(", ");
  const { d, x, y } = link.src === link.dst ? loopAt(plan.spots.get(link.src)) : curveThrough(plan.routes.get(link));
  const look = classes("edge", [link.src, link.dst].includes(state.object) && "related");
  return svg("g", { class: look }, svg("path", { d }), svg("text", { x, y }, shorten(kinds, 24)));
}

function graphPane() {
  const search = html("input", {
    type: "search",
    placeholder: "Find objects",
    "aria-label": "Find objects",
    oninput: draw,
  });
  const head = {
    id: "arrow",
    viewBox: "0 0 8 8",
    refX: 7,
    refY: 4,
    markerWidth: 8,
    markerHeight: 8,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  };
  const scene = svg("g");
  const frame = svg(
    "svg",
    { id: "graph", role: "group", "aria-label": "Graph" },
    svg("marker", head, svg("path", { d: "M0 0L8 4L0 8z" })),
    scene,
  );
  const status = html("p", { id: "graph-status", class: "status one-line" });
  const view = viewport(frame, scene);
  let plan = { items: null };
  let boxes = new Map();

  function replan(items, isSteady) {
    const links = linksAmong(items, (edge) => isSteady || holdsAt(edge, state.seq));
    const same = (old, now) => old.length === now.length && old.every((item, n) => item === now[n]);
    const members = links.flatMap((link) => link.members);
    if (plan.items && same(plan.items, items) && same(plan.members, members)) return;
    const aspect = frame.clientWidth / frame.clientHeight || 1;
    plan = { items, links, members, ...layOut(items, links.slice(0, MAX_LINKS), aspect) };
    const latest = [state.object, ...lastChanged(new Set(items))].find((object) => plan.spots.has(object));
    view.open(plan, plan.spots.get(latest));
  }

  function draw() {
    const alive = [...objects.values()].filter((object) => existsAt(object, state.seq));
    const holding = edges.filter((edge) => holdsAt(edge, state.seq));
    const present = new Set([...alive, ...holding.flatMap(({ src, dst }) => [src, dst])]);
    const [items, rule] = choose(present, search.value.trim());
    replan(items, !rule);
    const holds = (link) => link.members.some((edge) => holdsAt(edge, state.seq));
    const undrawn = plan.links.slice(MAX_LINKS).filter(holds).length;
    const focused = [...boxes].find(([, box]) => box === document.activeElement)?.[0];
    boxes = new Map(
      items.filter((object) => present.has(object)).map((object) => [object, boxOf(object, plan.spots.get(object))]),
    );
    fill(
      scene,
      plan.links
        .slice(0, MAX_LINKS)
        .filter(holds)
        .map((link) => arrowOf(link, plan)),
      [...boxes.values()],
    );
    boxes.get(focused)?.focus();
    fill(
      status,
      `${counted(alive.length, "object")}, ${counted(holding.length, "edge")}`,
      rule && ` · showing ${boxes.size} ${rule}`,
      undrawn > 0 && ` · ${counted(undrawn, "arrow")} not drawn`,
    );
  }

  const onFocus = ({ target }) => {
    for (const [object, box] of boxes) if (box === target) view.reveal(plan.spots.get(object));
  };
  const buttons = [
    iconButton("−", "Zoom out", () => view.zoom(1 / 1.4)),
    iconButton("+", "Zoom in", () => view.zoom(1.4)),
    iconButton("Fit", "Fit the graph", () => view.fit()),
  ];
  watch(draw);
  return html(
    "div",
    { class: "card pane", onfocusin: onFocus },
    html("div", { class: "toolbar" }, search, buttons),
    frame,
    status,
  );
}
