// Costs: sliders, and what POST /admin/whatif says of them.

import { call } from "./api.js";
import { costCurve } from "./charts.js";
import { LEDGER_OFF, byId, count, html, moment, money, row, show } from "./view.js";

const MEANINGS = {
  C_FN: "A missed fraud",
  C_FP: "A good payment declined",
  C_REVIEW: "A manual review; 0 for none",
  C_FN_RATE: "Added to C_FN per unit of amount",
  C_FP_RATE: "Added to C_FP per unit of amount",
};
const ROUND = [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
let now, forecast, busy, queued;
const boxes = new Map();

// Round values over four powers of ten, and the cost in force among them.
function stops(name) {
  const inForce = now.costs[name] ?? 0;
  const isRate = name.endsWith("_RATE");
  const lowest = isRate ? -3 : Math.floor(Math.log10(inForce || now.costs.C_FP)) - 2;
  const values = Array.from({ length: isRate ? 36 : 46 }, (_, at) => Number(`${ROUND[at % 10]}e${lowest + Math.floor(at / 10)}`));
  const zero = isRate || name === "C_REVIEW" ? [0] : [];
  return [...new Set([...zero, ...values, inForce])].sort((a, b) => a - b);
}

function slider(name) {
  const values = stops(name);
  const box = html("input", { type: "number", step: "any", min: 0, "aria-label": name, value: now.costs[name] ?? 0 });
  const range = html("input", { type: "range", max: values.length - 1, id: `slider-${name}`, "aria-label": `${name} slider` });
  const follow = () => {
    range.value = Math.max(values.findLastIndex((value) => value <= box.valueAsNumber), 0);
    range.ariaValueText = box.value;
  };
  range.addEventListener("input", () => {
    range.ariaValueText = box.value = values[range.value];
    update();
  });
  box.addEventListener("input", () => {
    follow();
    update();
  });
  follow();
  boxes.set(name, box);
  return html("div", { class: "slider" }, html("label", { for: range.id }, html("code", {}, name), " ", MEANINGS[name]), range, box);
}

// One request at a time, however fast a slider moves. The last position is always asked for.
async function update(options = {}) {
  if (busy) return void (queued = { ...queued, ...options });
  busy = true;
  const costs = Object.fromEntries([...boxes].map(([name, box]) => [name, box.valueAsNumber || 0]));
  let problem = "";
  try {
    forecast = await call("admin/whatif", { ...costs, estimate_pending: byId("estimate").checked, ...options });
  } catch (failure) {
    problem = failure.message;
  }
  byId("forecast").classList.toggle("stale", problem);
  byId("copy").disabled = problem;
  show("costs-error", problem || (costs.C_REVIEW > 0 && !forecast.review_can_win && "A review can never win at these costs. Lower C_REVIEW."));
  if (problem) show("env");
  else draw();
  const next = queued;
  busy = queued = undefined;
  if (next) update(next);
}

function compared(name, value, word, lowerIsBetter) {
  const [before, after] = [forecast.in_force, forecast.proposed].map(value);
  const size = word(Math.abs(after - before));
  const kind = lowerIsBetter === undefined ? "" : after < before === lowerIsBetter ? "better" : "worse";
  const change = size === word(0) ? "–" : html("span", { class: kind }, after > before ? "+" : "−", size);
  return row(name, word(before), word(after), change);
}

function draw() {
  const { payments, frauds } = forecast.proposed.consequences;
  const { pending, estimated } = forecast;
  const estimating = byId("estimate").checked;
  const tenths = (value) => count(value, 1);
  show("env", forecast.env);
  show("copy", "Copy");
  byId("forecast").hidden = !payments;
  show("costs-about", `What other costs would have done to the last ${payments ? `${count(payments)} decisions, as of ${moment(forecast.read_at)}` : "decisions"}.`);
  if (!payments) return show("costs-note", "The ledger has no decisions yet. Send payments to POST /score, then press Refresh.");
  show("costs-note", !estimating && pending > payments / 2 &&
    "Most of these payments await their outcome, so declining more looks cheaper than it is. Tick the box under the table to estimate them.");
  show("curve", costCurve(forecast, byId("curve").clientWidth));
  show("comparison",
    compared("Declines", (each) => each.consequences.declines, count),
    compared("Reviews", (each) => each.consequences.reviews, count),
    compared(`Frauds caught, of ${tenths(frauds)}`, (each) => each.consequences.frauds_caught, tenths, false),
    compared("Good payments declined", (each) => each.consequences.good_declined, tenths, true),
    compared("Total at the costs in force", (each) => each.cost_as_in_force, money, true),
    compared("Total at the proposed costs", (each) => each.consequences.cost, money, true));
  show("caveats",
    estimated > 0 && `Reviews and declines without a label (${count(estimated)}) count at their probability. `,
    pending > 0 && `Approvals that await their outcome (${count(pending)}) count ${estimating ? "at their probability" : "only in declines and reviews"}.`);
}

function reset() {
  boxes.clear();
  const names = Object.keys(MEANINGS).filter((name) => now.has_amount || !name.endsWith("_RATE"));
  byId("sliders").replaceChildren(...names.map(slider));
}

export function openCosts(latest) {
  const unchanged = now && JSON.stringify([now.costs, now.has_amount]) === JSON.stringify([latest.costs, latest.has_amount]);
  now = latest;
  if (!unchanged) reset();
  byId("costs-body").hidden = !now.ledger;
  if (now.ledger) update({ reread: true });
  else show("costs-note", LEDGER_OFF);
}

byId("reset-costs").addEventListener("click", () => {
  reset();
  update();
});
byId("reread").addEventListener("click", () => update({ reread: true }));
byId("estimate").addEventListener("change", () => update());
byId("copy").addEventListener("click", async () => {
  getSelection().selectAllChildren(byId("env"));
  try {
    await navigator.clipboard.writeText(`${forecast.env}\n`);
    show("copy", "Copied");
  } catch {
    show("copy", "Press Ctrl+C"); // Over plain HTTP, only loopback has a clipboard.
  }
});
addEventListener("resize", () => {
  if (byId("curve").clientWidth && forecast) show("curve", costCurve(forecast, byId("curve").clientWidth));
});
