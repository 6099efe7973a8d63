// The Settle step: frames on which annotators differ, with everyone's boxes, and the choice between them.

import { json } from "./api.js";
import { $, count, degrees, fill, make, press } from "./dom.js";

const DIGITS = [..."123456789"];

export class Settling {
  #facts = new Map();
  #viewed = 0;

  constructor(page) {
    this.page = page;
    $("reopen").onclick = () => this.#choose(null);
    $("settle").onclick = () => this.confirm();
  }

  get shortcuts() {
    return [
      {
        keys: DIGITS,
        shown: ["1", "2", "…"],
        does: "See an annotator's result",
        run: (index) => this.#view(index),
      },
      { keys: ["R"], does: "Reopen a settled frame", run: () => this.#choose(null) },
    ];
  }

  /** Only these frames are listed, so that nobody sees boxes on a frame that is still to be marked. */
  lists(frame) {
    return frame.progress.disputed || frame.progress.settled;
  }

  enter() {
    this.#viewed = null;
  }

  async fetch(frame) {
    const facts = await json(`frames/${frame.id}`, {
      query: { annotator: this.page.annotator, everyone: true },
    });
    this.#facts.set(frame, facts);
    this.page.ledger.learn("settlement", frame.id, facts.settlement);
  }

  look(frame, viewed = null) {
    const [, mark] = this.#team(frame)[viewed ?? this.#chosenIndex(frame)] ?? [];
    return { light: mark?.light ?? null, brighten_ev: this.page.steps.mark.brightenEv };
  }

  update() {
    return this.look(this.page.frame, this.#viewed);
  }

  /** Let the mark on show count alone, and go on. */
  confirm() {
    const [name] = this.#team()[this.#shownIndex()] ?? [];
    if (name === undefined) return;
    this.#choose(name);
    this.page.nextToDo();
  }

  render() {
    const { page } = this;
    const team = this.#team();
    const [shown, chosen] = [this.#shownIndex(), page.ledger.value("settlement", page.frame.id)];
    const shapes = team.flatMap(([name, { boxes }], index) =>
      boxes.map((box) => ({ box, label: name, className: index === shown ? "team selected" : "team" })),
    );
    page.steps.mark.layer.show(page.viewer.ready ? shapes : []);
    fill($("team"), [team, shown, chosen], () =>
      team.map(([name, mark], index) => this.#option(name, mark, index, chosen)),
    );
    $("dispute").hidden = $("settle").hidden = !team.length;
    $("no-disputes").hidden = page.listed().length > 0;
    $("disputed-deg").textContent = `${page.facts.disputed_deg}°`;
    $("reopen").hidden = chosen === null;
    const [name, mark] = team[shown] ?? [];
    $("settle-label").textContent = `Use ${name}'s ${mark?.skip ? "skip" : "mark"}`;
    const apart = this.#facts.get(page.frame)?.disagreement_deg;
    $("disagreement").textContent =
      apart > page.facts.disputed_deg
        ? `These marks differ by ${degrees(apart)}`
        : "Marked by one, skipped by another";
    $("caption").textContent = mark?.light ? `Balanced by ${name}'s mark` : "Gray world (automatic guess)";
  }

  #option(name, mark, index, chosen) {
    const usable = mark.patches.filter((patch) => !patch.problem).length;
    const about = mark.skip ? `Skipped: ${mark.skip}` : count(usable, "usable box", "usable boxes");
    const button = make(
      "button",
      { className: "option", onclick: () => this.#view(index) },
      make("kbd", {}, `${index + 1}`),
      make("div", {}, make("strong", {}, name), make("p", {}, about)),
      name === chosen && make("span", { className: "pill good" }, "Chosen"),
    );
    press(button, index === this.#shownIndex());
    return button;
  }

  #team(frame = this.page.frame) {
    return this.lists(frame) ? Object.entries(this.#facts.get(frame)?.team ?? {}) : [];
  }

  #chosenIndex(frame) {
    const chosen = this.page.ledger.value("settlement", frame.id);
    return Math.max(
      this.#team(frame).findIndex(([name]) => name === chosen),
      0,
    );
  }

  #shownIndex() {
    return this.#viewed ?? this.#chosenIndex(this.page.frame);
  }

  #view(index) {
    if (index < this.#team().length) this.#viewed = index;
    this.page.update();
  }

  #choose(name) {
    if (this.#team().length) this.page.decide("settlement", this.page.frame.id, name);
  }
}
