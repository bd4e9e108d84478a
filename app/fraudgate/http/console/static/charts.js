// The three drawings: a sparkline, a probability against its thresholds, and the cost curve.

import { bands, count, html, percent, svg } from "./view.js";

const logit = (p) => Math.log(p / (1 - p));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const line = (points) => points.map((point) => point.map((value) => value.toFixed(1))).join(" ");
const TICKS = [0.00001, 0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999];

// Log-odds, which keep 0.1% and 1% apart. It gives a share of the width.
function oddsScale(low, high) {
  const [from, to] = [clamp(low, 1e-15, 1 - 1e-12), clamp(high, 1e-12, 1 - 1e-15)];
  return (p) => (logit(clamp(p, from, to)) - logit(from)) / (logit(to) - logit(from) || 1);
}

export function sparkline(values) {
  const top = 1.15 * Math.max(...values, 1e-9);
  const points = values.length > 1 ? values.map((value, at) => [(300 * at) / (values.length - 1), 49 - (48 * value) / top]) : [];
  return svg("svg", { class: "spark", viewBox: "0 0 300 50", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { class: "area", points: line([[0, 50], ...points, [300, 50]]) }),
    svg("polyline", { class: "line", points: line(points) }));
}

export function gauge(result) {
  const { fraud_probability, threshold } = result;
  const lower = bands(result)[0][2];
  const scale = oddsScale(Math.min(0.00002, lower / 5), Math.max(0.998, 1 - (1 - threshold) / 5));
  const at = (p) => `${100 * scale(p)}%`;
  const zone = (kind, from) => html("i", { class: kind, style: { left: at(from) } });
  return html("div", { class: "gauge", "aria-hidden": "true" },
    html("div", { class: "zones" }, zone("approve", 0), bands(result).map(([kind, , from]) => zone(kind, from))),
    html("b", { style: { left: at(fraud_probability) } }),
    TICKS.slice(1, -1).map((tick) => html("span", { style: { left: at(tick) } }, percent(tick))));
}

function roundStep(span) {
  const power = 10 ** Math.floor(Math.log10(span));
  return power * [1, 2, 5, 10].find((times) => times * power >= span);
}

export function costCurve({ curve, in_force, proposed }, width) {
  const [height, left, right, top, bottom] = [200, 52, width - 12, 10, 176];
  const [kept, chosen] = [in_force.consequences.cost, proposed.consequences.cost];
  const thresholds = curve.map((point) => point.threshold);
  const [low, high] = [Math.min(...thresholds), Math.max(...thresholds)];
  // Declining nearly everything costs so much that it would flatten the part worth seeing.
  const highest = Math.max(Math.min(Math.max(...curve.map((point) => point.cost)), 3 * chosen), kept, chosen) || 1;
  const step = roundStep(highest / 5);
  const steps = Math.ceil((1.02 * highest) / step);
  const scale = oddsScale(low, high);
  const x = (p) => left + (right - left) * scale(p);
  const y = (cost) => bottom - (bottom - top) * Math.min(cost / (step * steps), 1000);
  const points = curve.map((point) => [x(point.threshold), y(point.cost)]);
  const level = (cost, kind) => svg("line", { class: kind, x1: left, x2: right, y1: y(cost), y2: y(cost) });
  const label = (text, at, baseline, anchor) => svg("text", { x: at, y: baseline, "text-anchor": anchor }, text);
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
  const described = `The proposed decisions cost ${count(chosen)}, and those in force ${count(kept)}.`;
  return [
    svg("svg", { class: "curve", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": described },
      Array.from({ length: steps + 1 }, (_, at) => [
        level(at * step, "grid"), label(compact.format(at * step), left - 8, y(at * step) + 4, "end")]),
      TICKS.filter((tick) => tick >= low && tick <= high).map((tick) => label(percent(tick), x(tick), bottom + 18, "middle")),
      svg("svg", { y: top, width, height: bottom - top + 1, viewBox: `0 ${top} ${width} ${bottom - top + 1}` },
        svg("polygon", { class: "area", points: line([[left, bottom], ...points, [right, bottom]]) }),
        svg("polyline", { class: "line", points: line(points) })),
      level(kept, "kept"),
      svg("circle", { class: "chosen", cx: x(proposed.threshold), cy: y(chosen), r: 6 })),
    html("p", { class: "legend" },
      html("span", { class: "chosen" }, `Proposed: stop above ${percent(proposed.threshold)}`),
      html("span", { class: "kept" }, `In force: stop above ${percent(in_force.threshold)}`)),
  ];
}
