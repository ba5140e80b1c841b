// Everything reaches the page through these, as text nodes, so users' text can never become markup.

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, exact(value));
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false).map(exact));
  return element;
}

export const exact = (value) => value?.rawJSON ?? value;
export const count = (value) => value.toLocaleString("en");
export const some = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(share % 1 && Math.abs(share - 0.5) > 0.49 ? 2 : 0)}%`;
export const amount = (value) =>
  value == null ? "–" : Math.abs(value) >= 1e9 ? value.toExponential(2) : value.toLocaleString("en", { maximumSignificantDigits: 3, maximumFractionDigits: 2, roundingPriority: "morePrecision" });
export const moment = (time) => h("time", {}, time.slice(0, 19).replace("T", " "));

export const address = (parts) => `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value != null && value !== ""))}`;
export const link = (parts, children, attributes = {}) => h("a", { href: address(parts), ...attributes }, children);
export const go = (parts) => (location.hash = address(parts));
export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const soft = (...children) => h("p", { class: "soft" }, children);
export const badge = (text, mood = "") => h("span", { class: `badge ${mood}` }, text);
export const json = (value) => h("pre", {}, JSON.stringify(value, null, 2));
export const problem = (error) => h("p", { class: "card error", role: "alert" }, error.message);
export const field = (name, control) => h("label", {}, name, control);
export const figure = (title, value, ...below) => card(null, h("small", {}, title), h("span", { class: "figure" }, value), below);
export const scopeLabel = (scope) => (scope ? badge(scope, "scope") : h("small", {}, "none"));
// For gesa's own sentences, which put names between backticks.
export const prose = (text) => text.split("`").map((piece, at) => (at % 2 ? h("code", {}, piece) : piece));

export function verdict(outcome) {
  if (!outcome) return badge("pending");
  if (outcome.assumed) return h("span", { class: "badge assumed", title: "No outcome came before the deadline" }, "no outcome: assumed");
  return outcome.success ? badge("success", "good") : badge("failure", "bad");
}

export const withInterval = (interval, format = amount) =>
  interval ? [format(interval.value), interval.low != null && h("small", { class: "interval" }, ` ${format(interval.low)} to ${format(interval.high)}`)] : "–";

// A column is a name, or a name and its heading. On a phone each row becomes a list, labelled by the names.
export function table(columns, rows) {
  const heads = columns.map((column) => (typeof column === "string" ? { name: column, content: column } : column));
  return h("table", {},
    h("thead", {}, h("tr", {}, heads.map(({ content, sort }) => h("th", { scope: "col", "aria-sort": sort }, content)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell, at) => h("td", { "data-name": heads[at].name }, h("div", {}, cell)))))));
}

export const meter = (share) => h("span", { class: "meter" }, h("i", { style: { width: `${100 * share}%` } }));

export const pages = (place, first, next) =>
  (first || next) && h("p", { class: "pages" }, first && link({ ...place, ...first }, "First page", { id: "first" }), next && link({ ...place, ...next }, "Next page", { id: "next" }));

// Shown at once, and filled in when the work is done.
export function later(work) {
  const holder = h("div", {}, soft("Loading…"));
  work.catch(problem).then((content) => holder.replaceChildren(...[content].flat(Infinity).filter(Boolean)));
  return holder;
}

export const onSubmit = (act) => (event) => {
  event.preventDefault();
  act(Object.fromEntries(new FormData(event.target)));
};
