// The editor of the ordered statements. It changes `draft.statements` in place.

import { $, $$, createElement } from "./page.js";
import { exam } from "./state.js";
import { findLeadingCode, listMatches, startsWithWords } from "./terms.js";

const SUMMARY_CODES = ["NORM", "BORDERLINE", "ABNORMAL"];

/** `onChange` is called after each edit. Returns a function that renders the list. */
export function initStatementEditor({ statements }, onChange) {
  const [input, matchList] = [$("#add"), $("#matches")];
  let [matches, selectedIndex] = [[], 0];
  const isStated = ({ code, text }) => statements.some((other) => (code ? other.code === code : other.text === text));

  function commitChange() {
    renderStatements();
    onChange();
  }

  function addStatement(statement) {
    const hasSummary = SUMMARY_CODES.includes(statements.at(-1)?.code);
    const isSummary = SUMMARY_CODES.includes(statement.code);
    const isPlainName = statement.text === exam.labels[statement.code];
    if (!(isPlainName && isStated(statement))) statements.splice(statements.length - hasSummary, Number(hasSummary && isSummary), { ...statement });
    commitChange();
  }

  function createRow(statement, index) {
    const row = $("#statement").content.cloneNode(true);
    const [field, codeButton, original] = [$("textarea", row), $("[data-action=uncode]", row), { ...statement }];
    const renderCode = () => Object.assign(codeButton, { textContent: statement.code ?? "", hidden: !statement.code });
    field.value = statement.text;
    // The code follows the text, so that a rewritten line is not exported under its old code.
    field.oninput = () => {
      statement.text = field.value;
      statement.code = startsWithWords(field.value, original.text) ? original.code : findLeadingCode(field.value);
      renderCode();
      renderOmitted();
      onChange();
    };
    const moveTo = (target) => statements.splice(Math.max(target, 0), 0, ...statements.splice(index, 1));
    const actions = {
      up: () => moveTo(index - 1),
      down: () => moveTo(index + 1),
      remove: () => statements.splice(index, 1),
      uncode: () => (statement.code = null),
    };
    for (const button of $$("button", row)) {
      button.onclick = () => {
        actions[button.dataset.action]();
        commitChange();
      };
    }
    renderCode();
    return row;
  }

  function renderOmitted() {
    const createButton = (statement) => createElement("button", { type: "button", onclick: () => addStatement(statement) }, `+ ${statement.text}`);
    const buttons = exam.statements.filter((statement) => !isStated(statement)).map(createButton);
    $("#omitted").replaceChildren(...(buttons.length ? ["The software also states: ", ...buttons] : []));
  }

  function renderStatements() {
    $("#statements").replaceChildren(...statements.map(createRow));
    renderOmitted();
  }

  function chooseMatch(index) {
    const match = matches[index];
    if (!match) return;
    input.value = "";
    updateMatches();
    addStatement(match);
  }

  function renderMatches() {
    const createOption = ({ code, text }, index) =>
      createElement(
        "div",
        { role: "option", ariaSelected: String(index === selectedIndex), onclick: () => chooseMatch(index) },
        `${text} `,
        createElement("span", { className: "badge" }, code ?? "free text"),
      );
    matchList.replaceChildren(...matches.map(createOption));
    matchList.hidden = !matches.length;
    input.ariaExpanded = String(!matchList.hidden);
  }

  function updateMatches() {
    const result = listMatches(input.value);
    // Enter adds nothing until the reader chooses among ambiguous matches.
    [matches, selectedIndex] = [result.matches, result.isUnambiguous ? 0 : -1];
    renderMatches();
  }

  input.addEventListener("input", updateMatches);
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && !event.ctrlKey && !event.metaKey) chooseMatch(selectedIndex);
    if (!step || !matches.length) return;
    event.preventDefault();
    selectedIndex = Math.min(Math.max(selectedIndex + step, 0), matches.length - 1);
    renderMatches();
  });
  return renderStatements;
}
