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

// A payload is searched as stored and with its \u escapes read, since many programs write all but ASCII that way.
function searchable(event) {
  const payload = textOf(event.payload);
  const read = payload.replace(/\\u([\da-f]{4})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  return `${event.seq} ${event.type} ${event.actor} ${payload} ${read === payload ? "" : read}`.toLowerCase();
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
    if (shown.length) showEvent(shown[clamp(place + by + (isBetween && by < 0), 0, shown.length - 1)].seq);
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const hasWords = (event) => words.every((word) => (event.searchable ??= searchable(event)).includes(word));
    shown = events.filter(
      (event) => [event.type, ""].includes(type.value) && [event.actor, ""].includes(actor.value) && hasWords(event),
    );
    rows.style.height = `${shown.length * ROW_PX}px`;
    fill(status, shown.length < events.length && `${count(shown.length)} of `, counted(events.length, "event"));
    list.scrollTop = 0;
    draw();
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
