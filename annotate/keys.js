// Keyboard shortcuts. One table both binds them and fills the list that the page shows.

import { $, make } from "./dom.js";

export const ARROWS = ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"];
export const SHIFT_ARROWS = ARROWS.map((arrow) => `Shift+${arrow}`);
export const DIRECTIONS = [
  [-1, 0],
  [1, 0],
  [0, -1],
  [0, 1],
];

const MAC = /Mac|iPad/.test(navigator.userAgent);
const SHOWN = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };

/** Such as "Ctrl+Z", "Shift+N" or "?". Shift is not named where it only chooses the symbol. */
function nameOf(event) {
  const key = event.key === " " ? "Space" : event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const shift = event.shiftKey && /^[A-Z]/.test(key);
  const altGraph = event.getModifierState("AltGraph");
  const control = (event.ctrlKey || event.metaKey) && !altGraph;
  return `${control ? "Ctrl+" : ""}${event.altKey && !altGraph ? "Alt+" : ""}${shift ? "Shift+" : ""}${key}`;
}

function cap(name) {
  const parts = name.split(/\+(?=.)/).map((part) => (part === "Ctrl" && MAC ? "⌘" : (SHOWN[part] ?? part)));
  return make("kbd", {}, parts.join(" "));
}

/**
 * `groups` is { title: [shortcut] }. A shortcut has `keys` and `does`, and `run(index of the key)` unless it
 * only describes the mouse. `when()` may limit it, `repeats` lets it be held, and `shown` replaces its keys
 * in the list.
 */
export function bindKeys(groups) {
  const shortcuts = Object.values(groups).flat();
  addEventListener("keydown", (event) => {
    const typing = event.target.matches("input:not([type=range]), select");
    const pressing = event.target.matches("button, summary") && ["Enter", " "].includes(event.key);
    const sliding = event.target.matches("[type=range]") && event.key.startsWith("Arrow");
    const closing = event.key === "Escape" && document.querySelector(":popover-open");
    if (typing || pressing || sliding || closing || document.querySelector("dialog[open]")) return;
    const name = nameOf(event);
    const found = shortcuts.find(({ keys, run, when }) => run && keys.includes(name) && (when?.() ?? true));
    if (!found) return;
    event.preventDefault();
    if (found.repeats || !event.repeat) found.run(found.keys.indexOf(name));
  });
  // A control that the mouse used gives the keys back, or Enter and the arrows would go on working it.
  addEventListener("click", (event) => event.detail && event.target.closest("button, [type=range]")?.blur());

  const row = ({ keys, shown, does }) => [make("dt", {}, ...(shown ?? keys).map(cap)), make("dd", {}, does)];
  const section = ([title, list]) =>
    make("section", {}, make("h3", {}, title), make("dl", {}, ...list.flatMap(row)));
  $("key-list").append(...Object.entries(groups).map(section));
  $("show-keys").onclick = () => $("keys").showModal();
}

/** The shortcuts that both pages have. */
export const commonKeys = (ledger) => [
  { keys: ["Ctrl+Z"], does: "Undo", run: () => ledger.undo() },
  { keys: ["Ctrl+Shift+Z", "Ctrl+Y"], shown: ["Ctrl+Shift+Z"], does: "Redo", run: () => ledger.redo() },
  { keys: ["?"], does: "This list", run: () => $("keys").showModal() },
];
