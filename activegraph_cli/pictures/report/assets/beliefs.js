// The objects of the `beliefs` pack: each one's life along the run, and its links to the others.

const BELIEF_TONES = { active: "green", disputed: "amber", decaying: "teal", mutated: "violet", deprecated: "red" };
const LIFE = { width: 200, height: 28, margin: 4 };
const MAX_BELIEFS = 500;
const MAX_LIFE_STEPS = 8;

// Another pack may have a kind of this name, and a long text may have been cut.
function beliefIn({ seq, kind, data }) {
  try {
    const { text, status, confidence, tension, user, reason } = kind === "belief" && JSON.parse(textOf(data));
    const state = status === "active" && tension > 0 ? "disputed" : status;
    const isBelief = [text, status, user].every((value) => typeof value === "string") && Number.isFinite(confidence);
    return isBelief ? { seq, text, state, confidence: clamp(confidence, 0, 1), user, reason } : null;
  } catch {
    return null;
  }
}

const beliefTone = ({ state }) => (Object.hasOwn(BELIEF_TONES, state) ? BELIEF_TONES[state] : "grey");
const lives = [...objects.values()]
  .map((object) => ({ object, life: object.versions.map(beliefIn).filter(Boolean) }))
  .filter(({ life }) => life.length);

function lifeLine(life) {
  const along = (seq) => clamp((seq - spanAfter) / (spanEnd - spanAfter), 0, 1);
  const x = (seq) => LIFE.margin + along(seq) * (LIFE.width - 2 * LIFE.margin);
  const marks = life.map((step, n) => {
    const y = LIFE.height - LIFE.margin - step.confidence * (LIFE.height - 2 * LIFE.margin);
    const isOver = step.state === "deprecated" || step.state === "mutated";
    const end = x(isOver ? step.seq : (life[n + 1]?.seq ?? spanEnd));
    return svg(
      "g",
      { class: beliefTone(step) },
      svg("line", { class: "interval", x1: x(step.seq), x2: end, y1: y, y2: y }),
      svg("circle", { cx: x(step.seq), cy: y, r: 3 }),
    );
  });
  return svg("svg", { class: "means", viewBox: `0 0 ${LIFE.width} ${LIFE.height}`, "aria-hidden": "true" }, marks);
}

function beliefRow({ object, life }) {
  const now = life.at(-1);
  const steps = life.filter((step, n) => step.state !== life[n - 1]?.state).slice(-MAX_LIFE_STEPS);
  const stepLink = ({ seq, state }) => (eventsBySeq.has(seq) ? link(visible(state), () => showEvent(seq)) : visible(state));
  const links = object.edges
    .filter((edge) => holdsAt(edge, spanEnd))
    .slice(-MAX_LIFE_STEPS)
    .map(({ src, kind, dst }) =>
      html("div", {}, src === object ? [`${kind} `, objectLink(dst)] : [objectLink(src), ` ${kind} it`]),
    );
  return [
    objectLink(object),
    [html("div", {}, visible(now.text)), soft([now.user, now.reason].filter(Boolean).map(String).map(visible).join(" · "))],
    [tag(visible(now.state), beliefTone(now)), soft(` ${now.confidence.toFixed(2)}`)],
    [lifeLine(life), steps.map((step, n) => [n > 0 && " → ", stepLink(step)])],
    links,
  ];
}

function beliefsPanel() {
  const tally = [...Map.groupBy(lives, ({ life }) => life.at(-1).state)].map(
    ([state, all]) => `${count(all.length)} ${visible(state)}`,
  );
  const notes = [
    "A line runs along the run's events, at the height of the belief's confidence as it was last stored.",
    lives.length > MAX_BELIEFS && `These are the last ${MAX_BELIEFS}. \`active-graph beliefs list\` has them all.`,
  ];
  const rows = lives.slice(-MAX_BELIEFS).map(beliefRow);
  return html(
    "div",
    { class: "sheet" },
    card(
      tally.join(" · "),
      notes.filter(Boolean).join(" "),
      table("beliefs", ["Belief", "Text", "State", "Life", "Links"], rows),
    ),
  );
}

if (lives.length) addPanel("beliefs", "Beliefs", beliefsPanel);
