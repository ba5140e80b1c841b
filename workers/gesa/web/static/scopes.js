// The lists of all scopes can be narrowed to one. In an address, `only` is that scope after a colon, as it may be empty.
import { field, h } from "./dom.js";

export const onlyScope = ({ only }) => only?.slice(1);

export function scopeField(place, { domains, boundScope }) {
  const scopes = [...new Set(["", ...domains.map((each) => each.scope), onlyScope(place) ?? ""])].sort();
  const option = (value, text) => h("option", { value, selected: value === place.only && "" }, text);
  return boundScope == null && scopes.length > 1 &&
    field("Scope", h("select", { name: "only" }, option("", "all"), scopes.map((scope) => option(`:${scope}`, scope || "none"))));
}
