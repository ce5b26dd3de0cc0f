// The side panel: an event, or an object with its history and causes.

const MAX_LISTED = 100;

const objectLink = (object) => link(object.name, () => showObject(object));
const eventLink = (event) => link(`${event.seq} ${event.type}`, () => showEvent(event.seq));
const section = (title, id, ...children) => html("section", { id }, html("h3", {}, title), children);
const notListed = (n, what) => n > 0 && html("li", { class: "soft" }, `${count(n)} ${what}`);

function jsonBlock(number) {
  const cut = charsCutFrom(number);
  return html(
    "pre",
    { tabindex: 0 },
    pretty(textOf(number)),
    cut > 0 && soft(`… ${counted(cut, "more character")} left out`),
  );
}

function step(seq, ...more) {
  const event = eventsBySeq.get(seq);
  if (!event) return html("li", { class: "grey" }, soft(`${seq}, before this page's first event`));
  const look = classes(toneOf(event), seq > state.seq && "later");
  const text = html("code", { class: "one-line" }, gistOf(event));
  return html("li", { class: look }, eventLink(event), soft(` by ${event.actor}`), more, text);
}

// An event and its nearest causes, oldest first.
function causes(seq) {
  const chain = [];
  let next = seq;
  for (; next && chain.length < MAX_LISTED; next = eventsBySeq.get(next)?.cause) chain.unshift(step(next));
  const further =
    next &&
    html(
      "li",
      { class: "grey" },
      link("Earlier causes", () => showEvent(next)),
    );
  return html("ol", { class: "steps" }, further, chain);
}

function eventDetails(event) {
  const effects = events.filter(({ cause }) => cause === event.seq);
  const call = callsBySeq.get(event.seq);
  const said = call && (event.type.endsWith("requested") ? call.asked : call.came);
  const facts = [
    `seq ${event.seq}`,
    event.actor,
    moment(event.time),
    event.cost && dollars(event.cost),
    event.ms && duration(event.ms),
  ];
  const effectSteps = effects.slice(0, MAX_LISTED).map(({ seq }) => step(seq));
  return [
    html("h2", { class: `toned ${toneOf(event)}` }, event.type),
    html("p", { class: "soft" }, facts.filter(Boolean).join(" · ")),
    event.objects.length > 0 &&
      section(
        "Objects",
        "named",
        event.objects.map((object) => html("p", {}, objectLink(object))),
      ),
    call && section("Call", "call", link("Read it in the conversation", () => showCall(call)), said.map(passage)),
    section("Payload", "payload", jsonBlock(event.payload)),
    event.ctx != null && section("Context", "context", jsonBlock(event.ctx)),
    event.cause && section("Caused by", "causes", causes(event.cause)),
    effects.length > 0 &&
      section(
        "Led to",
        "effects",
        html("ol", { class: "steps" }, effectSteps, notListed(effects.length - MAX_LISTED, "more")),
      ),
  ];
}

function standing(object, version) {
  if (!object.versions.length) return "Events name it, and there is no such object.";
  if (!version) return `Not yet created at seq ${state.seq}.`;
  return version.alive
    ? `${visible(version.kind)} · version ${version.number} at seq ${state.seq}`
    : `Removed at seq ${version.seq}.`;
}

function objectHistory({ versions }) {
  const start = clamp(placeAt(versions, state.seq) - MAX_LISTED / 2, 0, Math.max(0, versions.length - MAX_LISTED));
  const steps = versions.slice(start, start + MAX_LISTED).map(({ seq }) => {
    const cause = eventsBySeq.get(eventsBySeq.get(seq)?.cause);
    return step(seq, cause && [soft(", after "), link(String(cause.seq), () => showEvent(cause.seq))]);
  });
  const later = versions.length - start - steps.length;
  return html(
    "ol",
    { class: "steps" },
    notListed(start, "earlier: move the slider"),
    steps,
    notListed(later, "later: move the slider"),
  );
}

function objectEdges(object) {
  const holding = object.edges.filter((edge) => holdsAt(edge, state.seq));
  const items = holding
    .slice(0, MAX_LISTED)
    .map(({ src, kind, dst }) =>
      html(
        "li",
        {},
        src === object ? [soft(`${kind} → `), objectLink(dst)] : [objectLink(src), soft(` ${kind} → this`)],
      ),
    );
  return (
    items.length > 0 && section("Edges", "edges", html("ul", {}, items, notListed(holding.length - MAX_LISTED, "more")))
  );
}

function objectDetails(object) {
  const version = lastAt(object.versions, state.seq);
  const [first] = object.versions;
  const tooLarge = () => soft(`Too large for this page. \`active-graph graph --id … --at ${state.seq}\` prints it.`);
  return [
    html("h2", { class: `toned ${kindTones.get((version ?? first)?.kind) ?? "grey"}` }, object.name),
    html("p", { class: "soft" }, standing(object, version)),
    version?.alive && section("Data", "object-data", version.data == null ? tooLarge() : jsonBlock(version.data)),
    objectEdges(object),
    first && [
      section("History", "history", objectHistory(object)),
      section("Why it exists", "causes", causes(first.seq)),
    ],
  ];
}

// On a narrow screen the details lie below the fold, so what was chosen slides in over the page.
function revealDetails() {
  byId("details").classList.add("revealed");
  byId("details").scrollTop = 0;
}

function drawDetails() {
  const panel = byId("details");
  const hadFocus = panel.contains(document.activeElement);
  const event = eventsBySeq.get(state.seq);
  fill(
    panel,
    html("button", { id: "close", type: "button", onclick: () => panel.classList.remove("revealed") }, "Close"),
    state.object ? objectDetails(state.object) : event ? eventDetails(event) : soft("Choose an event or an object."),
  );
  if (hadFocus) {
    // The link that was followed has gone, and the keyboard would start again from the top of the page.
    panel.focus();
    panel.scrollTop = 0;
  }
}
