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
const CHALLENGE = {
  C_CHALLENGE: "The fee for a challenge",
  CHALLENGE_STOP_RATE: "The share of frauds that it stops",
  CHALLENGE_ABANDON_RATE: "The share of good payers who give up",
};
const ROUND = [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
let now, forecast, offer, busy, queued;
const boxes = new Map();

// Round values over four powers of ten, and the cost in force among them.
function stops(name) {
  const inForce = now.costs[name] ?? 0;
  if (name.startsWith("CHALLENGE_")) {
    return [...new Set([...Array.from({ length: 101 }, (_, at) => at / 100), inForce])].sort((a, b) => a - b);
  }
  const isRate = name.endsWith("_RATE");
  const lowest = isRate ? -3 : Math.floor(Math.log10(inForce || now.costs.C_FP)) - 2;
  const values = Array.from({ length: isRate ? 36 : 46 }, (_, at) => Number(`${ROUND[at % 10]}e${lowest + Math.floor(at / 10)}`));
  const zero = isRate || name === "C_REVIEW" || name === "C_CHALLENGE" ? [0] : [];
  return [...new Set([...zero, ...values, inForce])].sort((a, b) => a - b);
}

function slider(name) {
  const values = stops(name);
  // The challenge's rates have no default, and none is made up.
  const value = now.costs[name] ?? (name.startsWith("CHALLENGE_") ? "" : 0);
  const box = html("input", { type: "number", step: "any", min: 0, "aria-label": name, value });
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
  return html("div", { class: "slider" }, html("label", { for: range.id }, html("code", {}, name), " ", MEANINGS[name] ?? CHALLENGE[name]), range, box);
}

// One request at a time, however fast a slider moves. The last position is always asked for.
async function update(options = {}) {
  if (busy) return void (queued = { ...queued, ...options });
  busy = true;
  const costs = Object.fromEntries([...boxes].map(([name, box]) => [
    name, name.startsWith("CHALLENGE_") && box.value === "" ? null : box.valueAsNumber || 0]));
  if (offer) costs.challenge = offer.checked;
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

function segmentTable() {
  const [before, after] = [forecast.in_force.segments, forecast.proposed.segments];
  const stopped = (each) => each.declines + each.reviews + (each.challenges ?? 0);
  const both = (name, value, word) => [...new Set([before, after].map((each) => word(value(each[name]))))].join(" → ");
  return Object.keys(after).length > 0 && html("table", {},
    html("thead", {}, html("tr", {}, html("td"), ["Payments", "Not approved", "At the proposed costs"].map((name) => html("th", { scope: "col" }, name)))),
    html("tbody", {}, Object.entries(after).map(([name, { payments }]) =>
      row(name, count(payments), both(name, stopped, count), both(name, (each) => each.cost, money)))));
}

function draw() {
  const { payments, frauds } = forecast.proposed.consequences;
  const { pending, estimated, unknown, without_probability } = forecast;
  const challenges = forecast.in_force.consequences.challenges > 0 || forecast.proposed.consequences.challenges > 0;
  const { unpriced_challenges } = forecast.proposed.consequences;
  const { unknown_challenges } = forecast.in_force.consequences;
  const estimating = byId("estimate").checked;
  const tenths = (value) => count(value, 1);
  show("env", forecast.env);
  show("copy", "Copy");
  byId("forecast").hidden = !payments;
  show("costs-about", `What other costs would have done to the last ${payments ? `${count(payments)} decisions, as of ${moment(forecast.read_at)}` : "decisions"}${forecast.policy ? `, under ${forecast.policy}` : ""}.`);
  if (!payments) return show("costs-note", "The ledger has no decisions yet. Send payments to POST /score, then press Refresh.");
  show("costs-note", without_probability === payments
    ? "These payments have no fraud probability, so no cost changes their decisions. Only rules do."
    : !estimating && pending > payments / 2 &&
    "Most of these payments await their outcome, so declining more looks cheaper than it is. Tick the box under the table to estimate them.");
  show("curve", costCurve(forecast, byId("curve").clientWidth));
  show("comparison",
    compared("Declines", (each) => each.consequences.declines, count),
    compared("Reviews", (each) => each.consequences.reviews, count),
    challenges && compared("Challenges", (each) => each.consequences.challenges ?? 0, count),
    compared(`Frauds caught, of ${tenths(frauds)}`, (each) => each.consequences.frauds_caught, tenths, false),
    compared("Good payments declined", (each) => each.consequences.good_declined, tenths, true),
    challenges && compared("Good payers who give up", (each) => each.consequences.good_lost_to_challenge ?? 0, tenths, true),
    compared("Total at the costs in force", (each) => each.cost_as_in_force, money, true),
    compared("Total at the proposed costs", (each) => each.consequences.cost, money, true));
  show("segments", segmentTable());
  show("caveats",
    estimated > 0 && `Payments that the model stopped and that have no label (${count(estimated)}) count at their probability. `,
    challenges && "What a challenge does is not measured, but worked out from its rates. ",
    unpriced_challenges > 0 && `Challenges by a rule that have no price (${count(unpriced_challenges)}) count as free, and as stopping any fraud. `,
    unknown > 0 && `Payments that fell through or that a rule stopped (${count(unknown)}) have no label, and add no cost. `,
    unknown_challenges > 0 && "Frauds that failed a real challenge are among them, so challenging less looks cheaper than it is. ",
    without_probability > 0 && `Payments without a probability (${count(without_probability)}) are stopped only by rules, and never estimated. `,
    pending > 0 && `Payments that await their outcome (${count(pending)}) count ${estimating ? "at their probability" : "only in the numbers of decisions"}.`);
}

// A fee of 0 is a free challenge, so a box of its own turns the challenge off.
function challengeControls() {
  const sliders = Object.keys(CHALLENGE).map(slider);
  const follow = () => {
    for (const input of sliders[0].querySelectorAll("input")) input.disabled = !offer.checked;
  };
  offer = html("input", {
    type: "checkbox",
    checked: now.costs.C_CHALLENGE != null,
    change() {
      follow();
      update();
    },
  });
  follow();
  return [html("label", { class: "check" }, offer, "Challenge where that is cheapest"), ...sliders];
}

function reset() {
  boxes.clear();
  offer = undefined;
  const names = Object.keys(MEANINGS).filter((name) => now.has_amount || !name.endsWith("_RATE"));
  const challenges = now.actions.includes("challenge") || "C_CHALLENGE" in now.costs;
  byId("sliders").replaceChildren(...names.map(slider), ...(challenges ? challengeControls() : []));
}

export function openCosts(latest) {
  const basis = ({ costs, has_amount, actions }) => JSON.stringify([costs, has_amount, actions]);
  const unchanged = now && basis(now) === basis(latest);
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
