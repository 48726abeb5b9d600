import { $, $$, formatLocalTimes, bindShortcuts, sleep } from "./page.js";
import { initUploads } from "./upload.js";

const BUSY_POLL_MS = 1000;
const IDLE_POLL_MS = 5000;
const getRows = () => $$("#rows tbody tr");
let selectedId; // If undefined, the first row is selected.
let renderedHtml;

const getSelectedRow = () => getRows().find((row) => row.dataset.id === selectedId) ?? getRows()[0];

function highlightSelection() {
  const selected = getSelectedRow();
  for (const row of getRows()) row.classList.toggle("current", row === selected);
  formatLocalTimes();
}

function moveSelection(step) {
  const row = getRows()[getRows().indexOf(getSelectedRow()) + step];
  if (row) $("a", row).focus();
}

async function refreshRows() {
  const response = await fetch(`/rows${location.search}`).catch(() => null);
  if (response?.status === 401) location.reload();
  const html = response?.ok ? await response.text() : renderedHtml;
  if (html === renderedHtml) return;
  const hadFocus = document.activeElement.matches("#rows tbody a");
  $("#rows").innerHTML = renderedHtml = html;
  highlightSelection();
  if (hadFocus && getSelectedRow()) $("a", getSelectedRow()).focus({ preventScroll: true });
}

$("#rows").addEventListener("focusin", ({ target }) => {
  selectedId = target.closest("tr")?.dataset.id ?? selectedId;
  highlightSelection();
});
$("#rows").addEventListener("click", ({ target }) => {
  if (!target.closest("a") && getSelection().isCollapsed) target.closest("tbody tr")?.querySelector("a").click();
});
bindShortcuts({
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  ArrowDown: () => moveSelection(1),
  ArrowUp: () => moveSelection(-1),
  Enter: ({ target }) => !target.matches("a, button") && getSelectedRow()?.querySelector("a").click(),
  n: () => $("a[rel=next]")?.click(),
  p: () => $("a[rel=prev]")?.click(),
  "/": () => $("#search").select(),
  u: () => $("#files").click(),
});
initUploads(refreshRows);
highlightSelection();
for (let waitedMs = 0; ; waitedMs += BUSY_POLL_MS) {
  await sleep(BUSY_POLL_MS);
  if (!document.hidden && ($("[data-busy]") || waitedMs % IDLE_POLL_MS === 0)) await refreshRows();
}
