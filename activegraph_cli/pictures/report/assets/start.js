// Last of the scripts: every panel has been added by now.

function focusFilter() {
  showPanel("explore");
  byId("filter").focus();
}

const onShortcut = onKeys({
  "/": focusFilter,
  "[": () => moveTo(state.seq - 1),
  "]": () => moveTo(state.seq + 1),
  Escape: () => showObject(null),
});

document.addEventListener("keydown", (event) => {
  if (!event.target.matches("input[type=search], select")) onShortcut(event);
});
byId("theme").addEventListener("click", switchTheme);
drawSummary();
showPanel(panels[0].id);
watch(drawDetails);
