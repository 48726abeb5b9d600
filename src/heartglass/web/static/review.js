// The review form: statements, comment, regions, rating and signature.

import { hasStoredDraft, listChanges, loadDraft, removeDraft, storeDraft } from "./draft.js";
import { $, $$, fetchJson, createElement, bindShortcuts, showError } from "./page.js";
import { sheet } from "./paper.js";
import { emit, exam, on } from "./state.js";
import { initStatementEditor } from "./statements.js";

export function initReviewForm(form) {
  const draft = loadDraft();
  const errorBox = $("#review-problem");
  const getCodes = () => draft.statements.map(({ code }) => code).filter((code) => code && !["ABNORMAL", "BORDERLINE", "UNDETERMINED"].includes(code));
  const renderStatements = initStatementEditor(draft, () => {
    renderRegions();
    saveDraft();
  });

  function saveDraft() {
    storeDraft(draft);
    emit("regions", draft.regions);
    $("#discard").hidden = false;
    showError(errorBox);
  }

  function createRegionRow(region) {
    const row = $("#region").content.cloneNode(true);
    const labels = new Set([...getCodes(), region.label].filter(Boolean));
    $("[data-field=label]", row).append(...[...labels].map((value) => createElement("option", { value }, exam.labels[value] ?? value)));
    region.label ??= [...labels][0];
    for (const input of $$("[data-field]", row)) {
      input.value = region[input.dataset.field] ?? "";
      input.oninput = () => (region[input.dataset.field] = input.type === "number" ? input.valueAsNumber : input.value || null);
    }
    $("button", row).onclick = () => {
      draft.regions.splice(draft.regions.indexOf(region), 1);
      renderRegions();
      saveDraft();
    };
    return row;
  }

  function renderRegions() {
    $("#regions").replaceChildren(...draft.regions.map(createRegionRow));
  }

  function addRegion(region) {
    const shaded = exam.findings[$("[name=evidence]")?.value]?.label;
    draft.regions.push({ label: getCodes().includes(shaded) ? shaded : getCodes()[0], ...region });
    renderRegions();
    saveDraft();
  }

  function renderChanges() {
    const changes = listChanges(draft);
    $("#changes ul").replaceChildren(...changes.map(({ text }) => createElement("li", {}, `${text}.`)));
    $("#changes").hidden = !changes.length;
    if (changes.length) $("#changes").scrollIntoView({ block: "nearest" });
  }

  function findObstacle() {
    if (exam.pending) return "The analysis is not on this page yet. Sign when it is shown.";
    if (listChanges(draft).length) return "Nothing was saved. Read the changes above, then keep or discard your draft.";
    const { patient } = $("#patient-form");
    if (patient.value.trim() !== patient.defaultValue) return "The patient code is not stored yet. Press Set beside it first.";
    if ($("#add").value.trim()) return `"${$("#add").value.trim()}" is not added yet. Choose it from the list, or clear the field.`;
  }

  async function submitReview() {
    if ($("#save").disabled) return;
    if (findObstacle()) return showError(errorBox, new Error(findObstacle()));
    $("#save").disabled = true;
    const { softwareStatements, revision, statements, ...fields } = draft;
    const review = { revision, statements, ...fields, analysis_id: exam.analysis, speed: sheet.speed, gain: sheet.gain };
    try {
      if (exam.blinded) await fetchJson(`/api/exams/${exam.id}/first-read`, "POST", { revision, statements });
      else await fetchJson(`/api/exams/${exam.id}/reviews`, "POST", review);
      removeDraft();
      if (exam.blinded || exam.review) location.reload();
      else location.assign("/next");
    } catch (error) {
      saveDraft();
      // The reloaded page shows the exam as it is now, with the changes next to the draft.
      if (error.payload?.changes) {
        storeDraft({ ...draft, wasRefused: true });
        return location.reload();
      }
      showError(errorBox, error);
      $("#save").disabled = false;
    }
  }

  form.addEventListener("input", ({ target }) => {
    if (target.name === "rating") draft.rating = Number(target.value);
    Object.assign(draft, { comment: form.comment.value, unreadable: form.unreadable.checked });
    saveDraft();
  });
  // Prevent implicit submission on Enter, since a signature cannot be undone.
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target.matches("input, .statement textarea")) event.preventDefault();
  });
  form.onsubmit = (event) => {
    event.preventDefault();
    submitReview();
  };
  $("#keep-draft").onclick = () => {
    draft.revision = exam.revision;
    saveDraft();
    renderChanges();
  };
  $("#discard").onclick = () => {
    if (!confirm("Discard your draft of this exam?")) return;
    removeDraft();
    location.reload();
  };
  $("#add-region").onclick = () => addRegion({ lead: null, start: 0, end: Math.min(1, exam.seconds) });
  on("marked", addRegion);

  const setRating = ({ key }) => $(`[name=rating][value="${key}"]`, form)?.click();
  // No unmodified key signs or edits a statement, so text typed outside a field cannot do so.
  bindShortcuts({
    f: () => $("#add").focus(),
    t: () => form.comment.focus(),
    "Ctrl+Enter": (event) => event.repeat || submitReview(),
    ...Object.fromEntries([1, 2, 3, 4, 5].map((key) => [key, setRating])),
  });

  if (draft.wasRefused) showError(errorBox, new Error("Nothing was saved, because the exam had changed. Your draft is kept."));
  delete draft.wasRefused;
  if (hasStoredDraft()) storeDraft(draft);
  if (form.rating) form.rating.value = draft.rating;
  form.comment.value = draft.comment;
  form.unreadable.checked = draft.unreadable;
  $("#discard").hidden = !hasStoredDraft();
  renderStatements();
  renderRegions();
  renderChanges();
  emit("regions", draft.regions);
}
