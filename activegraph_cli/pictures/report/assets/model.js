// The report's data, the graph at any seq, and the little state that the panels share.

const report = JSON.parse(byId("data").textContent);
const [spanAfter, spanEnd] = report.span;

const textOf = (number) => [report.texts[number]].flat()[0];
const charsCutFrom = (number) => [report.texts[number]].flat()[1] ?? 0;

const objects = new Map(
  report.objects.map(([id, rows]) => {
    const versions = rows.map(([seq, number, kind, alive, data]) => ({ seq, number, kind, alive, data }));
    return [id, { id, name: visible(id), versions, removals: versions.filter(({ alive }) => !alive), edges: [] }];
  }),
);

const edges = report.edges.map(([src, kind, dst, rows]) => {
  const changes = rows.map(([seq, alive]) => ({ seq, alive }));
  const edge = { src: objects.get(src), kind: visible(kind), dst: objects.get(dst), changes };
  for (const end of new Set([edge.src, edge.dst])) end.edges.push(edge);
  return edge;
});

const events = report.events.map(([seq, type, actor, cause, time, payload, ctx, named, cost, ms]) => ({
  seq,
  type,
  actor,
  cause,
  time,
  payload,
  ctx,
  objects: named.map((id) => objects.get(id)),
  cost: cost && Number(cost),
  ms: ms && Number(ms),
}));
const eventsBySeq = new Map(events.map((event) => [event.seq, event]));

const { calls } = report;
const callsBySeq = new Map(calls.flatMap((call) => [call.seq, call.response ?? call.seq].map((seq) => [seq, call])));
const lacksAnswer = ({ outcome }) => outcome === "failed" || outcome === "unanswered";

// Of a list in the order of seq, the place of the last item at or before a seq, or -1.
function placeAt(items, seq) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (items[middle].seq <= seq) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

const lastAt = (items, seq) => items[placeAt(items, seq)];
const existsAt = (object, seq) => Boolean(lastAt(object.versions, seq)?.alive);

// Removing an object removes its edges, and reviving it does not bring them back.
function holdsAt(edge, seq) {
  const change = lastAt(edge.changes, seq);
  return Boolean(change?.alive) && ![edge.src, edge.dst].some((end) => lastAt(end.removals, seq)?.seq > change.seq);
}

const TYPE_TONES = { object: "blue", relation: "teal", llm: "violet", tool: "amber", behavior: "green" };
const KIND_TONES = ["blue", "green", "amber", "violet", "teal", "red"];
const kindTones = new Map();
for (const { versions } of objects.values()) {
  for (const { kind } of versions) {
    if (!kindTones.has(kind)) kindTones.set(kind, KIND_TONES[kindTones.size % KIND_TONES.length]);
  }
}

function toneOf(event) {
  const failed = event.type === "behavior.completed" && textOf(event.payload).includes('"ok":false');
  const call = callsBySeq.get(event.seq);
  return failed || (call && lacksAnswer(call)) ? "red" : (TYPE_TONES[event.type.split(".")[0]] ?? "grey");
}

// From the call's texts, since its payload may hold only references to them.
function gistOfCall({ name, reason, asked, came }, isRequest) {
  const [, number] = (isRequest ? asked.at(-1) : came[0]) ?? [];
  const text = number == null ? "" : textOf(number).slice(0, GIST_SOURCE_CHARS).replace(/\s+/g, " ");
  return [name, !isRequest && reason, text].filter(Boolean).map(visible).join(" · ");
}

function gistOf(event) {
  const payload = textOf(event.payload);
  const call = callsBySeq.get(event.seq);
  if (call) return gistOfCall(call, event.type.endsWith("requested"));
  if (event.type.startsWith("behavior."))
    return gist(payload.replace(/,"(match|ok":true).*/, ""), ['"fire_key"', '"ok"', '"emitted"']);
  const [one, other] = event.objects.map(({ name }) => name);
  if (other) return [`${one} → ${other}`, ...firstValues(payload, ['"src"', '"dst"'])].join(" · ");
  return one ? [one, ...firstValues(payload, ['"id"', '"kind"'])].join(" · ") : gist(payload);
}

// `seq` is the moment shown. The details are of `object` if there is one, and otherwise of the event at `seq`.
// `call` is the one that was chosen among the calls, and `only` their filter.
const state = { tab: null, seq: spanEnd, object: null, call: null, only: null };
const watchers = [];

function watch(watcher) {
  watchers.push(watcher);
  watcher();
}

function update(changes) {
  Object.assign(state, changes);
  for (const watcher of watchers) watcher();
}

function moveTo(seq, changes = {}) {
  update({ seq: clamp(seq, spanAfter, spanEnd), ...changes });
  keepInAddress();
}

const showEvent = (seq) => visit({ seq, object: null });
const showObject = (object) => visit({ object });
const showCall = (call) => visit({ tab: "calls", call, only: state.tab === "calls" ? state.only : null });
