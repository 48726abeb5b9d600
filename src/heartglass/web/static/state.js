// The exam's data, and the event bus between the modules of the exam page.

import { $ } from "./page.js";

export const exam = JSON.parse($("#exam").textContent);
const eventBus = new EventTarget();
export const emit = (type, detail) => eventBus.dispatchEvent(new CustomEvent(type, { detail }));
export const on = (type, listener) => eventBus.addEventListener(type, ({ detail }) => listener(detail));
