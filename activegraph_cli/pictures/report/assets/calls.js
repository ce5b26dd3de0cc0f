// The calls as a conversation. Only some are built at a time, so that a long run opens at once.

const CALLS_AT_ONCE = 100;
const OUTCOME_TONES = { failed: "red", unanswered: "red", running: "blue" };
const SPEAKER_TONES = { user: "blue", assistant: "violet", tool: "amber", input: "amber", stderr: "red", files: "teal" };
const DIFF_TONES = { "+": "green", "-": "red", "@": "blue" };
const CALL_FILTERS = {
  "All calls": () => true,
  "Failed and unanswered": lacksAnswer,
  Failed: ({ outcome }) => outcome === "failed",
  Unanswered: ({ outcome }) => outcome === "unanswered",
  Models: ({ kind }) => kind === "llm",
  Tools: ({ kind }) => kind === "tool",
};

const diffLine = (line) => (DIFF_TONES[line[0]] ? html("span", { class: `toned ${DIFF_TONES[line[0]]}` }, line) : line);

function passage([heading, number]) {
  const cut = charsCutFrom(number);
  const isCode = ["input", "output", "stderr", "files"].includes(heading);
  const text = lines(textOf(number));
  return html(
    "div",
    { class: classes("passage", SPEAKER_TONES[heading] ?? "grey", isCode && "code") },
    html("span", { class: "toned speaker" }, visible(heading)),
    html(
      "pre",
      { tabindex: 0 },
      heading === "files" ? text.split(/(?<=\n)/).map(diffLine) : text,
      cut > 0 && soft(`… ${counted(cut, "more character")} left out`),
    ),
  );
}

function callCard(call) {
  const [ms, tokens, cost] = call.figures;
  const facts = [ms && duration(ms), tokens && `${count(tokens)} tokens`, cost && dollars(cost)];
  const heading = html(
    "header",
    {},
    html("h2", { class: `toned ${call.kind === "llm" ? "violet" : "amber"}` }, visible(call.name) || call.kind),
    call.outcome !== "ok" && tag(call.outcome, OUTCOME_TONES[call.outcome]),
    call.settled && tag("answered by a person", "teal"),
    soft(facts.filter(Boolean).join(" · ")),
    link(`seq ${call.seq}`, () => showCall(call)),
    eventsBySeq.has(call.seq) && link("event", () => visit({ tab: "explore", seq: call.seq, object: null })),
  );
  return html(
    "article",
    { id: `call-${call.seq}`, class: classes("card call", lacksAnswer(call) && "lacking") },
    heading,
    call.earlier > 0 && html("p", { class: "soft" }, `After ${counted(call.earlier, "earlier message")}`),
    [...call.asked, ...call.came].map(passage),
    call.reason && html("p", { class: "reason toned red" }, lines(call.reason)),
  );
}

function callsPanel() {
  const search = html("input", { id: "call-search", type: "search", placeholder: "Search the calls", oninput: filter });
  search.setAttribute("aria-label", search.placeholder);
  const choice = html(
    "select",
    { id: "call-filter", "aria-label": "Filter the calls", oninput: () => visit({ only: choice.value }) },
    Object.keys(CALL_FILTERS).map((name) => html("option", {}, name)),
  );
  const list = html("div", { id: "calls" });
  const status = html("span", { id: "calls-status", class: "soft", role: "status" });
  let [shown, start, end] = [calls, 0, 0];
  let [drawnFor, place] = [{}, null];

  function filter() {
    const hasWords = matcher(search.value);
    const textIn = (call) =>
      [call.seq, call.name, call.outcome, call.reason, ...[...call.asked, ...call.came].map(([, n]) => lines(textOf(n)))];
    shown = calls.filter(
      (call) => CALL_FILTERS[choice.value](call) && hasWords(() => (call.searchable ??= folded(textIn(call).join("\n")))),
    );
    fill(status, shown.length < calls.length && `${count(shown.length)} of `, counted(calls.length, "call"));
    // Once the search is cleared, the call that was at the top is there again.
    bringIntoView(search.value ? null : (place ?? state.call));
  }

  function bringIntoView(call) {
    start = Math.max(0, shown.indexOf(call) - CALLS_AT_ONCE / 2);
    end = start + CALLS_AT_ONCE;
    draw();
    list.scrollTop = 0;
    if (shown.indexOf(call) > 0) requestAnimationFrame(() => byId(`call-${call.seq}`)?.scrollIntoView());
  }

  function draw() {
    const more = (text, widen) => html("button", { type: "button", onclick: () => (widen(), draw()) }, text);
    fill(
      list,
      start > 0 && more(`Earlier calls (${count(start)})`, () => (start = Math.max(0, start - CALLS_AT_ONCE))),
      shown.slice(start, end).map(callCard),
      end < shown.length && more(`Later calls (${count(shown.length - end)})`, () => (end += CALLS_AT_ONCE)),
      !shown.length && soft("No call matches."),
    );
    byId(`call-${state.call?.seq}`)?.setAttribute("aria-current", true);
  }

  search.addEventListener("beforeinput", () => {
    const top = Math.max(0, list.getBoundingClientRect().top);
    const isInView = ({ seq }) => byId(`call-${seq}`).getBoundingClientRect().bottom > top + 1;
    if (!search.value) place = shown.slice(start, end).find(isInView);
  });
  watch(() => {
    if (drawnFor.call === state.call && drawnFor.only === state.only) return;
    const isNewCall = drawnFor.call !== state.call;
    [drawnFor, place] = [{ ...state }, null];
    choice.value = Object.hasOwn(CALL_FILTERS, state.only) ? state.only : "All calls";
    const isInView = isNewCall && list.querySelector(`#call-${state.call?.seq}`)?.contains(document.activeElement);
    if (isInView && search.value) place = state.call;
    else if (isNewCall) search.value = "";
    if (isInView) draw();
    else filter();
  });
  return html("div", { class: "conversation" }, html("div", { class: "toolbar" }, search, choice, status), list);
}

if (calls.length) addPanel("calls", "Calls", callsPanel, objects.size ? null : "first");
