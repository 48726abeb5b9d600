// The what-if sliders. Only changed values are sent, since one edit also affects other intervals.

import { $, $$, createElement, showError } from "./page.js";
import { emit, on } from "./state.js";

export function initSliders(form) {
  const sliders = $$("input[name]", form);
  const defaultNote = $("#achieved").textContent;
  const isChanged = (slider) => slider.valueAsNumber !== Number(slider.defaultValue);

  function updateLabels() {
    for (const slider of sliders) {
      slider.nextElementSibling.value = `${slider.value} ${slider.dataset.unit}`;
      slider.nextElementSibling.classList.toggle("changed", isChanged(slider));
    }
    $("#as-recorded").hidden = !sliders.some(isChanged);
  }

  function resetStSlider() {
    if (!form.st) return;
    const level = Number(form.leads.selectedOptions[0].dataset.level);
    Object.assign(form.st, { min: Math.min(-0.6, level), max: Math.max(0.6, level) });
    form.st.value = form.st.defaultValue = level;
  }

  function emitChanges() {
    $("#edit-problem").hidden = true;
    updateLabels();
    const changes = Object.fromEntries(sliders.filter(isChanged).map(({ name, value }) => [name, value]));
    emit("edited", "st" in changes ? { ...changes, leads: form.leads.value } : changes);
  }

  function showOutputs(outputs, note) {
    const createRow = ({ name, before, after, flipped }) =>
      createElement(
        "tr",
        {},
        createElement("td", {}, `${name} `, flipped ? createElement("span", { className: "badge warn" }, "call changes") : ""),
        ...[before, after].map((text) => createElement("td", { className: "number" }, text)),
      );
    $("#outputs").replaceChildren(...outputs.map(createRow));
    $("table", form).hidden = !outputs.length;
    $("#achieved").textContent = note;
  }

  form.addEventListener("input", ({ target }) => {
    if (target === form.leads) resetStSlider();
    emitChanges();
  });
  $("#as-recorded").onclick = () => {
    for (const slider of sliders) slider.value = slider.defaultValue;
    emitChanges();
  };
  on("drawn", ({ outputs = [], note = defaultNote }) => showOutputs(outputs, note));
  on("edit-rejected", ({ error, changes }) => {
    if (changes.leads) form.leads.value = changes.leads;
    resetStSlider();
    for (const slider of sliders) slider.value = changes[slider.name] ?? slider.defaultValue;
    updateLabels();
    showError($("#edit-problem"), error);
  });
  resetStSlider();
  updateLabels();
}
