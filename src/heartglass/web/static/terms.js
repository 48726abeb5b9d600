// Matches typed text to statement codes. Only whole words or their beginnings match.

import { exam } from "./state.js";

const MAX_MATCH_COUNT = 8;
const normalizeText = (text) => text.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, " ").trim();
const stripCertainty = (text) => normalizeText(text).replace(/^(possible|probable) /, "");
const ENTRIES = Object.entries(exam.labels).map(([code, name]) => ({
  code,
  name,
  terms: [name, code, ...(exam.aliases[code] ?? [])].map(normalizeText),
}));

export const startsWithWords = (text, prefix) => `${stripCertainty(text)} `.startsWith(`${stripCertainty(prefix)} `);

/** Return the code whose name or abbreviation begins `text`, as in "AF with rapid response". */
export function findLeadingCode(text) {
  const getMatchLength = ({ code, terms }) =>
    // "Normal axis" is not "Normal ECG", so that code needs its whole name.
    Math.max(0, ...(code === "NORM" ? terms.slice(0, 1) : terms).filter((term) => startsWithWords(text, term)).map((term) => term.length));
  const best = ENTRIES.reduce((a, b) => (getMatchLength(b) > getMatchLength(a) ? b : a));
  return getMatchLength(best) ? best.code : null;
}

/** Return the statements that `typed` may mean, and whether the first is the only likely one. */
export function listMatches(typed) {
  const query = normalizeText(typed);
  if (!query) return { matches: [], isUnambiguous: false };
  const exact = ENTRIES.filter(({ terms }) => terms.includes(query));
  const hasEveryWord = (term) => query.split(" ").every((word) => ` ${term}`.includes(` ${word}`));
  const partial = ENTRIES.filter((entry) => !exact.includes(entry) && entry.code !== "OTHER" && entry.terms.some(hasEveryWord));
  const matches = [...exact, ...partial].slice(0, MAX_MATCH_COUNT).map(({ code, name }) => ({ code, text: name }));
  const asTyped = exact.length ? [] : [{ code: findLeadingCode(typed), text: typed.trim() }];
  return { matches: [...matches, ...asTyped], isUnambiguous: exact.length === 1 || matches.length < 2 };
}
