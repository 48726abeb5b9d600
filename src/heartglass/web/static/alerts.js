// Announces unread urgent exams on every page.

import { $, createElement, fetchJson, sleep } from "./page.js";

const POLL_INTERVAL_MS = 3000;
const pageTitle = document.title;
let renderedKey;

function createAlertItem({ id, headline, claimed_by }) {
  const link = createElement("a", { href: `/exams/${id}` }, `#${id} ${headline.split(". ")[0] || "Red flag"}`);
  return createElement("span", {}, link, claimed_by ? ` (${claimed_by} is reading it)` : "");
}

function renderAlerts({ count, exams }) {
  const others = exams.filter(({ id }) => location.pathname !== `/exams/${id}`);
  const otherCount = count - (exams.length - others.length);
  // An unchanged alert is not rendered again, since a screen reader would repeat it.
  const key = JSON.stringify([otherCount, others.map(({ id, headline, claimed_by }) => [id, headline, claimed_by])]);
  if (key === renderedKey) return;
  renderedKey = key;
  $("#alerts").replaceChildren(createElement("b", {}, `${otherCount} urgent unread`), ...others.map(createAlertItem));
  $("#alerts").hidden = !otherCount;
  document.title = otherCount ? `(${otherCount} urgent) ${pageTitle}` : pageTitle;
}

for (;;) {
  await fetchJson("/api/alerts").then(renderAlerts, () => {});
  await sleep(POLL_INTERVAL_MS);
}
