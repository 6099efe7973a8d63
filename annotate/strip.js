// The row of thumbnails, with each frame's state.

import { count, degrees, make } from "./dom.js";

const STATES = { unmarked: "", marked: "✓ Marked", skipped: "Skipped", unusable: "! Bad patch" };

/** The badge's class and words. */
function badge({ state, others, finished, disputed, settled, disagreement_deg: apart }, mode) {
  if (mode === "settle")
    return settled ? ["good", "✓ Settled"] : ["fair", apart ? `${degrees(apart)} apart` : "Skip or mark"];
  if (finished && mode === "finish") return ["good", "✓ Finished"];
  if (state === "unmarked") return ["", others ? count(others, "other") : ""];
  if (disputed) return ["fair", "≠ Differs"];
  return [{ marked: mode === "mark" ? "good" : "", unusable: "bad", skipped: "" }[state], STATES[state]];
}

export class Strip {
  #cards = new Map();
  #current = null;

  constructor(element, frames, open) {
    for (const frame of frames) {
      const image = make("img", { loading: "lazy", alt: "", draggable: false });
      const name = make("span", { className: "name" }, frame.name.split("/").at(-1));
      const properties = { className: "card", title: frame.name, tabIndex: -1, onclick: () => open(frame) };
      this.#cards.set(frame, make("button", properties, image, make("span"), name));
    }
    element.replaceChildren(...this.#cards.values());
    element.addEventListener("wheel", (event) => element.scrollBy(event.deltaY, 0), { passive: true });
  }

  /** Fetch the thumbnails. Any sooner, they would queue ahead of the first picture. */
  illustrate() {
    for (const [frame, card] of this.#cards) card.firstChild.src ||= `/api/frames/${frame.id}/thumbnail`;
  }

  render(listed, current, mode) {
    const shown = new Set(listed);
    for (const [frame, card] of this.#cards) {
      const [grade, words] = badge(frame.progress, mode);
      const pill = card.children[1];
      card.hidden = !shown.has(frame);
      card.ariaCurrent = frame === current;
      pill.className = `pill ${grade}`;
      if (pill.textContent !== words) pill.textContent = words;
    }
    if (current !== this.#current)
      this.#cards.get(current).scrollIntoView({ inline: "center", block: "nearest" });
    this.#current = current;
  }
}
