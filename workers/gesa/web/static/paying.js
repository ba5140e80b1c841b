import { delayChart } from "./charts.js";
import { amount, badge, card, count, figure, h, link, meter, percent, prose, soft, some, table, withInterval } from "./dom.js";
import { view } from "./server.js";

const SOURCES = { gesa_recommended: "Followed advice", holdout: "Held out", manual: "Manual", automatic: "Automatic" };
const signed = (value) => (value > 0 ? "+" : "") + amount(value);

function uplift(found) {
  const difference = found.uplift?.difference;
  const [word, mood] = difference?.low > 0 ? ["The advice pays", "good"] : difference?.high < 0 ? ["The advice does harm", "bad"] : ["Not known yet", ""];
  return card(["Uplift over the holdout ", badge(word, mood)],
    difference && h("span", { class: `figure ${mood}` }, withInterval(difference, signed)),
    h("p", {}, prose(found.summary)),
    difference && soft("The interval is a 95% confidence sequence: it holds however often you look."));
}

export async function paying({ scope, domain }) {
  const found = await view("domain", { scope, domain });
  const { complete, coldStart, untimed, assumed } = found;
  const listed = (outcome, text) => link({ page: "episodes", scope, domain, outcome }, text);
  return [
    uplift(found),
    h("div", { class: "row figures" },
      complete < coldStart ? figure("Cold start", `${complete} of ${coldStart}`, meter(complete / coldStart)) : figure("Episodes", count(complete), h("small", {}, "with an outcome")),
      figure("Success", complete ? percent(found.successes / complete) : "–", assumed ? h("small", {}, listed("assumed", `${count(assumed)} assumed`), " count as none") : meter(found.successes / (complete || 1))),
      figure("Pending", count(found.pending), h("small", {}, listed("pending", "actions without an outcome"))),
      figure("Temperature", found.temperature.toFixed(1), h("small", {}, `${found.cooling} cooling`))),
    complete > 0 && card("When no outcome comes",
      h("p", {}, prose(found.silence.summary)),
      soft(`${percent(found.silence.share)} of the decisions that are old enough have none.`)),
    complete > 0 && h("div", { class: "row" },
      card(["Who chose ", h("small", {}, "with 95% intervals")],
        table(["Source", "Episodes", "Success", "Mean reward"], found.sources.map((each) => [
          SOURCES[each.source] ?? each.source, count(each.episodes), withInterval(each.success, percent), withInterval(each.reward),
        ])),
        soft(prose("As they occurred, and with rewards as sent. Only the holdout shows cause and effect; `gesa evaluate` also estimates what other policies would have earned."))),
      card("How long outcomes take",
        untimed < complete && delayChart(found.delays),
        untimed > 0 && soft(prose(`Not charted: ${some(untimed, "episode")} without both \`timestamp\` and \`observedAt\`.`)))),
  ];
}
