// The reader's draft. It persists across reloads, and records the revision that it was begun on.

import { tabStorage } from "./page.js";
import { exam } from "./state.js";

const STORAGE_KEY = `draft ${exam.key}`;

/** An amendment starts from the newest review, and a blind read continues from the first read. */
function createInitialDraft() {
  const { review, firstRead } = exam;
  const ownFirstRead = firstRead?.reader === exam.reader ? firstRead : null;
  return structuredClone({
    revision: exam.revision,
    statements: (review ?? ownFirstRead ?? exam).statements,
    // A separate copy: structuredClone would keep the two fields as one array.
    softwareStatements: structuredClone(exam.statements),
    comment: review?.comment ?? "",
    unreadable: review?.unreadable ?? false,
    rating: review?.reader === exam.reader ? review.rating : null,
    regions: review?.regions ?? [],
  });
}

/** Apply a new analysis to the software's lines that the reader has left as they were. */
function rebaseDraft(draft) {
  const previous = draft.softwareStatements;
  const isSame = (a, b) => (a.code ? a.code === b.code : a.text === b.text);
  if (JSON.stringify(draft.statements) === JSON.stringify(previous) && !exam.review && !exam.firstRead) {
    draft.statements = structuredClone(exam.statements);
  } else {
    for (const statement of draft.statements.filter(({ text }) => previous.some((old) => old.text === text))) {
      statement.text = exam.statements.find((other) => isSame(other, statement))?.text ?? statement.text;
    }
  }
  draft.softwareStatements = exam.statements;
  // The reader's own corrections need no acknowledgement, unless an edited draft now lacks a line.
  const isOwn = ({ kind, reader }) => kind === "analysis" || (reader === exam.reader && kind !== "review");
  const lacksNewLine = exam.statements.some((line) => ![...previous, ...draft.statements].some((other) => isSame(line, other)));
  if (listChanges(draft).every(isOwn) && !lacksNewLine) draft.revision = exam.revision;
  return draft;
}

export const listChanges = (draft) => exam.events.filter(({ revision }) => revision > draft.revision);
export const hasStoredDraft = () => "revision" in tabStorage.get(STORAGE_KEY);
export const loadDraft = () => (hasStoredDraft() ? rebaseDraft(tabStorage.get(STORAGE_KEY)) : createInitialDraft());
export const storeDraft = (draft) => tabStorage.set(STORAGE_KEY, draft);
export const removeDraft = () => tabStorage.remove(STORAGE_KEY);
