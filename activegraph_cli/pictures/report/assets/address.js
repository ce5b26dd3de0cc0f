// The address holds the state, so that a link, a reload and Back all show the same place.

const DEFAULTS = { tab: firstPanel(), seq: spanEnd, object: null, call: null, only: null };
const WRITE_AFTER_MS = 200;
let writing = null;

function address() {
  const given = { ...state, object: state.object?.id, call: state.call?.seq };
  const kept = Object.keys(DEFAULTS).filter((name) => given[name] != null && state[name] !== DEFAULTS[name]);
  // The tab is always there, since a page with more calls may open on another.
  return `#${new URLSearchParams([...new Set(["tab", ...kept])].map((name) => [name, given[name]]))}`;
}

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const seq = Number(given.get("seq") ?? NaN);
  update({
    tab: panels.find(({ id }) => id === given.get("tab"))?.id ?? DEFAULTS.tab,
    seq: Number.isInteger(seq) ? clamp(seq, spanAfter, spanEnd) : spanEnd,
    object: objects.get(given.get("object")) ?? null,
    call: callsBySeq.get(Number(given.get("call"))) ?? null,
    only: given.get("only"),
  });
}

// A step of the slider takes the place of the last one. Browsers limit how often that may be written.
function keepInAddress() {
  writing ??= setTimeout(writeAddress, WRITE_AFTER_MS);
}

function writeAddress() {
  clearTimeout(writing);
  writing = null;
  history.replaceState(null, "", address());
}

// A change that Back undoes.
function visit(changes) {
  if (writing) writeAddress();
  const before = address();
  update(changes);
  if (address() !== before) history.pushState(null, "", address());
  if (changes.object || "seq" in changes) revealDetails();
}
