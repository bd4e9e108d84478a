// Review: the latest decisions other than approvals, search by id, and labels.

import { call, latestOnly } from "./api.js";
import { LEDGER_OFF, badge, bands, byId, chance, costFacts, facts, html, moment, money, muted, percent, show, steeringFacts } from "./view.js";

const fail = (failure) => show("review-error", failure.message);
const ask = latestOnly(fail);
const lookUp = (id) => call(`admin/decision?${new URLSearchParams({ id })}`);
let older = null;

function labelButtons(id, isFraud) {
  const error = html("p", { class: "error", role: "alert" });
  const buttons = [true, false].map((fraud) => html("button", {
    type: "button",
    class: fraud ? "fraud" : "legitimate",
    "aria-pressed": String(isFraud === fraud),
    async click() {
      try {
        await call("feedback", { transaction_id: id, is_fraud: fraud });
        for (const button of buttons) button.ariaPressed = button === this;
        error.textContent = "";
      } catch (failure) {
        error.textContent = `Not saved. ${failure.message}`;
      }
    },
  }, fraud ? "Fraud" : "Legitimate"));
  return html("div", { class: "labels", role: "group", "aria-label": `Label for ${id}` }, buttons, error);
}

function record(decision) {
  const labels = decision.label_history.map((label) =>
    [label.is_fraud ? "Fraud" : "Legitimate", moment(label.reported_at ?? label.recorded_at ?? "")]);
  const events = decision.events.map(({ type, code, at, recorded_at }) =>
    [code === null ? type : `${type} (${code})`, moment(at ?? recorded_at)]);
  const listed = (values) => facts(Object.entries(values).map(([name, value]) => [name, String(value ?? "missing")]));
  const forRules = decision.features_for_rules;
  return html("div", { class: "record" },
    html("div", {}, html("h3", {}, "Inputs"), listed(decision.inputs)),
    decision.policy_version !== null || decision.matched_rules.length > 0
      ? html("div", {}, html("h3", {}, "Policy"),
        facts([
          ["Version", decision.policy_version ?? "none"],
          ...steeringFacts(decision),
          ["Rules that matched", decision.matched_rules.join(", ") || "none"]]),
        Object.keys(forRules).length > 0 && [html("h3", {}, "Features that only rules read"), listed(forRules)])
      : null,
    html("div", {}, html("h3", {}, "Model and costs"), facts([
      ["Model", `${decision.model} ${decision.model_version}`],
      ...(decision.fraud_probability === null ? [] : bands(decision).map(([, name, from]) => [name, percent(from)])),
      ...costFacts(decision.costs)])),
    html("div", {}, html("h3", {}, "Labels"), labels.length ? facts(labels) : muted("None yet."),
      events.length > 0 && [html("h3", {}, "Events"), facts(events)]));
}

function item(payment, isFraud, shown) {
  const id = payment.transaction_id;
  const more = html("div", { class: "more" }, shown);
  const name = html("button", {
    type: "button",
    class: "id",
    title: "Show the inputs, costs, labels and events",
    "aria-expanded": String(Boolean(shown)),
    async click() {
      const opening = name.ariaExpanded === "false";
      name.ariaExpanded = opening;
      more.replaceChildren();
      if (!opening) return;
      const content = await lookUp(id).then(record, (failure) => html("p", { class: "error" }, failure.message));
      if (name.ariaExpanded === "true") more.replaceChildren(content);
    },
  }, html("bdi", {}, id));
  return html("li", {},
    html("div", {}, name, muted(moment(payment.recorded_at))),
    html("div", {},
      html("p", {}, badge(payment.decision), " ", html("b", {}, chance(payment.fraud_probability))),
      steeringFacts(payment).map(([name, value]) => muted(name === "Segment" ? `Segment ${value}` : value)),
      payment.amount != null && muted(`Amount ${money(payment.amount)}`)),
    html("div", { class: "why" }, payment.reason_codes.map((reason) => html("p", { title: reason.code }, reason.message))),
    labelButtons(id, isFraud),
    more);
}

function present(items, note, next = null) {
  older = next;
  byId("flagged").replaceChildren(...items);
  byId("older").hidden = older === null;
  show("review-error");
  show("review-note", note);
}

function list(before) {
  const filters = { decision: byId("kind").value, unlabelled: byId("unlabelled").checked };
  const query = new URLSearchParams(Object.entries({ ...filters, before }).filter(([, value]) => value));
  byId("search-id").value = "";
  ask(call(`admin/flagged?${query}`), (page) => {
    const added = page.payments.map((payment) => item(payment, payment.is_fraud));
    const items = before ? [...byId("flagged").children, ...added] : added;
    const empty = filters.decision || filters.unlabelled
      ? `No ${page.older === null ? "" : "recent "}payment matches. Change the filters to see others.`
      : "No payment has been reviewed or declined yet. An approval can be found by its id.";
    present(items, !items.length && empty, page.older);
    if (before) added[0]?.querySelector("button").focus();
  });
}

function search(typed) {
  // Spaces around an id usually come from pasting, but an id may have them.
  const found = lookUp(typed).catch(() => lookUp(typed.trim()));
  ask(found.catch((failure) => (failure.status === 404 ? null : Promise.reject(failure))), (decision) => {
    if (decision) present([item(decision, decision.label?.is_fraud, record(decision))]);
    else present([], "No decision has this id. Give the whole id, in the same letter case, or press Latest.");
  });
}

function offerFilters(challenges) {
  const kinds = [
    ["", challenges ? "Challenges, reviews and declines" : "Reviews and declines"],
    challenges && ["challenge", "Challenges"], ["review", "Reviews"], ["decline", "Declines"],
  ].filter(Boolean);
  const chosen = byId("kind").value;
  byId("kind").replaceChildren(...kinds.map(([value, text]) => html("option", { value, selected: value === chosen }, text)));
  show("review-about", `The latest ${kinds[0][1].toLowerCase()}. A label goes to the ledger at once.`);
}

export function openReview(now) {
  offerFilters(now.actions.includes("challenge") || "challenge" in now.traffic.decisions_since_start);
  byId("review-body").hidden = !now.ledger;
  show("review-off", !now.ledger && LEDGER_OFF);
  if (now.ledger && !byId("search-id").value && !byId("flagged").children.length) list();
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  if (byId("search-id").value) search(byId("search-id").value);
  else list();
});
for (const [id, event] of [["kind", "change"], ["unlabelled", "change"], ["latest", "click"]]) {
  byId(id).addEventListener(event, () => list());
}
byId("older").addEventListener("click", () => list(older));
