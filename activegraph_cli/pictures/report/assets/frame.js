// The header and the tabs. A panel calls addPanel, and is built when it is first shown.

const STATUS_TONES = { live: "blue", done: "green", failed: "red", forked: "amber" };
const TOTALS = [
  ["Events", "events", count],
  ["Cost", "cost_usd", dollars],
  ["Tokens", "tokens", count],
  ["Time in calls", "dur_ms", duration],
];
const panels = [];

function addPanel(id, title, build) {
  const body = html("section", { id: `${id}-panel`, role: "tabpanel", "aria-labelledby": `${id}-tab` });
  const place = panels.length;
  const step = (by) => () => showPanel(panels.at((place + by) % panels.length).id).focus();
  const attributes = { id: `${id}-tab`, type: "button", role: "tab", "aria-controls": body.id };
  const handlers = { onclick: () => showPanel(id), onkeydown: onKeys({ ArrowLeft: step(-1), ArrowRight: step(1) }) };
  const tab = html("button", { ...attributes, ...handlers }, title);
  panels.push({ id, tab, body, build });
  byId("tabs").append(tab);
  byId("panels").append(body);
}

// Returns its tab.
function showPanel(id) {
  for (const panel of panels) {
    const shown = panel.id === id;
    panel.body.hidden = !shown;
    panel.tab.tabIndex = shown ? 0 : -1;
    panel.tab.setAttribute("aria-selected", shown);
    if (shown && !panel.body.firstChild) fill(panel.body, panel.build());
  }
  return byId(`${id}-tab`);
}

function drawSummary() {
  const { run, totals, gaps } = report;
  const goal = visible(run.goal) || "A run without a goal";
  const facts = [
    tag(run.status, STATUS_TONES[run.status] ?? "grey"),
    html("code", {}, run.run),
    soft(moment(run.started_ms)),
    run.parent && soft(`fork of ${run.parent} at seq ${run.fork_seq}`),
    run.tags.map((text) => tag(shorten(visible(text), 40), "grey")),
  ];
  const figures = TOTALS.map(([label, key, shown]) =>
    html("div", {}, html("dt", {}, label), html("dd", {}, shown(totals[key]))),
  );
  const withCode = (gap) => gap.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));
  const gapList = html(
    "ul",
    {},
    gaps.map((gap) => html("li", {}, withCode(gap))),
  );
  fill(
    byId("summary"),
    html("div", { class: "title" }, html("h1", { class: "one-line", title: goal }, goal), html("p", {}, facts)),
    html("dl", { id: "totals" }, figures),
    gaps.length > 0 && html("details", { id: "gaps", open: "" }, html("summary", {}, "Left out of this page"), gapList),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}
