// Building elements. A string only ever becomes a text node or an attribute's value, never markup.

const byId = (id) => document.getElementById(id);

// Children may be nested in arrays, and null or false is no child.
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

function equip(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

const html = (tag, attributes = {}, ...children) => equip(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  equip(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const classes = (...names) => names.filter(Boolean).join(" ");
const soft = (...children) => html("span", { class: "soft" }, children);
const tag = (text, tone) => html("span", { class: `tag ${tone}` }, text);
const link = (text, onclick) => html("button", { type: "button", class: "link", onclick }, text);
const iconButton = (icon, label, onclick) =>
  html("button", { type: "button", "aria-label": label, title: label, onclick }, icon);

function table(look, headings, rows) {
  const head = html(
    "tr",
    {},
    headings.map((heading) => html("th", { scope: "col" }, heading)),
  );
  const body = rows.map((cells) =>
    html(
      "tr",
      {},
      cells.map((cell, n) => html("td", { "data-heading": headings[n] }, cell)),
    ),
  );
  return html("table", { class: look }, html("thead", {}, head), html("tbody", {}, body));
}

const card = (title, note, content, look) =>
  html(
    "div",
    { class: classes("card", look) },
    html("h2", {}, title),
    note && html("p", { class: "soft" }, note),
    content,
  );

// A key handler from a table of actions by key.
const onKeys = (actions) => (event) => {
  // Many keyboards need Alt, or Ctrl with Alt, to type a bracket.
  if (!Object.hasOwn(actions, event.key) || event.metaKey || (event.ctrlKey && !event.altKey)) return;
  event.preventDefault();
  actions[event.key](event);
};
