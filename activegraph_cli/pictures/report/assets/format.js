// Values as people read them. JSON is handled as text, so numbers keep their digits and a cut payload still shows.

const UNSAFE = /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const JSON_TOKEN = /"(?:[^"\\]|\\.?)*"?|\{\}|\[\]|[{}[\],:]|[^"{}[\],:]+/g;
const MAX_INDENTS = 12;
const MAX_COLOURED_TOKENS = 4000;
const GIST_SOURCE_CHARS = 600;

const visible = (text) =>
  text.replace(UNSAFE, (mark) => (mark === "\n" ? "\\n" : `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`));
// The same for a text that is shown with its line breaks.
const lines = (text) => text.replace(/[^\n\t]+/g, visible);
const folded = (text) => text.normalize("NFC").toLowerCase();

// A test of whether a text has all the words of a query. It is given a function, which makes the folded text.
function matcher(query) {
  const words = folded(query).split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text().includes(word));
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function shorten(text, most) {
  const marks = [...text];
  return marks.length <= most ? text : `${marks.slice(0, most - 1).join("")}…`;
}

const count = (n) => (n == null ? "–" : (/^-?\d+$/.test(n) ? BigInt(n) : Number(n)).toLocaleString("en"));
const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const moment = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

function dollars(figure) {
  if (figure == null) return "–";
  const usd = Number(figure);
  const digits = usd > 0 && usd < 1 ? { maximumSignificantDigits: 3 } : {};
  return usd.toLocaleString("en", { style: "currency", currency: "USD", ...digits });
}

function duration(figure) {
  if (figure == null) return "–";
  const ms = Number(figure);
  const [unit, size] = ms < 1e3 ? ["ms", 1] : ms < 12e4 ? ["s", 1e3] : ms < 72e5 ? ["min", 6e4] : ["h", 36e5];
  return `${(ms / size).toLocaleString("en", { maximumFractionDigits: 1 })} ${unit}`;
}

function unquoted(token) {
  if (token[0] !== '"') return token;
  try {
    return JSON.parse(token);
  } catch {
    return token.slice(1); // it was cut
  }
}

// JSON as it is stored, and its strings in each way that the page shows them.
function searchableJson(json) {
  const strings = json.includes("\\") ? (json.match(JSON_TOKEN) ?? []).map(unquoted).join(" ") : "";
  return `${visible(json)} ${strings} ${visible(strings)}`;
}

// The first values in some JSON, without their keys.
function firstValues(json, skip = []) {
  const tokens = json.slice(0, GIST_SOURCE_CHARS).match(JSON_TOKEN) ?? [];
  const values = tokens.filter(
    (token, n) =>
      !/^[{}[\],:]/.test(token) && tokens[n + 1] !== ":" && !(tokens[n - 1] === ":" && skip.includes(tokens[n - 2])),
  );
  return values.map(unquoted).map(visible);
}

const gist = (json, skip) => firstValues(json, skip).join(" · ");

// Indented and coloured, as children for a <pre>.
function pretty(json) {
  const tokens = json.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const newLine = (change) => `\n${"  ".repeat(clamp((depth += change), 0, MAX_INDENTS))}`;
  const parts = tokens.map((token, n) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token === ":") return ": ";
    if (tokens.length > MAX_COLOURED_TOKENS) return visible(token);
    const look = tokens[n + 1] === ":" ? "soft" : token[0] === '"' ? null : "toned violet";
    return html("span", { class: look }, visible(token));
  });
  return tokens.length > MAX_COLOURED_TOKENS ? parts.join("") : parts;
}
