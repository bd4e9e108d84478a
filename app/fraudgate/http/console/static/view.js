// Building elements and wording numbers. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(2).filter((child) => child || child === 0);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// What has not changed is left alone, so that a refresh keeps a selection and is not read out again.
export function show(id, ...children) {
  const target = byId(id);
  const next = filled(target.cloneNode(), {}, children);
  if (!next.isEqualNode(target)) target.replaceChildren(...next.childNodes);
}

export const count = (value, decimals = 0) => value.toLocaleString("en", { maximumFractionDigits: decimals });
export const figures = (value, digits = 3) => value.toLocaleString("en", { maximumSignificantDigits: digits });
export const money = (value) => value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const moment = (iso) => `${iso.slice(0, 10)} ${iso.slice(11, 19)} UTC`;

// Rounding must not make a probability look certain.
export function percent(share) {
  if (share > 0 && share < 1e-6) return "<0.0001%";
  if (share < 1 && share > 0.999) return ">99.9%";
  return `${figures(100 * share, share < 0.01 ? 2 : 3)}%`;
}

export const muted = (...children) => html("p", { class: "muted" }, ...children);
export const badge = (kind, text = kind) => html("span", { class: `badge ${kind}` }, text);
export const figure = (value, unit) => html("p", { class: "figure" }, html("b", {}, value), " ", html("span", {}, unit));

export const bar = (share, kind = "") =>
  html("div", { class: "bar" }, html("i", { class: kind, style: { width: `${100 * Math.min(share, 1)}%` } }));

export const facts = (pairs) =>
  html("dl", {}, pairs.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

export const row = (name, ...cells) =>
  html("tr", {}, html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell)));

// A zero is left out where it is the default. The challenge's variables have none.
export const costFacts = (costs) =>
  Object.entries(costs).filter(([name, value]) => value || (value === 0 && name.includes("CHALLENGE")))
    .map(([name, value]) => [name, figures(value, 10)]);

export const chance = (probability) => (probability === null ? "No probability" : percent(probability));

// Where each action other than approving begins, lowest first. A challenge's band can lie on either side of a review's.
export const bands = (result) => [
  ["challenge", "Challenged above", result.challenge_threshold],
  ["review", "Reviewed above", result.review_threshold],
  ["decline", "Declined above", result.threshold],
].filter(([, , from]) => from != null).sort((a, b) => a[2] - b[2]);

const LISTS = new Map([["block", "The block list"], ["allow", "The allow list"]]);

export const steeringFacts = ({ rule, segment }) =>
  [rule && ["Decided by", LISTS.get(rule) ?? `Rule ${rule}`], segment && ["Segment", segment]].filter(Boolean);

export const LEDGER_OFF = "The ledger is off, so no decision is recorded. Set FRAUDGATE_LEDGER to a path or a URL to use this.";
