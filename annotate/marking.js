// The Mark step: the annotator's own boxes, what they measure, suggestions and skipping.

import { json } from "./api.js";
import { BoxLayer, between, moved } from "./boxes.js";
import { $, Recent, ask, capitalised, degrees, fill, make, press, same, signed, toast } from "./dom.js";
import { DIRECTIONS, SHIFT_ARROWS } from "./keys.js";

const SUGGESTION_KEYS = ["1", "2", "3"];
const UNMEASURED = { light: null, patches: [] };
const NO_BOXES = [];

/** A box's grade, with a title and a sentence for the annotator. Only a "bad" one is left out of the light. */
function quality(patch) {
  const verdict = (grade, title, words) => ({ grade, title, words });
  if (!patch) return verdict("", "Not measured yet", "");
  if (patch.problem)
    return verdict("bad", patch.problem === "clipped" ? "Burnt out" : capitalised(patch.problem), patch.reason);
  if (patch.unlike_lamps_deg > 10) {
    return verdict(
      "fair",
      "Is it really neutral?",
      "No usual lamp has this colour. It counts, so check the surface.",
    );
  }
  if (patch.uncertainty_deg > 0.75)
    return verdict("fair", "Usable, but noisy", "A larger or brighter patch is surer.");
  if (patch.unevenness_deg > 1.5) return verdict("fair", "Usable, but uneven", "A plainer patch is surer.");
  const error = degrees(Math.max(patch.uncertainty_deg, 0.1));
  return verdict("good", "Good", `Brightness ${(100 * patch.level).toPrecision(2)}% · noise ${error}`);
}

export class Marking {
  grayWorld = false;
  brightenEv = 0;
  suggesting = true;
  #selected = null;
  #draft = null;
  #measured = UNMEASURED;
  #measurements = new Recent(1000);
  #suggestions = new Map();

  constructor(page) {
    this.page = page;
    this.layer = new BoxLayer($("boxes"), page.viewer, this);
    $("gray-world").onclick = () => this.#setGrayWorld(true);
    $("by-mark").onclick = () => this.#setGrayWorld(false);
    $("brighten").oninput = () => this.#brighten(Number($("brighten").value));
    $("brighten").ondblclick = () => this.#brighten(0);
    $("suggest").onclick = () => this.#toggleSuggestions();
    $("skip").onclick = () => this.#skip();
    $("unskip").onclick = () => this.#save(NO_BOXES);
    $("skip-dialog").addEventListener("keydown", (event) => {
      if (!event.target.matches("input")) $("skip-reasons").children[event.key - 1]?.click();
    });
    $("skip-note").oninput = () => ($("skip-own").disabled = !$("skip-note").value.trim());
  }

  get shortcuts() {
    return [
      { keys: ["Drag"], does: "Draw, move or resize a box" },
      { keys: SUGGESTION_KEYS, does: "Accept a suggested patch", run: (index) => this.#accept(index) },
      { keys: ["A"], does: "Add a box in the middle of the view", run: () => this.#addInMiddle() },
      { keys: ["T"], does: "Select the next box", run: () => this.#selectNext() },
      {
        keys: SHIFT_ARROWS,
        shown: ["Shift+Arrows"],
        does: "Move the box",
        repeats: true,
        run: (index) => this.#nudge(DIRECTIONS[index]),
      },
      {
        keys: [",", "."],
        does: "Shrink or grow the box",
        repeats: true,
        run: (index) => this.#grow(index ? 1 : -1),
      },
      {
        keys: ["Delete", "Backspace"],
        shown: ["Delete"],
        does: "Delete the box",
        run: () => this.#remove(this.#selected),
      },
      { keys: ["Escape"], does: "Cancel a drag", run: () => this.layer.cancel() },
      { keys: ["S"], does: "Skip the frame", run: () => this.#skip() },
      {
        keys: ["G"],
        does: "Flip between gray world and the mark",
        run: () => this.#setGrayWorld(!this.grayWorld),
      },
      {
        keys: ["D", "B"],
        does: "Darken or brighten the view",
        repeats: true,
        run: (index) => this.#brighten(this.brightenEv + index - 0.5),
      },
      { keys: ["U"], does: "Show or hide suggestions", run: () => this.#toggleSuggestions() },
    ];
  }

  /** The point of interest, to zoom to. */
  get focus() {
    const box = this.boxes()[this.#selected];
    return box && [box[0] + box[2] / 2, box[1] + box[3] / 2];
  }

  enter() {
    this.layer.cancel();
    this.#selected = null;
    this.#measured = UNMEASURED;
  }

  /** Keep the measurement that came with a frame's details, so that showing it reads no mosaic. */
  remember(frame, { team }) {
    const mine = Object.hasOwn(team, this.page.annotator) && team[this.page.annotator];
    if (mine) this.#measurements.fetch(JSON.stringify([frame.id, mine.boxes]), async () => mine);
  }

  /** The picture that a frame opens with. */
  async look(frame) {
    const { light } = this.grayWorld ? UNMEASURED : await this.#measure(frame, this.#saved(frame)?.boxes);
    return { light, brighten_ev: this.brightenEv };
  }

  async warm(frame) {
    // The request is repeated on each visit, because it also has the server read the frame's mosaic.
    this.#suggestions.set(frame, await json(`frames/${frame.id}/suggestions`));
    if (frame === this.page.frame && this.page.step === this) this.render();
  }

  async update() {
    const { frame } = this.page;
    const boxes = this.boxes();
    const measured = await this.#measure(frame, boxes).catch((error) => {
      this.#measured = UNMEASURED;
      throw error;
    });
    if (frame !== this.page.frame) return null;
    this.#measured = measured;
    return { light: this.grayWorld ? null : measured.light, brighten_ev: this.brightenEv };
  }

  editable() {
    const { page } = this;
    return page.step === this && page.viewer.ready && page.ledger.knows("mark", page.markKey(page.frame));
  }

  boxes() {
    return this.#draft?.boxes ?? this.#saved()?.boxes ?? NO_BOXES;
  }

  select(index) {
    this.#selected = index;
    this.render();
  }

  draft(boxes, index, origin) {
    this.#draft = { boxes, origin };
    this.#selected = index;
    this.grayWorld = false;
    this.page.update();
  }

  commit(completed) {
    const draft = this.#draft;
    if (!draft) return;
    this.#draft = null;
    if (completed && same(draft.origin, this.boxes())) this.#save(draft.boxes);
    this.page.update();
  }

  render() {
    const boxes = this.boxes();
    if (this.#selected >= boxes.length || (this.#selected === null && boxes.length === 1)) {
      this.#selected = boxes.length ? boxes.length - 1 : null;
    }
    // During a drag the last measurement stays up, or the panel would flicker.
    const measured = boxes.length ? this.#measured : UNMEASURED;
    const skip = this.#draft ? null : this.#saved()?.skip;
    const offered = this.#offered();
    const qualities = boxes.map((_, index) => quality(measured.patches[index]));
    const own = boxes.map((box, index) => {
      const { grade, title } = qualities[index];
      const label = grade === "bad" ? `${index + 1} · ${title}` : `${index + 1}`;
      return { box, index, label, className: `own ${grade} ${index === this.#selected ? "selected" : ""}` };
    });
    const suggested = offered.flatMap((box, index) => {
      const onclick = () => this.#accept(index);
      return box ? [{ box, onclick, className: "suggested", label: `Use ${SUGGESTION_KEYS[index]}` }] : [];
    });
    this.layer.show(this.page.viewer.ready ? [...suggested, ...own] : []);

    $("mark-hint").hidden = Boolean(boxes.length || skip);
    $("suggestion-hint").hidden = !suggested.length;
    $("skipped").hidden = !skip;
    $("skip-reason").textContent = skip;
    $("skip").hidden = Boolean(skip);
    fill($("patches"), [qualities, this.#selected], () =>
      qualities.map((each, index) => this.#patchRow(each, index)),
    );
    this.#renderLight(measured);
    const balanced = Boolean(this.#measured.light) && !this.grayWorld;
    press($("gray-world"), !balanced);
    press($("by-mark"), balanced);
    press($("suggest"), this.suggesting);
    $("by-mark").disabled = !this.#measured.light;
    $("brighten").value = this.brightenEv;
    $("brighten-value").textContent = `${signed(this.brightenEv, 1)} EV`;
    $("caption").textContent = balanced ? "Balanced by your mark" : "Gray world (automatic guess)";
  }

  #renderLight({ light, from_gray_world_deg: fromGrayWorld, spread_deg: spread, patches }) {
    $("light").hidden = !light;
    if (!light) return;
    const [red, green, blue] = light.map((part) => part.toFixed(3));
    $("illuminant").textContent = `R ${red}  G ${green}  B ${blue}`;
    $("from-gray-world").textContent = `${degrees(fromGrayWorld)} from gray world`;
    const apart = patches.filter((patch) => !patch.problem).length > 1;
    const wide = spread > this.page.facts.disputed_deg;
    $("spread").hidden = !apart;
    $("spread").className = wide ? "note warning" : "faint";
    $("spread").textContent = wide
      ? `Your patches differ by ${degrees(spread)}. One may not be neutral, or the light is mixed.`
      : `Your patches agree within ${degrees(spread)}.`;
  }

  #patchRow({ grade, title, words }, index) {
    const remove = make(
      "button",
      { className: "quiet", title: "Delete this box", onclick: () => this.#remove(index) },
      "×",
    );
    remove.setAttribute("aria-label", `Delete box ${index + 1}`);
    return make(
      "li",
      {
        className: `patch ${grade} ${index === this.#selected ? "selected" : ""}`,
        onclick: (event) => event.target !== remove && this.select(index),
      },
      make("b", { className: "number" }, `${index + 1}`),
      make("div", {}, make("strong", {}, title), make("p", {}, words)),
      remove,
    );
  }

  #saved(frame = this.page.frame) {
    return this.page.ledger.value("mark", this.page.markKey(frame));
  }

  #measure(frame, boxes) {
    if (!boxes?.length) return Promise.resolve(UNMEASURED);
    const start = () => json(`frames/${frame.id}/measure`, { body: { boxes } });
    return this.#measurements.fetch(JSON.stringify([frame.id, boxes]), start);
  }

  /** The suggestions by their keys, with null for one that a box already covers. */
  #offered() {
    if (!this.suggesting || this.#saved()?.skip) return [];
    const overlap = (a, b) =>
      [0, 1].every((axis) => a[axis] < b[axis] + b[axis + 2] && b[axis] < a[axis] + a[axis + 2]);
    const suggestions = this.#suggestions.get(this.page.frame) ?? [];
    return suggestions.map((box) => (this.boxes().some((own) => overlap(own, box)) ? null : box));
  }

  #save(boxes, skip = null) {
    const { page } = this;
    if (!page.ledger.knows("mark", page.markKey(page.frame))) return;
    if (boxes.length > page.facts.most_boxes)
      return toast(`A frame takes at most ${page.facts.most_boxes} boxes.`);
    this.grayWorld = false;
    page.decide("mark", page.markKey(page.frame), boxes.length || skip ? { boxes, skip } : null);
  }

  #add(box) {
    if (!box || !this.editable()) return;
    this.#selected = this.boxes().length;
    this.#save([...this.boxes(), box]);
  }

  #accept(index) {
    this.#add(this.#offered()[index]);
  }

  #addInMiddle() {
    const { viewer, frame } = this.page;
    const { left, top, width, height } = viewer.stage.getBoundingClientRect();
    const corner = (step) =>
      viewer.locate({ clientX: left + width / 2 + step, clientY: top + height / 2 + step });
    this.#add(between(corner(-20), corner(20), frame.size));
  }

  #remove(index) {
    if (index !== null && !this.#draft) this.#save(this.boxes().toSpliced(index, 1));
  }

  #selectNext() {
    if (this.boxes().length) this.select(((this.#selected ?? -1) + 1) % this.boxes().length);
  }

  /** Change the selected box by `reshape(box, a step that looks the same at any zoom)`. */
  #reshape(reshape) {
    const box = !this.#draft && this.boxes()[this.#selected];
    const next = box && reshape(box, Math.ceil((3 * devicePixelRatio) / this.page.viewer.zoom));
    if (next) this.#save(this.boxes().with(this.#selected, next));
  }

  #nudge(direction) {
    this.#reshape((box, step) =>
      moved(
        box,
        direction.map((part) => part * step),
        this.page.frame.size,
      ),
    );
  }

  #grow(sign) {
    this.#reshape(([x, y, width, height], step) => {
      const by = sign * step;
      const fits = Math.min(width, height) + 2 * by > 0;
      return fits && between([x - by, y - by], [x + width + by, y + height + by], this.page.frame.size);
    });
  }

  async #skip() {
    const { page } = this;
    if (!page.ledger.knows("mark", page.markKey(page.frame))) return;
    $("skip-note").value = "";
    $("skip-own").disabled = true;
    const choice = await ask($("skip-dialog"));
    if (!choice) return;
    this.#save(NO_BOXES, choice === "own" ? $("skip-note").value.trim() : choice);
    page.nextToDo();
  }

  #setGrayWorld(on) {
    this.grayWorld = on;
    this.page.update();
  }

  #brighten(stops) {
    $("brighten").value = stops;
    this.brightenEv = Number($("brighten").value);
    this.page.update();
  }

  #toggleSuggestions() {
    this.suggesting = !this.suggesting;
    this.render();
  }
}
