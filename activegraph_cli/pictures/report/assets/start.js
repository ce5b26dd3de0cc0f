// Last of the scripts: every panel has been added by now.

function focusFilter() {
  if (state.tab !== "calls") visit({ tab: "explore" });
  byId(state.tab === "calls" ? "call-search" : "filter").focus();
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
window.addEventListener("popstate", readAddress);
drawSummary();
readAddress();
watch(showPanel);
watch(drawDetails);
if (state.object || state.seq !== spanEnd) revealDetails();
