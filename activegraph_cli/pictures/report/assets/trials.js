// The run's trials: each one's verdict, and its two means on each set of cases.

const VERDICT_TONES = { promoted: "green", rejected: "red", held: "amber", error: "red" };
const TRIAL_ARMS = ["baseline", "candidate"];
const TRIAL_SETS = ["in_sample", "held_out"];
const MEANS = { width: 200, row: 11, margin: 5 };

const verdictOf = (trial) => trial.verdict || "unfinished";
const trialFigure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const isShare = (figures) => Boolean(figures.baseline_interval);

// Shares are drawn from 0 to 1. Other scores have one scale for all trials, so that rows can be compared.
function scoreRange() {
  const sets = report.trials.flatMap((trial) => TRIAL_SETS.map((name) => trial[name]));
  const means = sets.filter((set) => set && !isShare(set)).flatMap((set) => TRIAL_ARMS.map((arm) => set[arm]));
  return means.length ? [Math.min(...means), Math.max(...means)] : null;
}

function meansCell(figures, range) {
  if (!figures) return soft("–");
  const [low, high] = isShare(figures) ? [0, 1] : range;
  const x = (value) => MEANS.margin + ((value - low) / (high - low || 1)) * (MEANS.width - 2 * MEANS.margin);
  const marks = TRIAL_ARMS.map((arm, n) => {
    const [y, ends] = [(n + 0.5) * MEANS.row, figures[`${arm}_interval`]];
    return svg(
      "g",
      { class: n ? "blue" : "grey" },
      svg("line", { class: "track", x1: x(low), x2: x(high), y1: y, y2: y }),
      ends && svg("line", { class: "interval", x1: x(ends[0]), x2: x(ends[1]), y1: y, y2: y }),
      svg("circle", { cx: x(figures[arm]), cy: y, r: 3.5 }),
    );
  });
  const said = TRIAL_ARMS.map((arm) => {
    const ends = figures[`${arm}_interval`];
    return html("div", {}, `${arm} ${trialFigure(figures[arm])}`, ends && soft(` (${ends.map(trialFigure).join("–")})`));
  });
  const p = figures.p < 0.0001 ? "p < 0.0001" : `p = ${trialFigure(figures.p)}`;
  return [
    svg("svg", { class: "means", viewBox: `0 0 ${MEANS.width} ${2 * MEANS.row}`, "aria-hidden": "true" }, marks),
    said,
    soft(`${counted(figures.n, "case")} · ${p}`),
  ];
}

function trialRow(trial, range) {
  const [name, verdict] = [visible(trial.trial), verdictOf(trial)];
  return [
    eventsBySeq.has(trial.seq) ? link(name, () => showEvent(trial.seq)) : name,
    [
      tag(visible(verdict), Object.hasOwn(VERDICT_TONES, verdict) ? VERDICT_TONES[verdict] : "grey"),
      trial.patch_status && html("div", { class: "soft" }, `${visible(trial.patch)} ${trial.patch_status}`),
    ],
    visible(trial.gate),
    [html("div", {}, visible(trial.label)), soft(visible(trial.reason))],
    ...TRIAL_SETS.map((set) => meansCell(trial[set], range)),
  ];
}

function trialsPanel() {
  const range = scoreRange();
  const tally = [...Map.groupBy(report.trials, verdictOf)].map(([name, all]) => `${count(all.length)} ${visible(name)}`);
  const scales = [
    "A dot is a mean. Pass/fail scores are drawn from 0 to 1, with a bar for the 95% Wilson interval.",
    range && `Other scores are drawn from ${range.map(trialFigure).join(" to ")}.`,
  ];
  const rows = report.trials.map((trial) => trialRow(trial, range));
  return html(
    "div",
    { class: "sheet" },
    card(
      tally.join(" · "),
      scales.filter(Boolean).join(" "),
      table("trials", ["Trial", "Verdict", "Gate", "Label and reason", "In-sample", "Held-out"], rows),
    ),
  );
}

if (report.trials) addPanel("trials", "Trials", trialsPanel);
