// Drawn by Chart.js, from vendor/.
import { amount, count, h } from "./dom.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const short = (text) => (text.length > 30 ? `${text.slice(0, 29)}…` : text);

function chart(name, type, data, options) {
  const canvas = h("canvas", { role: "img", "aria-label": name });
  const holder = h("div", { class: "chart" }, canvas);
  Object.assign(Chart.defaults, { color: colour("soft"), borderColor: colour("line"), animation: false, maintainAspectRatio: false });
  Object.assign(Chart.defaults.plugins.legend, { position: "bottom", align: "start" });
  Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 9, boxHeight: 9 });
  new Chart(canvas, { type, data, options });
  return holder;
}

export const dropCharts = () => Object.values(Chart.instances).forEach((each) => each.canvas.isConnected || each.destroy());

export function rewardChart(series) {
  const datasets = series.map(({ type, points }, number) => ({
    label: short(type),
    data: points.map((point) => ({ x: Date.parse(point.timestamp), y: point.reward, episodes: point.episodes })),
    borderColor: colour(`c${number}`),
    backgroundColor: colour(`c${number}`),
    borderWidth: 2,
  }));
  const points = datasets.flatMap((each) => each.data);
  const [min, max] = [Math.min, Math.max].map((pick) => pick(...points.map((point) => point.x)));
  const most = Math.max(...points.map((point) => point.episodes));
  const date = (time) => new Date(time).toISOString().slice(...(max - min > 5 * 864e5 ? [0, 10] : [5, 19])).replace("T", " ");
  return chart("Mean reward over time, by action", "line", { datasets }, {
    elements: { point: { radius: ({ raw }) => 1 + 4 * Math.sqrt((raw?.episodes ?? 0) / most) } },
    scales: { x: { type: "linear", min: min - (max === min) * 6e4, max: max + (max === min) * 6e4, ticks: { callback: date, maxTicksLimit: 6, maxRotation: 0, includeBounds: false } } },
    plugins: { tooltip: { callbacks: { title: ([{ raw }]) => date(raw.x), label: ({ dataset, raw }) => `${dataset.label}: ${amount(raw.y)} over ${count(raw.episodes)} episodes` } } },
  });
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [0, "s"]].find(([least]) => seconds >= least);
  return `${seconds / (size || 1)} ${unit}+`;
}

export const delayChart = (delays) =>
  chart("Outcomes by delay", "bar", {
    labels: delays.map((each) => duration(each.from)),
    datasets: [["successes", "good"], ["failures", "bad"]].map(([label, mood]) => ({ label, data: delays.map((each) => each[label]), backgroundColor: colour(mood) })),
  }, { scales: { x: { stacked: true, grid: { display: false } }, y: { stacked: true, ticks: { precision: 0 } } } });
