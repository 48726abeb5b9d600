// Uploads dropped files in batches, without splitting a record's files across batches.

import { $, $$, fetchJson, createElement } from "./page.js";

const MAX_BATCH_FILES = 100;
const MAX_BATCH_BYTES = ($("#drop").dataset.limitMb * 1e6) / 5;
const stripExtension = (path) => path.replace(/\.[^./]*$/, "");

async function listFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    return [{ path: entry.fullPath.slice(1), file: await new Promise((...callbacks) => entry.file(...callbacks)) }];
  }
  const reader = entry.createReader();
  const fileLists = [];
  for (let children; (children = await new Promise((...callbacks) => reader.readEntries(...callbacks))).length; ) {
    for (const child of children) fileLists.push(await listFiles(child));
  }
  return fileLists.flat();
}

/** Group files that share a stem or that a WFDB header references (union-find). */
async function groupByRecord(items) {
  const parents = new Map();
  const findRoot = (key) => (parents.has(key) ? findRoot(parents.get(key)) : key);
  for (const { path, file } of items.filter(({ path }) => /\.hea$/i.test(path))) {
    const directory = path.replace(/[^/]*$/, "");
    for (const [, name] of (await file.slice(0, 1e6).text()).matchAll(/^(?:\S*\/)?([^\s#~/]+)/gm)) {
      const [part, whole] = [findRoot(stripExtension(directory + name)), findRoot(stripExtension(path))];
      if (part !== whole) parents.set(part, whole);
    }
  }
  return [...Map.groupBy(items, ({ path }) => findRoot(stripExtension(path))).values()];
}

function* splitIntoBatches(records) {
  let [batch, files, bytes] = [[], 0, 0];
  for (const record of records) {
    const size = record.reduce((sum, { file }) => sum + file.size, 0);
    if (batch.length && (files + record.length > MAX_BATCH_FILES || bytes + size > MAX_BATCH_BYTES)) {
      yield batch;
      [batch, files, bytes] = [[], 0, 0];
    }
    batch.push(record);
    files += record.length;
    bytes += size;
  }
  if (batch.length) yield batch;
}

async function uploadBatch(batch, fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value.trim()) form.append(name, value);
  for (const { path, file } of batch.flat()) form.append("files", file, path);
  return fetchJson("/api/exams", "POST", form).catch(({ payload, message }) =>
    payload?.refused ? payload : { exams: [], refused: batch.map(([{ path }]) => ({ name: path, reason: message })) },
  );
}

export function initUploads(onBatchDone) {
  let queue = Promise.resolve();
  let pendingCount = 0;
  let rejections = []; // Displayed rejections, each with its record and patient code.

  async function uploadItems(items, fields) {
    const totals = { files: 0, added: 0, duplicates: 0 };
    const [refusals, notes] = [[], []];
    const coded = fields.patient.trim() && ` with the patient code ${fields.patient.trim()}`;
    $("#progress").textContent = `Sending ${items.length} files.`;
    for (const batch of splitIntoBatches(await groupByRecord(items))) {
      const { exams, refused } = await uploadBatch(batch, fields);
      const findRecord = (name) => batch.find((record) => record.some(({ path }) => path.replace(/\s+/g, " ").trim() === name.replace(/\s+/g, " ").trim())) ?? [];
      refusals.push(...refused.map((refusal) => ({ ...refusal, record: findRecord(refusal.name), patient: fields.patient })));
      notes.push(...exams.filter(({ note }) => note).map(({ name, note }) => createElement("li", {}, `${name}: ${note}`)));
      $("#notes").replaceChildren(...notes);
      totals.files += batch.flat().length;
      for (const { duplicate } of exams) totals[duplicate ? "duplicates" : "added"] += 1;
      $("#progress").textContent =
        `${totals.files} of ${items.length} files sent: ${totals.added} new${coded}, ` +
        `${totals.duplicates} already here, ${refusals.length} refused.`;
      await onBatchDone();
    }
    showRefused([...rejections, ...refusals]);
  }

  /** List rejected files with checkboxes, since they may need different fs, unit or leads. */
  function showRefused(refusals, isFinal = true) {
    rejections = refusals;
    const createCheckbox = () => createElement("input", { type: "checkbox", checked: rejections.length === 1 });
    const createListItem = ({ name, reason }) => createElement("li", {}, createElement("label", {}, createCheckbox(), createElement("b", {}, name), `: ${reason}`));
    $("#refused").replaceChildren(...rejections.map(createListItem));
    $("#again").hidden = !rejections.length;
    // The fields persist until no file is refused, since a file may lack several of them.
    if (isFinal && !rejections.length && pendingCount <= 1) $("#again").reset();
  }

  function enqueue(items, fields = { patient: $("#patient").value }) {
    // Clear the field, so that the next upload does not inherit this patient code.
    $("#patient").value = "";
    pendingCount += 1;
    queue = queue
      .then(async () => uploadItems(await items, fields))
      .catch((error) => ($("#progress").textContent = `The upload stopped: ${error.message}`))
      .finally(() => (pendingCount -= 1));
  }

  const toUploadItems = (files) => [...files].map((file) => ({ path: file.name, file }));
  $("#choose").onclick = () => $("#files").click();
  $("#files").onchange = ({ target }) => {
    enqueue(toUploadItems(target.files));
    target.value = "";
  };
  $("#again").onsubmit = (event) => {
    event.preventDefault();
    const boxes = $$("#refused input");
    const selected = rejections.filter((_, index) => boxes[index].checked);
    if (!selected.length) return;
    // A code typed after the refusal replaces the one of the first attempt.
    const typedPatient = $("#patient").value.trim();
    const groups = Map.groupBy(selected, (refusal) => typedPatient || refusal.patient);
    const options = Object.fromEntries(new FormData(event.target));
    for (const [patient, group] of groups) enqueue(group.flatMap(({ record }) => record), { ...options, patient });
    showRefused(rejections.filter((refusal) => !selected.includes(refusal)), false);
  };
  $("#tick-all").onclick = () => $$("#refused input").forEach((checkbox) => (checkbox.checked = true));
  for (const kind of ["dragover", "dragleave", "drop"]) {
    addEventListener(kind, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", kind === "dragover");
    });
  }
  addEventListener("drop", ({ dataTransfer }) => {
    const items = [...dataTransfer.items].filter(({ kind }) => kind === "file");
    const fileLists = items.map((item) => (item.webkitGetAsEntry() ? listFiles(item.webkitGetAsEntry()) : toUploadItems([item.getAsFile()])));
    if (fileLists.length) enqueue(Promise.all(fileLists).then((lists) => lists.flat()));
  });
  addEventListener("beforeunload", (event) => pendingCount && event.preventDefault());
}
