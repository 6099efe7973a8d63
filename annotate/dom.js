// Small helpers that both pages share. Text is only ever set as text, never parsed as HTML.

export const $ = (id) => document.getElementById(id);

/** A new element. `properties` are assigned to it, and `children` are nodes or strings. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child));
  return element;
}

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export const thousands = (number) => number.toLocaleString("en");

export const count = (number, one, many = `${one}s`) => `${thousands(number)} ${number === 1 ? one : many}`;

export const degrees = (angle) => `${angle.toFixed(1)}°`;

/** "too_dark" as "Too dark". */
export const capitalised = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const signed = (number, digits = 0) =>
  `${number > 0 ? "+" : number < 0 ? "−" : ""}${Math.abs(number).toFixed(digits)}`;

/** Whether two JSON values are equal, whatever the order of their keys. */
export function same(a, b) {
  if (!a || !b || typeof a !== "object" || typeof b !== "object") return a === b;
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => same(a[key], b[key]));
}

export function press(button, pressed) {
  button.setAttribute("aria-pressed", Boolean(pressed));
}

const drawn = new WeakMap();

/**
 * Give an element the children that `build` makes, unless `facts` are as they were last time. That spares
 * the browser work on each answer, and a button that is replaced while it is pressed loses its click.
 */
export function fill(element, facts, build) {
  const now = JSON.stringify(facts);
  if (drawn.get(element) !== now) element.replaceChildren(...build());
  drawn.set(element, now);
}

/** Wrap `work` so that it runs once at a time, and calls made meanwhile become one more run. */
export function serially(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

/** A map that forgets the entries least lately used. */
export class Recent extends Map {
  constructor(room) {
    super();
    this.room = room;
  }

  /** The promise under `key`, which `start` makes if there is none. A failure is not remembered. */
  fetch(key, start) {
    const promise = this.get(key) ?? start();
    this.delete(key);
    this.set(key, promise);
    if (this.size > this.room) this.delete(this.keys().next().value);
    promise.catch(() => this.get(key) === promise && this.delete(key));
    return promise;
  }
}

let toastTimer;

export function toast(message) {
  $("toast").textContent = message;
  $("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), 2000 + 40 * message.length);
}

/** Show a dialog, and give the value of the button that closed it, or "" for Escape. */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
}
