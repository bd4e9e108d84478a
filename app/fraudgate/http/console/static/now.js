// Now: what GET /admin/now says.

import { sparkline } from "./charts.js";
import { badge, bar, costFacts, count, facts, figure, figures, html, moment, money, muted, percent, show } from "./view.js";

const SHOWN_INPUTS = 3;

const meters = (rows) =>
  html("div", { class: "meters" }, rows.map(([name, share, kind, text]) => [html("span", {}, name), bar(share, kind), html("span", {}, text)]));
const sum = (counts) => Object.values(counts).reduce((a, b) => a + b);

function showTraffic({ traffic, actions }) {
  const total = sum(traffic.decisions);
  const ms = (value) => (value === null ? "–" : `${figures(value, 2)} ms`);
  show("window", `Traffic is that of the last ${count(Math.min(traffic.seconds, 60))} seconds, on all workers of this replica.`);
  show("idle", !sum(traffic.decisions_since_start) &&
    "No payment has arrived since the service started. Send one to POST /score, or try one below. “make demo” starts a service with live traffic.");
  show("rate", figure(figures(traffic.requests_per_second), "a second"), sparkline(traffic.rates));
  show("latency",
    html("div", { class: "pair" }, figure(ms(traffic.p50_ms), "p50"), figure(ms(traffic.p99_ms), "p99")),
    muted("Measured in the service, from a request's headers to its reply."),
    traffic.failures > 0 && html("p", { class: "worse" }, `Requests that failed: ${count(traffic.failures)}. See the service's log.`));
  // An action that can be taken has its line from the start.
  const mix = { ...Object.fromEntries(actions.map((name) => [name, 0])), ...traffic.decisions };
  show("mix", meters(Object.entries(mix).map(([decision, made]) => [
    decision[0].toUpperCase() + decision.slice(1), made / (total || 1), decision, total ? `${count(made)} · ${percent(made / total)}` : "0",
  ])));
}

function driftCard({ drift, outcomes, alarms, measured_at }, { ledger, psi_limit }) {
  if (!ledger) return muted("Drift is measured on recorded decisions, and the ledger is off. Set FRAUDGATE_LEDGER.");
  if (!drift && !outcomes) {
    return muted(measured_at === null
      ? "Not measured yet. That happens every FRAUDGATE_MONITOR_SECONDS, unless it is 0."
      : "There are too few recent decisions to compare with the training data. Send more payments.");
  }
  const inputs = drift?.inputs.filter((input) => !input.from_history).slice(0, SHOWN_INPUTS);
  const psi = (name, value) => [name, value / (2 * psi_limit), value > psi_limit ? "decline" : "", `PSI ${value.toFixed(2)}`];
  return [
    html("p", { class: "alarms" },
      alarms.length ? badge("decline", `Alarm: ${alarms.join(", ")}`) : badge("approve", "No alarm"),
      html("span", { class: "muted" }, `at ${moment(new Date(1000 * measured_at).toISOString()).slice(11)}`)),
    drift && meters([psi("Fraud probability", drift.score_psi), ...inputs.map((input) => psi(input.feature, input.psi))]),
    facts([
      drift && ["Anomalies", `${percent(drift.anomaly_rate)} (1% is usual)`],
      outcomes && ["Frauds", `${count(outcomes.frauds)} (${count(outcomes.expected_frauds)} predicted)`],
      outcomes && ["Cost", `${count(outcomes.cost)} (${count(outcomes.expected_cost)} predicted)`],
    ].filter(Boolean)),
  ];
}

function shadowCard({ shadow }, isSet) {
  if (!shadow && isSet) return muted("It has no figures yet. It needs the ledger, and FRAUDGATE_MONITOR_SECONDS above 0.");
  if (!shadow) return muted("There is none. Set FRAUDGATE_SHADOW to a second bundle to compare it on live payments. It never changes a reply.");
  if (shadow.problem) return html("p", { class: "worse" }, `It is not scoring. ${shadow.problem}`);
  const larger = Math.max(shadow.cost, shadow.live_cost) || 1;
  return [
    facts([
      ["Model", `${shadow.model} ${shadow.model_version}`],
      ["Scored", `${count(shadow.scored)}${shadow.skipped ? ` (${count(shadow.skipped)} skipped)` : ""}`],
      ["Disagreed", `${count(shadow.stricter)} stricter, ${count(shadow.milder)} milder`],
    ]),
    shadow.labelled > 0 && meters([
      ["Cost in force", shadow.live_cost / larger, "", money(shadow.live_cost)],
      ["Shadow's cost", shadow.cost / larger, shadow.cost < shadow.live_cost ? "approve" : "review", money(shadow.cost)],
    ]),
    muted(shadow.labelled ? `Both on the same ${count(shadow.labelled)} payments with an outcome.` : "Costs are compared once payments have an outcome."),
  ];
}

export function showNow(now) {
  showTraffic(now);
  show("policy-problem", now.policy_problem &&
    `This replica cannot use the latest policy, so the one before it still decides. ${now.policy_problem}`);
  show("in-force", facts([
    ["Model", `${now.model} ${now.model_version}`],
    ["Policy", now.policy_version ?? "none"],
    ...costFacts(now.costs),
    ["Ledger", now.ledger ? "on" : "off"],
  ]));
  show("drift", driftCard(now.monitoring, now));
  show("shadow", shadowCard(now.monitoring, now.has_shadow));
}
