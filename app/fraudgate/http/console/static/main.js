// Asks for the key, polls the Now panel, and opens the others whenever the service's settings have changed.

import { call, storeKey, storedKey } from "./api.js";
import { openCosts } from "./costs.js";
import { showNow } from "./now.js";
import { openReview } from "./review.js";
import { openTrial } from "./trial.js";
import { byId, show } from "./view.js";

const POLL_MS = 2000;
const WRONG_KEY = "That is not an admin key. Use one from FRAUDGATE_ADMIN_KEYS; a scoring key does not open the console.";
const main = document.querySelector("main");
let opened = {};
let timer;

function showState(kind, text, outage = "") {
  byId("state").className = `badge ${kind}`;
  show("state", text);
  show("outage", outage);
  main.classList.toggle("stale", text === "No answer");
}

function lock(message) {
  storeKey(null);
  opened = {};
  main.hidden = byId("forget").hidden = true;
  byId("unlock").hidden = false;
  showState("", "Locked");
  show("key-error", message);
  byId("key").focus();
}

function openOnChange(panel, facts, open) {
  if (opened[panel] !== JSON.stringify(facts)) open();
  opened[panel] = JSON.stringify(facts);
}

function display(now) {
  main.hidden = false;
  byId("unlock").hidden = true;
  byId("forget").hidden = !storedKey();
  if (now.unready) showState("decline", "Not ready", `${now.unready} Payments may be refused with a 503. See the service's log.`);
  else showState("approve", "Ready");
  showNow(now);
  // An empty panel opens again when its first data arrives. A full one stays still under the reader's hand.
  const made = Object.entries(now.traffic.decisions_since_start).filter(([, count]) => count).map(([name]) => name);
  const inForce = [now.costs, now.policy_version, now.actions, now.ledger];
  openOnChange("trial", [now.model, now.model_version, inForce], openTrial);
  openOnChange("costs", [inForce, now.has_amount, made.length > 0], () => openCosts(now));
  openOnChange("review", [now.ledger, now.actions, made.some((name) => name !== "approve")], () => openReview(now));
}

async function poll() {
  try {
    if (!document.hidden || main.hidden) display(await call("admin/now"));
  } catch (failure) {
    if (failure.status === undefined) throw failure;
    if (failure.status === 401) return lock(storedKey() ? WRONG_KEY : "");
    showState("decline", "No answer", `${failure.message} This page keeps trying.`);
  }
  clearTimeout(timer);
  timer = setTimeout(poll, POLL_MS);
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  byId("key").value = "";
  if (!/^[ -~]+$/.test(key)) return lock(WRONG_KEY);
  storeKey(key);
  poll();
});

byId("forget").addEventListener("click", () => {
  storeKey(null);
  location.reload();
});

poll();
