// The Finish step: four sliders, a histogram, and before and after.

import { json } from "./api.js";
import { $, capitalised, clamp, make, press, signed, toast } from "./dom.js";

const KEYS = { exposure: "E", highlights: "H", shadows: "S", contrast: "T" };
const BINS = 64;

const shown = (name, value) => signed(value, name === "exposure" ? 2 : 0);

export const describeSliders = (sliders) =>
  Object.keys(KEYS)
    .map((name) => `${name} ${shown(name, sliders[name])}`)
    .join(", ");

export class Finishing {
  #before = false;
  #draft = null;
  #facts = new Map();
  #controls = {};
  #sample = new OffscreenCanvas(256, 170).getContext("2d", { willReadFrequently: true });

  constructor(page) {
    this.page = page;
    for (const [name, limit] of Object.entries(page.facts.slider_limits)) {
      const input = make("input", {
        id: name,
        type: "range",
        min: -limit,
        max: limit,
        step: limit > 10 ? 1 : 0.01,
      });
      const output = make("output");
      input.oninput = () => this.#drag(name, Number(input.value));
      input.onchange = () => this.#set(name, Number(input.value));
      input.onblur = () => (this.#draft = null); // a drag that ends where it began fires no change
      input.ondblclick = () => this.#set(name, this.#own?.automatic[name]);
      this.#controls[name] = { input, output, limit };
      const label = make("span", {}, capitalised(name), " ", make("kbd", {}, KEYS[name]));
      $("sliders").append(make("label", { className: "slider" }, label, output, input));
    }
    $("before").onclick = () => this.#compare(true);
    $("after").onclick = () => this.#compare(false);
    $("copy").onclick = () => this.#copyPrevious();
    $("automatic").onclick = () => this.#save(null);
    $("accept").onclick = () => this.confirm();
    // A new mark or settlement changes the light, and with it the automatic sliders.
    page.ledger.addEventListener("change", () => page.step === this || this.#facts.clear());
    for (const type of ["shown", "whole"]) {
      page.viewer.addEventListener(type, () => page.step === this && this.#drawHistogram());
    }
  }

  get shortcuts() {
    const slider = ([name, key]) => ({
      keys: [key, `Shift+${key}`],
      does: `${capitalised(name)} up, down`,
      repeats: true,
      run: (down) =>
        this.#set(name, this.#sliders()?.[name] + (down ? -1 : 1) * (name === "exposure" ? 0.1 : 5)),
    });
    return [
      ...Object.entries(KEYS).map(slider),
      { keys: ["B"], does: "Flip between before and after", run: () => this.#compare(!this.#before) },
      { keys: ["P"], does: "Copy from the previous frame", run: () => this.#copyPrevious() },
      { keys: ["R"], does: "Back to automatic", run: () => this.#save(null) },
    ];
  }

  enter() {
    this.#before = false;
    this.#draft = null;
  }

  async fetch(frame) {
    const facts = await json(`frames/${frame.id}/finishing`);
    this.#facts.set(frame, facts);
    this.page.ledger.learn("sliders", frame.id, facts.sliders);
  }

  look(frame) {
    const facts = this.#facts.get(frame);
    return facts && { light: facts.light, sliders: this.#sliders(frame) };
  }

  update() {
    const look = this.look(this.page.frame);
    if (look && this.#before) look.sliders = Object.fromEntries(Object.keys(KEYS).map((name) => [name, 0]));
    return look;
  }

  /** Take the picture as it is, and go on. An editor's target is left alone. */
  confirm() {
    if (this.#own?.labelled && !this.#own.edited) this.#save(this.#sliders());
    this.page.nextToDo();
  }

  render() {
    const sliders = this.#sliders();
    const chosen = this.page.ledger.value("sliders", this.page.frame.id);
    for (const [name, { input, output }] of Object.entries(this.#controls)) {
      input.disabled = !sliders;
      input.value = sliders?.[name] ?? 0;
      output.textContent = sliders ? shown(name, sliders[name]) : "";
    }
    $("automatic").disabled = !chosen;
    $("copy").disabled = !this.page.neighbour(-1);
    $("slider-origin").textContent = chosen || this.#draft ? "chosen by a person" : "automatic";
    $("finish-note").textContent = this.#note();
    $("finish-note").hidden = !this.#note();
    press($("before"), this.#before);
    press($("after"), !this.#before);
    $("caption").textContent = this.#before ? "Before the sliders" : "Finished picture";
  }

  get #own() {
    return this.#facts.get(this.page.frame);
  }

  #note() {
    if (this.#own?.state === "skipped") return "This frame is skipped, so it gets no finished picture.";
    if (this.#own?.labelled === false)
      return "This frame has no usable mark yet, so its colour here is only a guess.";
    return this.#own?.edited
      ? "This frame was finished in a photo editor. Moving a slider replaces that picture."
      : "";
  }

  #sliders(frame = this.page.frame) {
    const facts = this.#facts.get(frame);
    const draft = frame === this.page.frame ? this.#draft : null;
    return facts && (draft ?? this.page.ledger.value("sliders", frame.id) ?? facts.automatic);
  }

  #drag(name, value) {
    this.#draft = { ...this.#sliders(), [name]: value };
    this.#compare(false);
  }

  #set(name, value) {
    const { limit } = this.#controls[name];
    this.#save({ ...this.#sliders(), [name]: Math.round(100 * clamp(value, -limit, limit)) / 100 });
  }

  #save(sliders) {
    if (!this.#own) return;
    this.#draft = null;
    this.page.decide("sliders", this.page.frame.id, sliders);
    this.#compare(false);
  }

  #compare(before) {
    this.#before = before;
    this.page.update();
  }

  async #copyPrevious() {
    const { page } = this;
    const [frame, previous] = [page.frame, page.neighbour(-1)];
    if (!previous) return toast("This is the first frame.");
    await this.fetch(previous).catch((error) => page.ledger.report(error));
    if (frame === page.frame && this.#facts.has(previous)) this.#save(this.#sliders(previous));
  }

  #drawHistogram() {
    const { width, height } = this.#sample.canvas;
    this.#sample.imageSmoothingEnabled = false; // averaging would hide small highlights
    this.#sample.drawImage(this.page.viewer.base.image, 0, 0, width, height);
    const channels = [0, 1, 2].map(() => new Array(BINS).fill(0));
    const { data } = this.#sample.getImageData(0, 0, width, height);
    channels.forEach((counts, channel) => {
      for (let at = channel; at < data.length; at += 4) counts[(data[at] * BINS) >> 8]++;
    });
    const peak = Math.max(...channels.flat());
    channels.forEach((counts, channel) => {
      // Square roots, or the dark sky would flatten all the rest.
      const points = counts.map((count, bin) => `${bin},${(1 - Math.sqrt(count / peak)).toFixed(3)}`);
      $("histogram").children[channel].setAttribute("points", `0,1 ${points.join(" ")} ${BINS - 1},1`);
    });
  }
}
