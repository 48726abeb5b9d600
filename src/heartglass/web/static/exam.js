import { $, $$, createElement, fetchJson, formatLocalTimes, bindShortcuts, isTextField, sleep, showError } from "./page.js";
import { setPaperWidth, initPaper, stepSetting } from "./paper.js";
import { initReviewForm } from "./review.js";
import { exam, on } from "./state.js";
import { selectTool } from "./tools.js";
import { initSliders } from "./whatif.js";

const POLL_INTERVAL_MS = 300;
const CLAIM_INTERVAL_MS = 20_000;
const IDLE_TIMEOUT_MS = 300_000;
const url = `/api/exams/${exam.id}`;
let lastInputMs = Date.now();

async function reloadWhenAnalysed() {
  exam.pending = true;
  $("#waiting").hidden = false;
  for (let state = "queued"; state === "queued" || state === "triaged"; ) {
    await sleep(POLL_INTERVAL_MS);
    ({ state } = await fetchJson(url).catch((error) => (error.payload ? {} : { state })));
  }
  // A reload would drop the focus, and the next keystrokes with it.
  $("#waiting").textContent = "The analysis is ready. It is shown when you leave the text field (Esc).";
  while (isTextField(document.activeElement)) await sleep(POLL_INTERVAL_MS);
  location.reload();
}

/** Send a change with this page's revision. A refusal is shown with a link to the current exam. */
async function sendChange(path, method, body, onSuccess) {
  try {
    await fetchJson(`${url}${path}`, method, body && { ...body, revision: exam.revision });
    onSuccess();
  } catch (error) {
    showError($("#change-problem"), error);
    if (error.payload?.changes) $("#change-problem").append(" ", createElement("a", { href: location.pathname }, "Show the current exam"));
    $("#change-problem").scrollIntoView({ block: "nearest" });
  }
}

async function renewClaim() {
  if (document.hidden || Date.now() - lastInputMs > IDLE_TIMEOUT_MS) return;
  const current = await fetchJson(`${url}/claim`, "POST").catch(() => null);
  if (!current) return;
  const holder = current.claimed_by !== exam.reader && current.claimed_by;
  const hasChanged = current.revision !== exam.revision && !exam.pending;
  $("#claim").textContent = hasChanged ? "This exam has changed. Reload the page; your draft is kept." : `${holder} is reading this exam.`;
  $("#claim").hidden = !hasChanged && !holder;
}

async function loadComparison(container) {
  try {
    container.innerHTML = (await fetchJson(`/exams/${exam.id}/comparison`)).html;
    formatLocalTimes();
  } catch (error) {
    showError(container, error);
  }
}

on("corrected", (change) => sendChange("/corrections", "POST", change, reloadWhenAnalysed));
on("drawn", ({ speed, gain }) => {
  for (const link of $$("a[data-scaled]")) {
    const target = new URL(link.href);
    for (const [name, value] of Object.entries({ speed, gain })) target.searchParams.set(name, value);
    link.href = target;
  }
});
for (const button of $$("[data-again]")) button.onclick = () => sendChange("/analyses", "POST", {}, reloadWhenAnalysed);
$("#undo")?.addEventListener("click", () => sendChange("/analyses", "POST", { restore: exam.previousAnalysis }, reloadWhenAnalysed));
$("#remove")?.addEventListener("click", () => {
  if (confirm(`Remove exam ${exam.id} and its signal permanently?`)) sendChange(`?revision=${exam.revision}`, "DELETE", undefined, () => location.assign("/"));
});
$("#patient-form").onsubmit = (event) => {
  event.preventDefault();
  sendChange("", "PATCH", { patient: event.target.patient.value }, () => location.reload());
};
bindShortcuts({
  n: () => $("#skip").click(),
  w: () => location.assign("/"),
  "Ctrl+p": () => Boolean($("#pdf")) && $("#pdf").click(),
  "+": () => stepSetting("zoom", 1, false),
  "=": () => stepSetting("zoom", 1, false),
  "-": () => stepSetting("zoom", -1, false),
  g: () => stepSetting("gain", 1),
  v: () => stepSetting("speed", 1),
  e: () => stepSetting("evidence", 1),
  m: () => selectTool("calipers"),
  r: () => selectTool("region"),
  b: () => selectTool("boundaries"),
});
for (const type of ["pointermove", "pointerdown", "keydown"]) addEventListener(type, () => (lastInputMs = Date.now()));
addEventListener("visibilitychange", renewClaim);
setInterval(renewClaim, CLAIM_INTERVAL_MS);

$$("svg.paper").forEach(setPaperWidth);
formatLocalTimes();
initReviewForm($("#review"));
if ($("#what-if")) initSliders($("#what-if"));
await initPaper();
if (exam.pending) reloadWhenAnalysed();
if ($("#comparison")) loadComparison($("#comparison"));
