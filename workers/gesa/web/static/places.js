// Keeps the scroll position and the keyboard's focus of each address, as every view is drawn anew.

const remembered = new Map();
history.scrollRestoration = "manual";

function selectorOf(element) {
  const name = ["id", "name", "href"].find((each) => element?.hasAttribute(each));
  const part = element?.closest("nav, main")?.localName;
  return name && part && `${part} [${name}="${CSS.escape(element.getAttribute(name))}"]`;
}

export function leave(address) {
  const state = { top: scrollY, focus: selectorOf(document.activeElement) };
  remembered.set(address, state);
  return state;
}

// Where it was left; or within one view, where it is; or else at the heading.
export function arrive(address, previous, isSameView) {
  const state = remembered.get(address) ?? (isSameView && !/"(next|first)"/.test(previous.focus) ? previous : { ...previous, top: 0 });
  const kept = state.focus && document.querySelector(state.focus);
  (kept?.offsetParent ? kept : document.querySelector("main h1, main input"))?.focus({ preventScroll: true });
  scrollTo(0, state.top);
  if (!remembered.has(address)) document.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}
