// The header and the tabs. A panel calls addPanel, and is built when it is first shown.

const STATUS_TONES = { running: "blue", done: "green", failed: "red", stopped: "red", forked: "amber", held: "amber" };
const TOTALS = [
  ["Events", "events", count],
  ["Calls", "calls", count],
  ["Cost", "cost_usd", dollars],
  ["Tokens", "tokens", count],
  ["Time in calls", "dur_ms", duration],
];
const panels = [];

// The page opens on the panel that is marked "first", or else on the first one.
function addPanel(id, title, build, mark = null) {
  const body = html("section", { id: `${id}-panel`, role: "tabpanel", "aria-labelledby": `${id}-tab` });
  const place = panels.length;
  const step = (by) => () => {
    const next = panels.at((place + by) % panels.length);
    visit({ tab: next.id });
    next.tab.focus();
  };
  const attributes = { id: `${id}-tab`, type: "button", role: "tab", "aria-controls": body.id };
  const onkeydown = onKeys({ ArrowLeft: step(-1), ArrowRight: step(1) });
  const tab = html("button", { ...attributes, onclick: () => visit({ tab: id }), onkeydown }, title);
  panels.push({ id, tab, body, build, mark });
  byId("tabs").append(tab);
  byId("panels").append(body);
}

const firstPanel = () => (panels.find(({ mark }) => mark) ?? panels[0]).id;

function showPanel() {
  document.body.dataset.tab = state.tab;
  for (const panel of panels) {
    const shown = panel.id === state.tab;
    panel.body.hidden = !shown;
    panel.tab.tabIndex = shown ? 0 : -1;
    panel.tab.setAttribute("aria-selected", shown);
    if (shown && !panel.body.firstChild) fill(panel.body, panel.build());
  }
}

function drawSummary() {
  const { run, totals, outcomes, gaps } = report;
  const goal = visible(run.goal.replace(/\s+/g, " ")) || "A run without a goal";
  const facts = [
    tag(run.state, STATUS_TONES[run.state] ?? "grey"),
    html("code", {}, run.run),
    soft(moment(run.started_ms)),
    run.parent && soft(`fork of ${run.parent} at seq ${run.fork_seq}`),
    run.tags.map((text) => tag(shorten(visible(text), 40), "grey")),
  ];
  const figure = (label, ...value) => html("div", {}, html("dt", {}, label), html("dd", {}, value));
  const lacking = ["Failed", "Unanswered"].map((only) => {
    const n = outcomes[only.toLowerCase()];
    return n > 0 && figure(only, html("span", { class: "red" }, link(count(n), () => visit({ tab: "calls", only }))));
  });
  const leftOut = totals.unpriced > 0 && html("small", {}, ` + ${counted(Number(totals.unpriced), "call")} with no price`);
  const figures = TOTALS.map(([label, key, shown]) => [
    figure(label, shown(totals[key]), key === "cost_usd" && leftOut),
    key === "calls" && lacking,
  ]);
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
