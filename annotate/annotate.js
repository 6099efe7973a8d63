// The annotation page: which frame is open, in which step, and how far the set has come.

import { dataset, json } from "./api.js";
import { $, ask, count, make, press, serially, toast } from "./dom.js";
import { Finishing, describeSliders } from "./finishing.js";
import { DIRECTIONS, bindKeys, commonKeys } from "./keys.js";
import { Ledger } from "./ledger.js";
import { Marking } from "./marking.js";
import { Settling } from "./settling.js";
import { Strip } from "./strip.js";
import { Viewer } from "./viewer.js";

const NAME = "ispw/annotator";
const POLL_MS = 10_000;

/**
 * A step has `enter()`, `render()`, `shortcuts`, and `update()` and `look(frame)`, which give the picture
 * to show now and on opening a frame. It may have `fetch(frame)`, `confirm()` and `lists(frame)`.
 */
class Page {
  mode = "mark";
  frame = null;
  clipped = false;
  #prepared = null;
  #sharing = false;

  constructor(annotator, facts) {
    Object.assign(this, { annotator, facts, frames: facts.frames });
    for (const frame of this.frames)
      frame.progress = { state: frame.done ? "marked" : "unmarked", others: 0 };
    this.ledger = new Ledger((...decision) => this.#describe(...decision));
    this.ledger.author = annotator;
    this.viewer = new Viewer($("stage"), $("picture"), facts.picture_limits, (...fault) =>
      this.#failed(...fault),
    );
    this.steps = { mark: new Marking(this), finish: new Finishing(this), settle: new Settling(this) };
    this.strip = new Strip($("strip"), this.frames, (frame) => this.open(frame));
    this.#bindControls();
    this.#bindKeys();
    this.#listen();
  }

  get step() {
    return this.steps[this.mode];
  }

  async start() {
    const [mode, id] = location.hash.slice(1).split("/");
    const asked = this.frames.find((frame) => frame.id === id);
    if (mode === "settle") await this.#poll();
    this.open(
      asked ?? this.frames.find((frame) => !frame.done) ?? this.frames[0],
      Object.hasOwn(this.steps, mode) ? mode : "mark",
    );
    this.ledger.start();
    this.#poll();
    setInterval(() => document.hidden || this.#poll(), POLL_MS);
  }

  markKey(frame) {
    return `${frame.id}/${this.annotator}`;
  }

  listed() {
    return this.frames.filter((frame) => this.step.lists?.(frame) ?? true);
  }

  neighbour(direction) {
    const listed = this.listed();
    return listed[listed.indexOf(this.frame) + direction];
  }

  open(frame, mode = this.mode) {
    if (!frame) return;
    this.steps.mark.layer.cancel();
    if (frame !== this.frame) this.viewer.open(frame);
    Object.assign(this, { frame, mode });
    history.replaceState(null, "", `#${mode}/${frame.id}`);
    $("problem").hidden = true;
    this.steps.mark.layer.show([]);
    this.step.enter();
    this.#renderSet();
    this.update();
    this.#reload();
  }

  decide(kind, key, value) {
    this.ledger.change(kind, { [key]: value }, { frame: this.frame, mode: this.mode });
  }

  /** Show the present state: the panel at once, and the picture as soon as the server has made it. */
  update() {
    this.step.render();
    this.#updatePicture();
  }

  /** Open the next frame that this step has work on. With `alone`, one that nobody has marked. */
  nextToDo(alone = false) {
    this.#sharing = alone;
    const next = this.#upcoming();
    if (next) return this.open(next);
    const done = {
      mark: alone
        ? "Someone has marked every other frame."
        : "You have marked or skipped every other frame. Press F to finish the pictures.",
      finish: "Every other marked frame is finished.",
      settle: "No other frame needs settling.",
    };
    toast(done[this.mode]);
  }

  /** Where `nextToDo` would go if it were called as it last was. */
  #upcoming() {
    const at = this.frames.indexOf(this.frame);
    const ahead = [...this.frames.slice(at + 1), ...this.frames.slice(0, at)];
    const alone = this.#sharing && this.mode === "mark";
    return ahead.find((frame) => this.#toDo(frame) && !(alone && frame.progress.others));
  }

  #toDo({ progress }) {
    if (this.mode === "mark") return progress.state === "unmarked" || progress.state === "unusable";
    return this.mode === "finish" ? progress.labelled && !progress.finished : progress.disputed;
  }

  #updatePicture = serially(async () => {
    const { frame, step } = this;
    if (!this.ledger.knows("mark", this.markKey(frame))) return;
    try {
      const look = await step.update();
      if (!look || frame !== this.frame || step !== this.step) return;
      this.viewer.show({ ...look, clipped: this.clipped });
    } catch (error) {
      this.#failed(error, frame);
    }
    this.step.render();
  });

  async #fetch(frame) {
    const details = json(`frames/${frame.id}`, { query: { annotator: this.annotator } }).then((facts) => {
      this.steps.mark.remember(frame, facts);
      this.ledger.learn("mark", this.markKey(frame), facts.mark);
    });
    await Promise.all([details, this.step.fetch?.(frame)]);
  }

  /** Learn what stands for the open frame. */
  #reload = serially(async () => {
    const { frame } = this;
    try {
      await this.#fetch(frame);
      this.update();
      if (frame !== this.#prepared?.frame || this.mode !== this.#prepared.mode) this.#loadAhead();
    } catch (error) {
      this.#failed(error, frame);
    }
  });

  /** One request at a time, the most urgent first, and none once the person has moved on. */
  #loadAhead = serially(async () => {
    const { frame, mode, step } = this;
    this.#prepared = { frame, mode };
    const picture = async (other) => {
      await this.#fetch(other);
      const look = await step.look(other);
      if (look) await this.viewer.loadAhead(other, { ...look, clipped: this.clipped });
    };
    const mosaic = (other) => step.warm?.(other);
    const [next, previous] = [this.neighbour(1), this.neighbour(-1)];
    const upcoming = this.#upcoming() ?? next;
    const tasks = [
      [picture, frame],
      [picture, upcoming],
      [picture, next !== upcoming && next],
      [mosaic, frame],
      [mosaic, upcoming],
      [picture, previous],
    ];
    for (const [task, other] of tasks) {
      if (frame !== this.frame || step !== this.step) return;
      // A frame that cannot be read says so when it is opened.
      if (other) await task(other)?.catch(() => {});
    }
  });

  #poll = serially(async () => {
    try {
      const states = await json("progress", { query: { annotator: this.annotator } });
      for (const frame of this.frames) frame.progress = states[frame.id] ?? frame.progress;
      if (this.frame) this.#renderSet();
    } catch (error) {
      this.ledger.report(error);
    }
  });

  #failed(error, frame) {
    if (error.status === 0 || error.status === 401 || this.viewer.ready) return this.ledger.report(error);
    if (frame !== this.frame) return;
    this.strip.illustrate();
    $("problem").textContent = `This frame cannot be shown. ${error.message}`;
    $("problem").hidden = false;
  }

  #renderSet() {
    const listed = this.listed();
    const due = this.mode === "finish" ? listed.filter((frame) => frame.progress.labelled) : listed;
    const done = due.filter((frame) => !this.#toDo(frame)).length;
    const disputes = this.frames.filter((frame) => frame.progress.disputed).length;
    const verb = { mark: "done", finish: "finished", settle: "settled" }[this.mode];
    Object.assign($("progress"), { max: due.length || 1, value: done });
    $("progress-text").textContent = due.length ? `${done} of ${due.length} ${verb}` : "";
    $("disputes").textContent = disputes || "";
    $("frame-name").textContent = $("frame-name").title = this.frame.name;
    $("frame-number").textContent = `${this.frames.indexOf(this.frame) + 1} / ${this.frames.length}`;
    $("previous").disabled = !this.neighbour(-1);
    $("next").disabled = !this.neighbour(1);
    $("stage").dataset.mode = this.mode;
    for (const mode of Object.keys(this.steps)) {
      press($(`${mode}-tab`), mode === this.mode);
      $(`${mode}-panel`).hidden = mode !== this.mode;
    }
    this.strip.render(listed, this.frame, this.mode);
  }

  async #enterStep(mode) {
    if (mode !== "settle") return this.open(this.frame, mode);
    await this.#poll();
    const listed = this.frames.filter((frame) => this.steps.settle.lists(frame));
    const first = listed.find((frame) => frame.progress.disputed) ?? listed[0] ?? this.frame;
    this.open(listed.includes(this.frame) ? this.frame : first, mode);
  }

  #describe(kind, key, value) {
    const name = this.frames.find((frame) => key.startsWith(frame.id))?.name ?? "a frame";
    if (kind === "sliders") return [`The finish of ${name}`, value ? describeSliders(value) : "automatic"];
    if (kind === "settlement")
      return [`The choice for ${name}`, value === null ? "not settled" : `${value}'s mark`];
    const places = value?.boxes.map(([x, y]) => `(${x}, ${y})`).join(", ");
    const words = value?.skip
      ? `skipped (${value.skip})`
      : value && `${count(value.boxes.length, "box", "boxes")} at ${places}`;
    return [`Your mark on ${name}`, words ?? "no mark"];
  }

  #toggleZoom() {
    if (this.viewer.fitted) this.viewer.realPixels(this.step.focus);
    else this.viewer.fit();
  }

  #toggleClipped() {
    this.clipped = !this.clipped;
    press($("clipped"), this.clipped);
    this.update();
  }

  #confirm() {
    if (this.step.confirm) this.step.confirm();
    else this.nextToDo();
  }

  #listen() {
    const { ledger, viewer } = this;
    ledger.addEventListener("change", ({ detail: place }) => {
      if (place && (place.frame !== this.frame || place.mode !== this.mode))
        this.open(place.frame, place.mode);
      else this.update();
    });
    const catchUp = () => {
      this.#poll();
      if (this.step.fetch) this.#reload();
    };
    let catchUpTimer;
    // Not at once, or these requests would hold up the picture that the change is waiting for.
    ledger.addEventListener("saved", () => {
      clearTimeout(catchUpTimer);
      catchUpTimer = setTimeout(catchUp, 250);
    });
    const refresh = () => {
      this.#prepared = null;
      this.#reload();
      this.#poll();
    };
    ledger.addEventListener("back", refresh);
    addEventListener("focus", refresh);
    viewer.addEventListener("shown", () => {
      $("problem").hidden = true;
      $("picture").dataset.frame = this.frame.id;
      this.step.render();
    });
    viewer.addEventListener("shown", () => this.strip.illustrate(), { once: true });
    viewer.addEventListener("view", () => {
      $("zoom").textContent = `${Math.round(100 * viewer.zoom)}%`;
      press($("fit"), viewer.fitted);
      press($("real"), Math.abs(viewer.zoom - 1) < 1e-6);
    });
    const letGo = () => $("stage").classList.toggle("panning", (viewer.panning = false));
    addEventListener("keyup", (event) => event.key === " " && letGo());
    addEventListener("blur", letGo);
  }

  #bindControls() {
    for (const mode of Object.keys(this.steps)) $(`${mode}-tab`).onclick = () => this.#enterStep(mode);
    $("previous").onclick = () => this.open(this.neighbour(-1));
    $("next").onclick = () => this.open(this.neighbour(1));
    $("next-unmarked").onclick = () => this.nextToDo();
    $("fit").onclick = () => this.viewer.fit();
    $("real").onclick = () => this.viewer.realPixels(this.step.focus);
    $("clipped").onclick = () => this.#toggleClipped();
    $("annotator").textContent = this.annotator;
    $("annotator").onclick = async () => (await askName(this.facts.annotators)) && location.reload();
  }

  #bindKeys() {
    const { viewer } = this;
    const own = (mode) =>
      this.steps[mode].shortcuts.map((each) => ({ ...each, when: () => this.mode === mode }));
    bindKeys({
      "Getting through the set": [
        {
          keys: ["ArrowLeft", "ArrowRight"],
          does: "Previous or next frame",
          repeats: true,
          run: (next) => this.open(this.neighbour(next ? 1 : -1)),
        },
        { keys: ["Enter"], does: "Done: go to the next frame to do", run: () => this.#confirm() },
        { keys: ["N"], does: "Next frame to do, changing nothing", run: () => this.nextToDo() },
        {
          keys: ["Shift+N"],
          does: "Next frame that nobody has marked",
          when: () => this.mode === "mark",
          run: () => this.nextToDo(true),
        },
        {
          keys: ["M", "F", "X"],
          does: "Mark, Finish or Settle",
          run: (index) => this.#enterStep(Object.keys(this.steps)[index]),
        },
        ...commonKeys(this.ledger),
      ],
      Looking: [
        { keys: ["Z"], does: "Real pixels, or the whole frame", run: () => this.#toggleZoom() },
        {
          keys: ["-", "+", "="],
          shown: ["Wheel", "−", "+"],
          does: "Zoom",
          repeats: true,
          run: (index) => viewer.zoomBy(index ? 1.5 : 1 / 1.5),
        },
        {
          keys: ["Space"],
          shown: ["Space+Drag"],
          does: "Pan, as does the right button",
          run: () => $("stage").classList.toggle("panning", (viewer.panning = true)),
        },
        {
          keys: ["J", "L", "I", "K"],
          does: "Pan left, right, up, down",
          repeats: true,
          run: (index) => viewer.panBy(...DIRECTIONS[index].map((part) => -80 * part)),
        },
        { keys: ["C"], does: "Show burnt-out areas", run: () => this.#toggleClipped() },
      ],
      Marking: own("mark"),
      Finishing: own("finish"),
      Settling: own("settle"),
    });
  }
}

/** Ask who is there, and remember it. A known name is taken as it was first written, in whatever case. */
async function askName(known) {
  $("known-names").replaceChildren(...known.map((value) => make("option", { value })));
  $("name").value = "";
  if (!(await ask($("name-dialog")))) return null;
  const typed = $("name").value.trim().normalize();
  const name = known.find((other) => other.toLowerCase() === typed.toLowerCase()) ?? typed;
  // Each tab keeps its own person, and a new tab starts with the last one.
  return (localStorage[NAME] = sessionStorage[NAME] = name);
}

document.title = `${dataset.name} · Annotate`;
let annotator = sessionStorage[NAME] ?? localStorage[NAME];
while (!annotator) annotator = await askName((await json("frames")).annotators);
sessionStorage[NAME] = annotator;
new Page(annotator, await json("frames", { query: { annotator } })).start();
