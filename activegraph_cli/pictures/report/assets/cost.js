// Cost and latency. The tables and the rankings cover the whole run; the charts cover the events in this page.

const CHART = { width: 480, height: 170, left: 76, right: 8, top: 8, bottom: 20 };
const CHART_COLUMNS = 100;

const chartX = (seq) =>
  CHART.left + ((seq - spanAfter) / (spanEnd - spanAfter || 1)) * (CHART.width - CHART.left - CHART.right);
const chartY = (share) => CHART.top + (1 - share) * (CHART.height - CHART.top - CHART.bottom);
const having = (field) => events.filter((event) => event[field] > 0 && Number.isFinite(event[field]));
const largestFirst = (field) => having(field).sort((one, other) => other[field] - one[field]);

function chart(label, highest, shown, marks) {
  const levels = [0, 0.5, 1].map((share) => [
    svg("line", { class: "grid", x1: CHART.left, x2: CHART.width - CHART.right, y1: chartY(share), y2: chartY(share) }),
    svg("text", { x: CHART.left - 6, y: chartY(share) + 4, "text-anchor": "end" }, shown(highest * share)),
  ]);
  const ends = [
    [spanAfter, "start"],
    [spanEnd, "end"],
  ].map(([seq, anchor]) =>
    svg("text", { x: chartX(seq), y: CHART.height - 4, "text-anchor": anchor }, `seq ${count(seq)}`),
  );
  const viewBox = `0 0 ${CHART.width} ${CHART.height}`;
  return svg("svg", { class: "chart", viewBox, role: "img", "aria-label": label }, levels, ends, marks);
}

function leftOutOfCost() {
  const models = report.usage.model.filter(({ unpriced }) => unpriced > 0).map(({ name }) => visible(name));
  const unpriced = `${counted(Number(report.totals.unpriced), "call")} with no price`;
  return [
    report.totals.unpriced > 0 && `It leaves out ${unpriced}${models.length ? `, to ${models.join(", ")}` : ""}.`,
    spanAfter > 0 && `The chart leaves out events 1 to ${count(spanAfter)}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function spendingCard() {
  const paid = having("cost");
  if (!paid.length) return card("Cost so far", `No event here has a cost. ${leftOutOfCost()}`, null, "half");
  const total = paid.reduce((sum, { cost }) => sum + cost, 0);
  let spent = 0;
  const steps = paid.map(({ seq, cost }) => `H${chartX(seq).toFixed(1)}V${chartY((spent += cost) / total).toFixed(1)}`);
  const d = `M${chartX(spanAfter)} ${chartY(0)}${steps.join("")}H${chartX(spanEnd)}`;
  const marks = [svg("path", { class: "area", d: `${d}V${chartY(0)}z` }), svg("path", { class: "curve", d })];
  const note = `${dollars(total)} over ${counted(paid.length, "event")}. ${leftOutOfCost()}`;
  return card("Cost so far", note, chart("Cost by seq", total, dollars, marks), "half violet");
}

function latencyCard() {
  const timed = largestFirst("ms");
  if (!timed.length) return card("Latency", "No event here has ctx.dur_ms.", null, "half");
  const slowest = timed[0].ms;
  const columns = Map.groupBy(timed, ({ seq }) =>
    Math.floor(((seq - spanAfter) / (spanEnd - spanAfter)) * CHART_COLUMNS),
  );
  const width = clamp(chartX(spanAfter + 1) - chartX(spanAfter) - 2, 3, 12);
  const bars = [...columns.values()].map(([event]) => {
    const y = Math.min(chartY(event.ms / slowest), chartY(0) - 1);
    const shape = { x: chartX(event.seq) - width / 2, y, width, height: chartY(0) - y, rx: 1 };
    const title = svg("title", {}, `${event.seq} ${event.type}: ${duration(event.ms)}`);
    return svg("rect", { class: toneOf(event), ...shape, onclick: () => showEvent(event.seq) }, title);
  });
  const percentile = (share) => duration(timed[timed.length - Math.ceil(timed.length * share)].ms);
  const note = `median ${percentile(0.5)} · 95th percentile ${percentile(0.95)} · slowest ${duration(slowest)}`;
  return card("Latency", note, chart("Latency by seq", slowest, duration, bars), "half");
}

function usageCard(title, heading, rows) {
  const cells = rows.map((row) => [
    visible(row.name),
    ...(heading === "Type" ? [row.events] : [row.calls, row.failed]).map(count),
    dollars(row.cost_usd),
    count(row.tokens),
    ...[row.dur_ms, row.dur_ms_min, row.dur_ms_avg, row.dur_ms_max].map(duration),
  ]);
  const counts = heading === "Type" ? ["Events"] : ["Calls", "Failed"];
  const headings = [heading, ...counts, "Cost", "Tokens", "Time", "Fastest", "Mean", "Slowest"];
  return rows.length > 0 && card(title, null, table("figures", headings, cells));
}

function rankingCard(title, field, heading, shown) {
  const rows = report.rankings[field].map(({ seq, name, asked, figure }) => {
    const [label, call] = [`${seq} ${visible(name)}`, callsBySeq.get(seq)];
    const open = call ? () => showCall(call) : eventsBySeq.has(seq) && (() => showEvent(seq));
    return [[open ? link(label, open) : label, " ", soft(visible(asked))], shown(figure)];
  });
  return rows.length > 0 && card(title, null, table("ranking", ["What was asked", heading], rows), "half");
}

addPanel("cost", "Cost and latency", () =>
  html(
    "div",
    { class: "sheet" },
    spendingCard(),
    latencyCard(),
    usageCard("Models", "Model", report.usage.model),
    usageCard("Tools", "Tool", report.usage.tool),
    rankingCard("Most costly", "cost", "Cost", dollars),
    rankingCard("Slowest", "ms", "Time", duration),
    usageCard("Event types", "Type", report.usage.type),
  ),
);
