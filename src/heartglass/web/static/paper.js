// The server-rendered ECG paper, and conversion between its coordinates (mm) and time and voltage.

import { $, fetchJson, tabStorage, showError } from "./page.js";
import { emit, exam, on } from "./state.js";

const STANDARD_WIDTH_MM = 260;
const MIN_PX_PER_MM = 2.8;
const settings = $("#paper-settings");
const container = $("#paper");
let changes = {};
let drawnChanges = {};
let [isFetching, isStale] = [false, false];

export let sheet = { panels: [] };

export const secondsToX = (panel, seconds) => panel.x + (seconds - panel.start_s) * panel.mm_per_s;

/** Return the time and voltage at the pointer, in `fixedPanel` or else in the nearest panel. */
export function getPointerPosition(event, fixedPanel) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform($("svg", container).getScreenCTM().inverse());
  const distance = (p) => Math.abs(y - p.y) + 10 * Math.max(p.x - x, x - secondsToX(p, p.stop_s), 0);
  const panel = fixedPanel ?? sheet.panels.reduce((a, b) => (distance(b) < distance(a) ? b : a));
  const seconds = panel.start_s + (x - panel.x) / panel.mm_per_s;
  return { panel, seconds: Math.min(Math.max(seconds, 0), exam.seconds), millivolts: (panel.y - y) / sheet.gain };
}

/** Return the position of a caliper's second point, which may be on another row of a wrapped strip. */
export function getCaliperPosition(event, from) {
  const [sameRow, nearest] = [getPointerPosition(event, from.panel), getPointerPosition(event)];
  const { panel } = nearest;
  const isContinuation = panel.x === from.panel.x && (panel.start_s >= from.panel.stop_s - 1e-3 || panel.stop_s <= from.panel.start_s + 1e-3);
  if (!isContinuation) return sameRow;
  // A drag to the peak of a tall wave also ends near another row, but not on its baseline.
  const [sameRowS, nearestS] = [sameRow, nearest].map(({ seconds }) => Math.abs(seconds - from.seconds));
  return nearestS < sameRowS || (sameRowS > 0.5 && Math.abs(nearest.millivolts * sheet.gain) < 4) ? nearest : sameRow;
}

export function setPaperWidth(svg) {
  svg.style.setProperty("--mm", svg.viewBox.baseVal.width);
}

function applyZoom() {
  const pxPerMm = Math.max(container.clientWidth / STANDARD_WIDTH_MM, MIN_PX_PER_MM);
  container.style.setProperty("--px-per-mm", pxPerMm * settings.zoom.value);
}

/** Keeps at most one request in flight, and coalesces slider input to the latest value. */
async function redraw() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    const fields = { ...Object.fromEntries(new FormData(settings)), ...changes, analysis_id: exam.analysis, zoom: null };
    const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
    const requestedChanges = changes;
    try {
      showDrawing(await fetchJson(`/exams/${exam.id}/tracing?${query}`), fields.evidence);
      drawnChanges = requestedChanges;
      showError($("#problem"));
    } catch (error) {
      // A newer request supersedes this one. Otherwise, reset the controls to what is drawn.
      if (isStale) continue;
      if (requestedChanges !== drawnChanges && error.payload) {
        changes = drawnChanges;
        isStale = true;
        emit("edit-rejected", { error, changes });
      } else {
        for (const name of ["speed", "gain"]) settings[name].value = sheet[name] ?? settings[name].value;
        showError($("#problem"), error);
      }
    }
  }
  isFetching = false;
}

function showDrawing(drawing, evidence) {
  const { scrollLeft, scrollTop } = container;
  sheet = drawing;
  container.innerHTML = drawing.svg;
  setPaperWidth($("svg", container));
  applyZoom();
  container.scrollTo(scrollLeft, scrollTop);
  $("#scale").textContent = `${drawing.speed} mm/s, ${drawing.gain} mm/mV.`;
  $("#about-edit").hidden = !drawing.outputs;
  $("#about-evidence").hidden = !evidence || Boolean(drawing.outputs);
  if (settings.start) $("#start").value = `${drawing.start.toFixed(1)} s`;
  emit("drawn", drawing);
}

function goToEvidence() {
  const finding = exam.findings[settings.evidence?.value];
  if (settings.start && finding) settings.start.value = finding.start_s;
}

/** Move the selection of the setting `name` by `step` options. */
export function stepSetting(name, step, wrap = true) {
  const select = settings[name];
  if (!select) return;
  const index = select.selectedIndex + step;
  select.selectedIndex = wrap ? index % select.length : Math.min(Math.max(index, 0), select.length - 1);
  select.dispatchEvent(new Event("input", { bubbles: true }));
}

settings.addEventListener("input", ({ target }) => {
  if (target.name === "evidence") goToEvidence();
  if (target.name === "zoom") applyZoom();
  else redraw();
});
// Settings are restored only for the same exam, so the next one opens at the standard gain.
addEventListener("pagehide", () => {
  const { speed, gain, zoom, layout, start } = Object.fromEntries(new FormData(settings));
  tabStorage.set("paper", { key: exam.key, speed, gain, zoom, layout, start, scroll: [container.scrollLeft, container.scrollTop] });
});
addEventListener("resize", applyZoom);
on("edited", (newChanges) => {
  changes = newChanges;
  redraw();
});

export async function initPaper() {
  const saved = tabStorage.get("paper");
  const { scroll = [0, 0], ...savedSettings } = saved.key === exam.key && !exam.pending ? saved : {};
  goToEvidence();
  for (const [name, value] of Object.entries({ speed: exam.review?.speed ?? 25, gain: exam.review?.gain ?? 10, ...savedSettings })) {
    const control = settings.elements[name];
    if (control?.options && ![...control.options].some((option) => option.value === String(value))) control.add(new Option(value));
    if (control) control.value = value;
  }
  await redraw();
  container.scrollTo(...scroll);
}
