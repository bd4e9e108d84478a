// Try: a form from the bundle's schema, and the answer that /score would give.

import { call, latestOnly } from "./api.js";
import { gauge } from "./charts.js";
import { badge, bands, bar, byId, chance, facts, html, muted, percent, show, steeringFacts } from "./view.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
let form;
let inputs = new Map();

const ask = latestOnly((failure) => {
  for (const [name, input] of inputs) {
    input.ariaInvalid = failure.problems.some(({ field }) => field === name || field.split(" and ").includes(name));
  }
  show("try-error", failure.message);
  show("verdict");
});

function control({ name, kind, required, choices }, at) {
  const options = (values) => values.map((value) => html("option", { value }, value));
  const input = kind === "boolean"
    ? html("select", {}, options(required ? ["false", "true"] : ["", "false", "true"]))
    : html("input", { autocomplete: "off", spellcheck: "false", list: choices.length > 0 && `choices-${at}` });
  input.id = `field-${at}`;
  inputs.set(name, input);
  return html("div", { class: kind },
    html("label", { for: input.id }, name, !required && " (optional)"),
    input,
    choices.length > 0 && html("datalist", { id: `choices-${at}` }, options(choices)));
}

// Text that is no number is sent as it is, so that the service says what is wrong with it.
function transaction() {
  return Object.fromEntries(form.fields.map(({ name, kind }) => {
    const text = inputs.get(name).value.trim();
    const isNumber = kind === "number" && NUMBER.test(text) && Number.isFinite(Number(text));
    return [name, isNumber ? Number(text) : text === "" ? undefined : text];
  }));
}

function showVerdict(result) {
  for (const input of inputs.values()) input.ariaInvalid = false;
  const reasons = result.reason_codes;
  const largest = Math.max(...reasons.map((reason) => reason.contribution));
  const isScored = result.fraud_probability !== null;
  // A rule changes the decision and not the score, so its reason has no contribution to draw.
  const size = (reason) => (reason.feature !== result.rule || reason.contribution > 0) && [
    bar(reason.contribution / largest),
    html("span", { title: `${reason.code}, in log-odds` }, `+${reason.contribution.toFixed(2)}`)];
  show("try-error");
  show("verdict",
    html("p", { class: "figure" },
      html("b", {}, chance(result.fraud_probability)), " ",
      html("span", {}, isScored ? "probability of fraud" : "as this bundle was trained without labels"), " ", badge(result.decision)),
    isScored && gauge(result),
    muted(
      isScored && bands(result).map(([, name, from]) => `${name} ${percent(from)}. `),
      `More unusual than ${percent(Math.min(result.anomaly_score, 0.999))} of ${isScored ? "legitimate" : "training"} payments.`),
    (result.rule || result.segment) && facts(steeringFacts(result)),
    reasons.map((reason) => html("div", { class: "reason" }, html("p", {}, reason.message), size(reason))),
    result.decision === "approve" && html("p", { class: "note" }, "An approval has no reasons. Every other decision has."));
}

const score = () => (form ? ask(call("admin/trial", transaction()), showVerdict) : openTrial());

// What was typed outlives a change of policy that adds or removes other fields.
function fillIn(example, typed = new Map()) {
  for (const [name, input] of inputs) input.value = typed.get(name) ?? form?.examples[example][name] ?? "";
  score();
}

export function openTrial() {
  ask(call("admin/trial-form"), (reply) => {
    const sameFields = JSON.stringify(form?.fields) === JSON.stringify(reply.fields);
    form = reply;
    show("try-about", `A trial is not recorded${form.reads_history ? ". It reads history and adds nothing to it." : "."}`);
    if (sameFields) return score();
    const typed = new Map([...inputs].map(([name, input]) => [name, input.value]));
    inputs = new Map();
    byId("fields").replaceChildren(...form.fields.map(control));
    byId("fields").classList.toggle("many", form.fields.length > 12);
    fillIn("fraudulent", typed);
  });
}

byId("trial").addEventListener("submit", (event) => {
  event.preventDefault();
  score();
});
for (const button of document.querySelectorAll("[data-example]")) {
  button.addEventListener("click", () => fillIn(button.dataset.example));
}
