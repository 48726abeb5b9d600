// Pointer tools on the ECG paper: pan, calipers, region marking and boundary correction.

import { $, $$, tabStorage } from "./page.js";
import { getCaliperPosition, getPointerPosition, sheet, secondsToX } from "./paper.js";
import { emit, exam, on } from "./state.js";

const MIN_DRAG_PX = 3;
const GRAB_RADIUS_PX = 8;
const tools = $("#tools");
const container = $("#paper");
let regions = [];
let measurement; // the calipers: { from, to }
let drag; // while the pointer is down: { from, to, ... }

function createSvgElement(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

const containsTime = (panel, seconds) => seconds !== null && panel.start_s <= seconds && seconds <= panel.stop_s;
const getTimeRange = ({ from, to }) => [from.seconds, to.seconds].sort((a, b) => a - b);
const createTick = (panel, seconds, className, mm = 7) =>
  createSvgElement("path", { class: className, d: `M${secondsToX(panel, seconds)} ${panel.y - mm}v${2 * mm}` });

function createRegionMarks({ lead, start, end }) {
  const overlapsRegion = (p) => (!lead || p.lead === lead) && start < p.stop_s && end > p.start_s;
  return sheet.panels.filter(overlapsRegion).map((p) => {
    const [left, right] = [secondsToX(p, Math.max(start, p.start_s)), secondsToX(p, Math.min(end, p.stop_s))];
    return createSvgElement("path", { class: "marked", d: `M${left} ${p.y - p.height / 2 + 1}H${right}v${p.height - 2}H${left}z` });
  });
}

function formatMeasurement({ from, to }) {
  const ms = 1000 * Math.abs(to.seconds - from.seconds);
  const rate = ms >= 200 ? ` (${Math.round(60000 / ms)} bpm)` : "";
  return `${Math.round(ms)} ms${rate}, ${(Math.round(100 * (to.millivolts - from.millivolts)) / 100 + 0).toFixed(2)} mV`;
}

function createCaliperMarks({ from, to }) {
  const leadPanels = sheet.panels.filter((p) => p.lead === from.panel.lead && containsTime(p, from.seconds));
  // Lead II has two panels on the standard sheet; their durations distinguish them.
  const length = (p) => p.stop_s - p.start_s;
  const panel = leadPanels.find((p) => length(p) === length(from.panel)) ?? leadPanels[0];
  if (!panel) return [];
  if (to.panel !== from.panel) {
    const ends = [from, to].flatMap(({ seconds }) => sheet.panels.filter((p) => p.lead === panel.lead && containsTime(p, seconds)).map((p) => createTick(p, seconds, "", 9)));
    return [...ends, createSvgElement("text", { x: panel.x + 8, y: Math.max(panel.y - 10, 3) }, formatMeasurement({ from, to }))];
  }
  const [[x1, y1], [x2, y2]] = [from, to].map((end) => [secondsToX(panel, end.seconds), panel.y - end.millivolts * sheet.gain]);
  const [top, bottom] = [Math.min(y1, y2) - 5, Math.max(y1, y2) + 5];
  const left = Math.min(x1, x2, $("svg", container).viewBox.baseVal.width - 42);
  return [
    createSvgElement("path", { d: `M${x1} ${top}V${bottom}M${x2} ${top}V${bottom}M${x1} ${y1}H${x2}M${x2 - 1} ${y2}h2` }),
    createSvgElement("text", { x: left, y: Math.max(top - 1, 3) }, formatMeasurement({ from, to })),
  ];
}

function createBoundaryMarks() {
  return Object.keys(exam.boundaries).flatMap((name) =>
    exam.beats[name].flatMap((seconds) =>
      sheet.panels.filter((p) => containsTime(p, seconds)).map((p) => createTick(p, seconds, name.split("_")[0], name.startsWith("qrs") ? 7 : 4)),
    ),
  );
}

function drawMarks() {
  const paper = $("svg", container);
  if (!paper) return;
  const tool = tools.tool.value;
  const marks = createSvgElement("g", { class: "marks" });
  marks.append(...regions.flatMap(createRegionMarks), ...(measurement ? createCaliperMarks(measurement) : []));
  if (tool === "region" && drag) marks.append(...createRegionMarks(dragToRegion(drag)));
  if (tool === "boundaries") marks.append(...createBoundaryMarks());
  if (tool === "boundaries" && drag) {
    const [panel, seconds] = [drag.to.panel, getDraggedTime(drag)];
    const name = createSvgElement("text", { x: secondsToX(panel, seconds) + 1, y: panel.y + 11 }, exam.boundaries[drag.boundary]);
    marks.append(createTick(panel, seconds, "held", 12), name);
  }
  $(".marks", paper)?.remove();
  paper.append(marks);
  $("#reading").value = measurement ? formatMeasurement(measurement) : "";
}

function dragToRegion(dragged) {
  const [start, end] = getTimeRange(dragged).map((seconds) => Math.round(seconds * 1000) / 1000);
  return { lead: dragged.from.panel.lead, start, end };
}

/** A mark moves by the distance dragged. A missing one is inserted at the pointer. */
const getDraggedTime = ({ from, to, time }) => (time === null ? to.seconds : time + to.seconds - from.seconds);

/** Return the mark under the pointer, or the selected boundary if the nearest beat lacks it. */
function findBoundary({ seconds, panel }) {
  const selectedBoundary = tools.boundary.value;
  const defaultOffsetFromR = { p_on: -0.2, p_off: -0.1, t_off: 0.35 };
  const candidates = (selectedBoundary ? [selectedBoundary] : Object.keys(exam.boundaries)).flatMap((boundary) =>
    exam.beats[boundary].map((time, beat) => {
      const expected = time ?? (selectedBoundary ? exam.beats.r_peak[beat] + defaultOffsetFromR[boundary] : Infinity);
      return { boundary, beat, time, distance: Math.abs(expected - seconds) };
    }),
  );
  const nearest = candidates.reduce((a, b) => (b.distance < a.distance ? b : a));
  const distancePx = nearest.distance * panel.mm_per_s * $("svg", container).getScreenCTM().a;
  return distancePx <= GRAB_RADIUS_PX || (selectedBoundary && nearest.time === null) ? nearest : undefined;
}

container.addEventListener("pointerdown", (event) => {
  if (event.button || !event.target.closest("svg")) return;
  const from = getPointerPosition(event);
  const boundary = tools.tool.value === "boundaries" ? !exam.pending && findBoundary(from) : {};
  if (!boundary) return;
  container.setPointerCapture(event.pointerId);
  drag = { from, to: from, startX: event.clientX, ...boundary };
  if (tools.tool.value === "calipers") measurement = undefined;
  drawMarks();
});
container.addEventListener("pointermove", (event) => {
  if (!drag) return;
  if (tools.tool.value === "move") return container.scrollBy(-event.movementX, -event.movementY);
  drag.to = tools.tool.value === "calipers" ? getCaliperPosition(event, drag.from) : getPointerPosition(event, drag.from.panel);
  if (tools.tool.value === "calipers") measurement = drag;
  drawMarks();
});
container.addEventListener("pointerup", ({ clientX }) => {
  if (!drag) return;
  const isDragged = Math.abs(clientX - drag.startX) >= MIN_DRAG_PX;
  if (tools.tool.value === "region" && isDragged) emit("marked", dragToRegion(drag));
  if (tools.tool.value === "boundaries" && (isDragged || drag.time === null)) {
    emit("corrected", { boundary: drag.boundary, beat: drag.beat, seconds: getDraggedTime(drag), every_beat: tools.every.checked });
  }
});
container.addEventListener("lostpointercapture", () => {
  drag = undefined;
  drawMarks();
});

export function selectTool(tool) {
  if (drag || !$(`[name=tool][value=${tool}]`, tools)) return;
  tools.tool.value = container.dataset.tool = tool;
  for (const controls of $$("[data-tool]", tools)) controls.hidden = controls.dataset.tool !== tool;
  tabStorage.set("tool", { key: exam.key, tool });
  drawMarks();
}

tools.addEventListener("change", () => selectTool(tools.tool.value));
for (const button of $$("[data-absent]")) {
  button.onclick = () =>
    emit("corrected", { boundary: button.dataset.absent, beat: exam.beats.typical.indexOf(true), seconds: null });
}
on("drawn", drawMarks);
on("regions", (newRegions) => {
  regions = newRegions;
  drawMarks();
});

const saved = tabStorage.get("tool");
// Default to panning on touch screens, so that the page still scrolls.
selectTool(matchMedia("(pointer: coarse)").matches ? "move" : "calipers");
if (saved.key === exam.key) selectTool(saved.tool);
