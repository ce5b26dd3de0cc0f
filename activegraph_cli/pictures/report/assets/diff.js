// How this run differs from the one given with --against.

const CHANGE_TONES = { added: "green", removed: "red", changed: "amber" };

function valueCell(number, tone) {
  if (number == null) return soft("–");
  return html("pre", { class: tone }, visible(textOf(number)), charsCutFrom(number) > 0 && soft("…"));
}

function changeRows({ change, key, paths, more }) {
  const end = (id) => (objects.has(id) ? objectLink(objects.get(id)) : visible(id));
  const subject = key.length === 1 ? end(key[0]) : [end(key[0]), soft(` ${visible(key[1])} → `), end(key[2])];
  const rows = paths.map(([path, old, now], n) => [
    n === 0 && tag(change, CHANGE_TONES[change]),
    n === 0 && subject,
    html("code", {}, visible(path.replace(/^\$\.?/, ""))),
    valueCell(old, "red"),
    valueCell(now, "green"),
  ]);
  return more ? [...rows, [null, null, soft("and more fields"), null, null]] : rows;
}

function changesCard(title, heading, { counts, rows }) {
  if (!rows.length) return card(title, "No differences.");
  const note = Object.entries(counts)
    .map(([change, n]) => `${count(n)} ${change}`)
    .join(" · ");
  return card(
    title,
    note,
    table("changes", ["Change", heading, "Field", report.diff.against, "This run"], rows.flatMap(changeRows)),
  );
}

// The words come marked as `git diff --word-diff` marks them.
function markedWords(words) {
  const marked = visible(words)
    .split(/(\[-.*?-\]|\{\+.*?\+\})/)
    .map((piece, n) => {
      const [tag, tone] = piece[0] === "[" ? ["del", "red"] : ["ins", "green"];
      return n % 2 ? html(tag, { class: tone }, piece.slice(2, -2)) : piece;
    });
  return html("span", { class: "words" }, marked);
}

function callsCard({ calls: rows, same, unlisted, reordered }) {
  const order = reordered ? " They came in another order." : "";
  if (!rows.length) return same > 0 && card("Calls", `No differences.${order}`);
  const cells = rows.map(({ change, name, a, b, glimpse, request, answer }) => {
    const [label, call] = [`${b ?? a} ${visible(name)}`, callsBySeq.get(b)];
    return [
      tag(change, CHANGE_TONES[change]),
      call ? link(label, () => showCall(call)) : label,
      request ? markedWords(request) : soft(visible(glimpse)),
      answer && markedWords(answer),
    ];
  });
  const more = unlisted > 0 ? ` ${count(unlisted)} more differ.` : "";
  const note = `The same: ${counted(same, "call")}. The runs part at ${visible(rows[0].name)}.${order}${more}`;
  return card("Calls", note, table("changes of-calls", ["Change", "Call", "Request", "Answer"], cells));
}

function diffPanel() {
  const { diff, totals } = report;
  const figures = [
    [diff.against, diff.totals],
    ["This run", totals],
  ].map(([name, row]) => [name, ...TOTALS.map(([, key, shown]) => shown(row[key]))]);
  const note = diff.shared ? `They are the same up to seq ${count(diff.shared)}.` : "They share no events.";
  return html(
    "div",
    { class: "sheet" },
    card(
      `From ${diff.against} to this run`,
      note,
      table("figures", ["Run", ...TOTALS.map(([label]) => label)], figures),
    ),
    callsCard(diff.calls),
    changesCard("Objects", "Object", diff.objects),
    changesCard("Edges", "Edge", diff.edges),
  );
}

if (report.diff) addPanel("diff", "Diff", diffPanel);
