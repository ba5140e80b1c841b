import { amount, badge, card, count, h, meter, moment, onSubmit, percent, soft, table } from "./dom.js";
import { episodeLink, verdict } from "./episodes.js";
import { ask } from "./server.js";

const field = (name, control) => h("label", {}, name, control);

export async function advice(place) {
  const { scope, domain } = place;
  const example = (await ask({ kind: "retrieve", scope, context: { domain }, limit: 1 })).matches[0]?.episode.context ?? {};
  const answer = h("div", { class: "card" }, soft("The form starts from a recent episode. Asking records nothing."));
  const submit = async (form) => {
    try {
      const context = { domain, dimension: form.dimension || null, driftScore: form.drift || null, features: readFeatures(form.features) };
      const candidates = form.candidates.split(",").map((each) => each.trim()).filter(Boolean);
      answer.replaceChildren(await explain(place, await ask({ kind: "recommend", scope, context, candidates: candidates.length ? candidates : null })));
    } catch (error) {
      answer.replaceChildren(h("p", { class: "error", role: "alert" }, error.message));
    }
  };
  return h("div", { class: "row" },
    card("The situation", h("form", { onsubmit: onSubmit(submit) },
      field("Dimension", h("input", { name: "dimension", value: example.dimension })),
      field("Drift score", h("input", { name: "drift", type: "number", step: "any", value: example.driftScore })),
      field("Features, as JSON", h("textarea", { name: "features" }, JSON.stringify(example.features ?? {}, null, 2))),
      field("Candidates, with commas between; empty means those seen so far", h("input", { name: "candidates" })),
      h("button", {}, "Recommend"))),
    answer);
}

function readFeatures(text) {
  try {
    return JSON.parse(text.trim() || "{}");
  } catch (error) {
    throw new Error(`The features are not JSON: ${error.message}`);
  }
}

async function explain(place, reply) {
  const refs = (reply.wouldChoose ?? reply).episodeRefs.slice(0, 10);
  const cited = await Promise.all(refs.map((episodeId) => ask({ kind: "get", scope: place.scope, episodeId })));
  return h("div", { id: "answer" },
    h("small", {}, "Recommendation ", reply.coldStart && badge("cold start")),
    h("span", { class: "figure" }, reply.strategy?.type ?? "None"),
    h("p", {}, reply.reasoning),
    ...(reply.warnings ?? []).map((warning) => h("p", { class: "error" }, warning)),
    table(["Action", "Expected reward", "Episodes", "Chance", ""], reply.alternativesConsidered.slice(0, 8).map((each) => [
      each.type, amount(each.expectedReward), count(each.support), percent(each.probability), meter(each.probability),
    ])),
    cited.length > 0 && table(["Most similar episodes", "Time, UTC", "Outcome"], cited.filter((each) => each.episode).map(({ episode }) => [
      episodeLink(place, episode.id), moment(episode.timestamp), verdict(episode.outcome?.success),
    ])));
}
