// The list of events. Only the rows in view exist, so its length costs nothing.

const ROW_PX = 26;
const SPARE_ROWS = 8;

function chooser(field, everything, oninput) {
  const options = [...new Set(events.map((event) => event[field]))].sort().map((value) => html("option", {}, value));
  return html(
    "select",
    { "aria-label": `Filter by ${field}`, oninput },
    html("option", { value: "" }, everything),
    options,
  );
}

function searchable(event) {
  const call = callsBySeq.get(event.seq);
  const said = call ? (event.type.endsWith("requested") ? call.asked : call.came).map(([, n]) => textOf(n)) : [];
  const json = [event.payload, event.ctx].filter((number) => number != null).map((n) => searchableJson(textOf(n)));
  return folded([event.seq, event.type, event.actor, gistOf(event), ...said, ...json].join(" "));
}

function eventRow(event, place, total) {
  const look = classes(
    "event",
    toneOf(event),
    event.seq > state.seq && "later",
    event.objects.includes(state.object) && "related",
  );
  const aria = {
    role: "option",
    "aria-selected": event.seq === state.seq,
    "aria-posinset": place + 1,
    "aria-setsize": total,
  };
  const row = html(
    "div",
    { id: `event-${event.seq}`, class: look, ...aria, onclick: () => showEvent(event.seq) },
    soft(event.seq),
    html("span", { class: "toned one-line" }, event.type),
    html("span", { class: "one-line" }, gistOf(event)),
  );
  Object.assign(row.style, { top: `${place * ROW_PX}px`, height: `${ROW_PX}px` });
  return row;
}

function timelinePane() {
  let shown = events;
  // Where the whole list stood when a filter began.
  let unfiltered = null;
  const search = html("input", {
    id: "filter",
    type: "search",
    placeholder: "Filter events",
    "aria-label": "Filter events",
    oninput: filter,
  });
  const [type, actor] = [chooser("type", "All types", filter), chooser("actor", "All actors", filter)];
  const status = html("p", { id: "timeline-status", class: "status", role: "status" });
  const rows = html("div");
  const onkeydown = onKeys({
    ArrowUp: () => go(-1),
    ArrowDown: () => go(1),
    PageUp: () => go(-rowsInView()),
    PageDown: () => go(rowsInView()),
    Home: () => go(-Infinity),
    End: () => go(Infinity),
  });
  const list = html(
    "div",
    { id: "timeline", role: "listbox", "aria-label": "Events", tabindex: 0, onscroll: draw, onkeydown },
    rows,
  );
  list.style.setProperty("--seq-width", `${String(spanEnd).length + 0.5}ch`);
  const rowsInView = () => Math.ceil(list.clientHeight / ROW_PX);

  function go(by) {
    const place = placeAt(shown, state.seq);
    const isBetween = shown[place]?.seq !== state.seq;
    const next = shown[clamp(place + by + (isBetween && by < 0), 0, shown.length - 1)];
    if (next) moveTo(next.seq, { object: null });
  }

  function filter() {
    const isMatch = matcher(search.value);
    const hasWords = (event) => isMatch(() => (event.searchable ??= searchable(event)));
    if (shown.length === events.length) unfiltered = { top: list.scrollTop, seq: state.seq };
    shown = events.filter(
      (event) => [event.type, ""].includes(type.value) && [event.actor, ""].includes(actor.value) && hasWords(event),
    );
    rows.style.height = `${shown.length * ROW_PX}px`;
    fill(status, shown.length < events.length && `${count(shown.length)} of `, counted(events.length, "event"));
    const isWhole = shown.length === events.length;
    list.scrollTop = isWhole ? unfiltered.top : 0;
    if (isWhole && unfiltered.seq !== state.seq) follow();
    else draw();
  }

  function draw() {
    const first = Math.max(0, Math.floor(list.scrollTop / ROW_PX) - SPARE_ROWS);
    const inView = shown.slice(first, first + rowsInView() + 2 * SPARE_ROWS);
    fill(
      rows,
      inView.map((event, n) => eventRow(event, first + n, shown.length)),
    );
    list.setAttribute("aria-activedescendant", byId(`event-${state.seq}`)?.id ?? "");
  }

  function follow() {
    const top = placeAt(shown, state.seq) * ROW_PX;
    list.scrollTop = clamp(list.scrollTop, top + ROW_PX - list.clientHeight, top);
    draw();
  }

  filter();
  watch(follow);
  new ResizeObserver(follow).observe(list);
  return html("div", { class: "card pane" }, html("div", { class: "toolbar" }, search, type, actor), list, status);
}
