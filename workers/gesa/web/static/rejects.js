import { badge, card, count, exact, field, go, h, moment, onSubmit, pages, prose, scopeLabel, soft, table } from "./dom.js";
import { onlyScope, scopeField } from "./scopes.js";
import { view } from "./server.js";

const REASONS = ["", "malformed", "invalid", "too_large", "conflict"];

const original = ({ message, original, leftOut, truncated }) =>
  h("details", {}, h("summary", {}, message), h("pre", {}, original),
    leftOut > 0 && soft(prose(`${count(leftOut)} more bytes are not shown; \`gesa rejects\` has ${truncated ? "all that was kept" : "them all"}.`)));

export async function rejects(place, listed) {
  const { reason, start } = place;
  const [{ rejects, next }, listing] = await Promise.all([view("rejects", { scope: onlyScope(place), reason, start }), listed]);
  return [
    card(null, h("form", { class: "fields", onsubmit: onSubmit((form) => go({ page: "rejects", ...form })) },
      field("Reason", h("select", { name: "reason" }, REASONS.map((value) => h("option", { value, selected: value === reason && "" }, value || "any")))),
      scopeField(place, listing), h("button", { id: "find" }, "Show"))),
    card(null,
      rejects.length ? [
        table(["Cause", "Reason", "Scope", "Time, UTC", "From"], rejects.map((each) => [
          original(each), badge(each.reason, "bad"), scopeLabel(each.scope), moment(each.timestamp), each.partition < 0 ? each.topic : `${each.topic}, ${each.partition} at ${exact(each.offset)}`,
        ])),
        soft(prose("To mend them: `gesa rejects --originals`, or after a change of settings `gesa rejects --resend`.")),
      ] : soft("Nothing has been refused."),
      pages(place, start && { start: null }, next && { start: next })),
  ];
}
