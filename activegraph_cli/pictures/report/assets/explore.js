// The first panel: the timeline and the graph, with one slider for both.

function scrubber() {
  const range = { type: "range", min: spanAfter, max: spanEnd };
  const slider = html("input", {
    id: "seq",
    ...range,
    "aria-label": "Seq",
    oninput: () => moveTo(slider.valueAsNumber),
  });
  const position = html("output", { for: "seq" });
  const label = (seq) => `seq ${count(seq)} of ${count(spanEnd)}`;
  // A label that grew would move the slider under the pointer.
  position.style.width = `${label(spanEnd).length}ch`;
  watch(() => {
    slider.value = state.seq;
    fill(position, label(state.seq));
  });
  const back = iconButton("‹", "Previous event", () => moveTo(state.seq - 1));
  const forward = iconButton("›", "Next event", () => moveTo(state.seq + 1));
  return html("div", { class: "card scrubber" }, back, forward, slider, position);
}

addPanel("explore", "Timeline and graph", () =>
  html("div", { class: "explore" }, timelinePane(), graphPane(), scrubber()),
);
