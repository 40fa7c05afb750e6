// Traffic against what was expected. The plot is stretched and its labels are not, so it fits any width.

import { h, update } from "./dom.js";
import { MEASURES, dayAndTime, rate, scaled, timeOfDay } from "./format.js";
import { card, choice, note } from "./widgets.js";

const chartState = { measure: "packets_per_second", scale: "linear", pointer: null };

/** Round values to label, and each value's height from 0 to 1. */
function axis(values, scale) {
  const top = Math.max(1, ...values);
  if (scale === "log") {
    const high = Math.floor(Math.log10(top)) + 1;
    const low = Math.max(high - 6, Math.floor(Math.log10(Math.min(top, ...values.filter((v) => v > 0)))));
    const ticks = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
    return { ticks, height: (value) => Math.max(0, (Math.log10(value) - low) / (high - low)) };
  }
  const step = [1, 2, 5, 10].map((m) => m * 10 ** Math.floor(Math.log10(top / 4))).find((s) => 4 * s >= top);
  const ticks = Array.from({ length: Math.ceil(top / step) + 1 }, (_, i) => i * step);
  return { ticks, height: (value) => value / ticks.at(-1) };
}

function plot(points, marks) {
  const { measure, scale, pointer } = chartState;
  const ranged = measure === "packets_per_second";
  const observed = points.map((point) => point.observed[measure]);
  const expected = points.map((point) => point.expected[measure]);
  const [low, high] = ["low", "high"].map((edge) => (ranged ? points.map((point) => point[`${edge}_${measure}`]) : []));
  const { ticks, height } = axis([...observed, ...expected, ...high], scale);
  const [first, last] = [points[0], points.at(-1)].map((point) => Date.parse(point.at));
  const across = (at) => (Date.parse(at) - first) / (last - first || 1);
  const xs = points.map((point) => across(point.at));
  const trace = (values) => values.map((v, i) => `${(1000 * xs[i]).toFixed(1)},${(1000 - 1000 * height(v)).toFixed(1)}`);
  const when = last - first > 86400e3 ? dayAndTime : timeOfDay;
  const nearest = pointer === null ? -1 : xs.reduce((best, x, i) => (Math.abs(x - pointer) < Math.abs(xs[best] - pointer) ? i : best), 0);
  const shown = points[nearest];
  const peak = scaled(Math.max(...observed), MEASURES[measure].unit);

  function point(event) {
    const box = event.currentTarget.getBoundingClientRect();
    update(chartState, { pointer: (event.clientX - box.left) / box.width });
  }
  return [
    h("div.plot", { onpointermove: point, onpointerleave: () => update(chartState, { pointer: null }) },
      ticks.map((tick) => h("div.gridline", { "--y": height(tick) }, h("span", scaled(tick, MEASURES[measure].unit)))),
      h("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", role: "img", "aria-label": `Traffic from ${when(first)} to ${when(last)}, peaking at ${peak}` },
        h("path.area", { d: `M0,1000 ${trace(observed).join(" ")} 1000,1000Z` }),
        ranged && h("path.range", { d: `M${[...trace(high), ...trace(low).reverse()].join(" ")}Z` }),
        h("path.expected", { d: `M${trace(expected).join(" ")}` }),
        h("path.observed", { d: `M${trace(observed).join(" ")}` })),
      Object.entries(marks).map(([label, at]) => {
        const x = at ? across(at) : -1;
        return x >= 0 && x <= 1 && h("div.mark", { "--x": x, "data-mark": label, "data-late": x > 0.8 }, h("span", label));
      }),
      shown && h("div.mark.cursor", { "--x": xs[nearest], "data-late": xs[nearest] > 0.5 },
        h("span", h("b", rate(shown.observed, measure)), ` at ${when(shown.at)}`, h("br"), `expected ${rate(shown.expected, measure)}`))),
    h("div.times", [first, (first + last) / 2, last].map((at) => h("span", when(at)))),
    h("div.legend", h("span.observed", "Observed"), h("span.expected", "Expected"), ranged && h("span.range", "Expected range")),
  ];
}

/** `marks` maps labels to moments, which are drawn as vertical lines. */
export function trafficCard(title, points, marks = {}) {
  if (points.length < 2) return card(title, null, note("No samples to draw."));
  const measures = Object.fromEntries(Object.entries(MEASURES).map(([name, { label }]) => [name, label]));
  return card(title, [
    choice("Measure", measures, chartState.measure, (measure) => update(chartState, { measure })),
    choice("Scale", { linear: "Linear", log: "Log" }, chartState.scale, (scale) => update(chartState, { scale })),
  ], h("div.chart", plot(points, marks)));
}
