// DOM, fetch and storage helpers for all pages. Untrusted strings are inserted only as text nodes.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Return the response's JSON. On an HTTP error, throw an Error whose `payload` is that JSON. */
export async function fetchJson(url, method = "GET", body = undefined) {
  const asJson = body !== undefined && !(body instanceof FormData);
  const response = await fetch(url, {
    method,
    headers: asJson ? { "Content-Type": "application/json" } : {},
    body: asJson ? JSON.stringify(body) : body,
  }).catch(() => {
    throw new Error("The server does not answer. Check that it runs, and try again.");
  });
  const payload = await response.json().catch(() => ({}));
  if (response.ok) return payload;
  const message = payload.detail ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { payload });
}

/** Show an error in `container`, or hide `container` if there is none. */
export function showError(container, error) {
  container.textContent = error?.message ?? "";
  container.hidden = !error;
}

export const isTextField = (element) => element.matches("textarea, input:not([type=radio], [type=checkbox], [type=range])");

/** Bind shortcuts. Unmodified keys are ignored in text fields, and Escape blurs the field. */
export function bindShortcuts(actions) {
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") return event.target.blur();
    const isTyping = isTextField(event.target) || event.target.matches("select");
    const action = actions[(event.ctrlKey || event.metaKey ? "Ctrl+" : "") + event.key];
    if (!action || event.altKey || (isTyping && !event.ctrlKey && !event.metaKey)) return;
    if (action(event) !== false) event.preventDefault();
  });
}

export function formatLocalTimes() {
  for (const time of $$("time:not([datetime])")) {
    time.dateTime = time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

/** JSON values in sessionStorage: per tab, and cleared on sign-out. */
export const tabStorage = {
  get: (key) => JSON.parse(sessionStorage.getItem(key)) ?? {},
  set: (key, value) => sessionStorage.setItem(key, JSON.stringify(value)),
  remove: (key) => sessionStorage.removeItem(key),
};
