// One crop, closely: its RAW against its target, its mask, its other exposures and its place in the frame.

import { cropPicture, verdict } from "./crops.js";
import { $, Recent, clamp, fill, make, press, serially, signed } from "./dom.js";

export const COMPARISONS = ["flicker", "swipe", "difference", "target", "raw"];
const FLICKER_MS = 450;
const CAPTIONS = { raw: "RAW", target: "Target", swipe: "RAW | Target", difference: "Difference of edges" };

export class Pair {
  row = null;
  #comparison = "flicker";
  #masked = false;
  #exposure = null;
  #swipe = 0.5;
  #rawUp = false;
  #images = null;
  #pictures = new Recent(40);

  constructor(ledger, limits) {
    Object.assign(this, { ledger, limits });
    for (const name of COMPARISONS) $(`compare-${name}`).onclick = () => this.compare(name);
    $("mask").onclick = () => this.toggleMask();
    $("pair").onpointermove = (event) => {
      const { left, width, height } = $("pair").getBoundingClientRect();
      const shown = Math.min(width, (height * $("pair").width) / $("pair").height);
      this.#swipe = 0.5 + (event.clientX - left - width / 2) / shown;
      this.swipeBy(0);
    };
    setInterval(() => {
      this.#rawUp = !this.#rawUp;
      if (this.#comparison === "flicker") this.#draw();
    }, FLICKER_MS);
  }

  show(row) {
    if (row?.crop_id !== this.row?.crop_id) this.#exposure = null;
    this.row = row;
    this.#update();
  }

  compare(name) {
    this.#comparison = name;
    this.#update();
  }

  toggleMask() {
    this.#masked = !this.#masked;
    this.#update();
  }

  nextExposure() {
    if (this.row?.bracket.length > 1) this.#expose((this.#shownExposure() + 1) % this.row.bracket.length);
  }

  swipeBy(share) {
    this.#swipe = clamp(this.#swipe + share, 0, 1);
    if (this.#comparison === "swipe") this.#draw();
  }

  render() {
    const { row, ledger } = this;
    $("detail").classList.toggle("empty", !row);
    if (!row) return;
    const { kept, words, reviewed } = verdict(row, ledger);
    $("verdict").className = kept ? "good" : "bad";
    $("verdict").textContent = reviewed ? words : kept ? "Kept, not reviewed" : `Rejected: ${words}`;
    $("crop-name").textContent = $("crop-name").title = row.capture_name ?? row.crop_id;
    $("capture").hidden = row.capture_id === null;
    const rejected = ledger.value("review", row.capture_id) === false;
    $("capture-label").textContent = rejected ? "Restore capture" : "Reject capture";
    $("capture-key").textContent = rejected ? "⇧K" : "⇧R";
    for (const name of COMPARISONS) press($(`compare-${name}`), name === this.#comparison);
    $("mask").hidden = !row.masked;
    press($("mask"), this.#masked);
    $("exposures").hidden = row.bracket.length < 2;
    fill($("exposures"), [row.bracket, this.#shownExposure()], () =>
      row.bracket.map(([source, ev], index) => {
        const button = make("button", { title: `${source} (E)`, onclick: () => this.#expose(index) });
        button.textContent = `${signed(ev, Number.isInteger(ev) ? 0 : 1)} EV`;
        press(button, index === this.#shownExposure());
        return button;
      }),
    );
    this.#renderFacts();
  }

  #renderFacts() {
    const { row, limits } = this;
    const percent = (share) => `${Math.round(100 * share)}%`;
    const facts = [
      ["NCC", row.ncc, (ncc) => ncc.toFixed(2), row.ncc < limits.min_ncc],
      [
        "Misalignment",
        row.misalignment_px,
        (px) => `${px.toFixed(2)} px`,
        row.misalignment_px > limits.max_misalignment,
      ],
      ["Changed", row.changed_share, percent, row.changed_share > limits.max_changed],
      ["Clipped", row.clipped_share, percent, row.clipped_share > limits.max_clipped],
      ["Sharpness", row.sharpness, (value) => value.toFixed(1), row.sharpness < limits.min_sharpness],
      ["Position", row.x, (x) => `${x}, ${row.y}`],
      ["Split", row.split, String],
    ];
    const line = ([name, value, words, beyond]) =>
      value === null
        ? []
        : [make("dt", {}, name), make("dd", { className: beyond ? "bad" : "" }, words(value))];
    $("facts").replaceChildren(...facts.flatMap(line));
  }

  #ownExposure() {
    return this.row.bracket.findIndex(([source]) => source === this.row.target_source);
  }

  #shownExposure() {
    return this.#exposure ?? this.#ownExposure();
  }

  #expose(index) {
    this.#exposure = index === this.#ownExposure() ? null : index;
    this.#update();
  }

  #update() {
    this.render();
    $("pair-box").classList.add("loading");
    this.#load();
  }

  #load = serially(async () => {
    const { row } = this;
    if (!row) return;
    const more = this.#exposure === null ? {} : { exposure: this.#exposure };
    const fetched = (part) =>
      this.#pictures.fetch(JSON.stringify([row.crop_id, part, more]), () => cropPicture(row, part, more));
    const parts = { flicker: ["raw", "target"], swipe: ["raw", "target"] }[this.#comparison] ?? [
      this.#comparison,
    ];
    if (this.#masked && row.masked) parts.push("mask");
    const place = this.#drawPlace(row);
    let problem = "";
    try {
      const images = Object.fromEntries(
        await Promise.all(parts.map(async (part) => [part, await fetched(part)])),
      );
      this.#images = { ...images, mask: images.mask && tinted(images.mask) };
    } catch (error) {
      if (error.status === 0) this.ledger.report(error);
      this.#images = null;
      problem = `This crop cannot be shown. ${error.message}`;
    }
    await place;
    $("pair-problem").textContent = problem;
    $("pair-problem").hidden = !problem;
    $("pair-box").classList.toggle("loading", row !== this.row);
    $("pair").dataset.crop = row.crop_id;
    this.#draw();
  });

  async #drawPlace(row) {
    const start = () => cropPicture(row, "frame", { longest_px: 480 });
    const frame = row.place && (await this.#pictures.fetch(row.capture_id, start).catch(() => null));
    $("place").hidden = !frame;
    if (!frame) return;
    const { width, height } = frame;
    const context = Object.assign($("place"), { width, height }).getContext("2d");
    context.drawImage(frame, 0, 0);
    for (const [strokeStyle, lineWidth] of [
      ["#000", 9],
      ["#fff", 4],
    ]) {
      Object.assign(context, { strokeStyle, lineWidth });
      context.strokeRect(...row.place.map((share, index) => share * (index % 2 ? height : width)));
    }
  }

  #draw() {
    const images = this.#images;
    const shown = this.#comparison === "flicker" ? (this.#rawUp ? "raw" : "target") : this.#comparison;
    const image = images?.[shown === "swipe" ? "target" : shown];
    if (!image || (shown === "swipe" && !images.raw)) return;
    const { width, height } = image;
    const context = Object.assign($("pair"), { width, height }).getContext("2d");
    context.drawImage(image, 0, 0);
    if (shown === "swipe") {
      const edge = Math.round(this.#swipe * width);
      context.drawImage(images.raw, 0, 0, edge, height, 0, 0, edge, height);
      context.fillStyle = "#fff";
      context.fillRect(edge, 0, 1, height);
    }
    if (images.mask) context.drawImage(images.mask, 0, 0);
    $("pair-caption").textContent = `${CAPTIONS[shown]}${images.mask ? " · pink is not trusted" : ""}`;
  }
}

/** A mask as a veil over the parts that it does not trust. */
function tinted(mask) {
  const context = new OffscreenCanvas(mask.width, mask.height).getContext("2d");
  context.drawImage(mask, 0, 0);
  const pixels = context.getImageData(0, 0, mask.width, mask.height);
  for (let at = 0; at < pixels.data.length; at += 4)
    pixels.data.set([255, 0, 96, (255 - pixels.data[at]) * 0.35], at);
  context.putImageData(pixels, 0, 0);
  return context.canvas;
}
