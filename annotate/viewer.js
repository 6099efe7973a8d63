// The picture: fetching it, zooming and panning. Positions are pixels of the upright full-size frame.

import { bitmap } from "./api.js";
import { Recent, clamp, same, serially } from "./dom.js";

const MOST_ZOOM = 8;
const MARGIN_PX = 12;
// How long the hand must rest before the slower, exact picture is made.
const REST_MS = { afterView: 150, afterLook: 500 };

/** Fires "view" when zoom or pan change, "shown" when a new look is on the canvas, and "whole" if `base` follows. */
export class Viewer extends EventTarget {
  frame = null;
  /** The whole frame, small: { frame, look, image }. */
  base = null;
  panning = false;
  #look = null;
  #detail = null;
  #scale = 1;
  #corner = [0, 0];
  #fitted = true;
  #pictures = new Recent(6);
  #ahead = new Recent(8);
  #settleTimer;

  constructor(stage, canvas, limits, onError) {
    super();
    Object.assign(this, { stage, canvas, limits, onError });
    new ResizeObserver(() => this.#resize()).observe(stage);
    stage.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    stage.addEventListener("pointerdown", (event) => this.#pan(event), { capture: true });
    stage.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  /** 1 at real pixels. */
  get zoom() {
    return this.#scale * devicePixelRatio;
  }

  get fitted() {
    return this.#fitted;
  }

  /** Whether the canvas shows the frame that was last asked for, so that a box would land on it. */
  get ready() {
    return this.frame !== null && this.base?.frame === this.frame;
  }

  open(frame) {
    this.frame = frame;
    this.#look = null;
    this.stage.classList.toggle("loading", !this.ready);
    this.fit();
  }

  /** `look` is what the server's picture route takes. */
  show(look) {
    if (!same(look, this.#look)) this.#completeSoon(REST_MS.afterLook);
    this.#look = look;
    this.#tellExact();
    this.#refresh();
  }

  /** Fetch the picture that a frame will open with. It is kept apart, so that no drag pushes it out. */
  loadAhead(frame, look) {
    return this.#load(this.#ahead, frame, { ...look, lossless: false }, this.#fittedPx(frame));
  }

  /** Where a pointer event lies in the frame. */
  locate(event) {
    return this.#offset(event).map((offset, axis) => (offset - this.#corner[axis]) / this.#scale);
  }

  /** A box of the frame, in the stage's pixels. */
  project([x, y, width, height]) {
    const scale = this.#scale;
    return [x * scale + this.#corner[0], y * scale + this.#corner[1], width * scale, height * scale];
  }

  fit() {
    this.#moveTo(0, [0, 0]);
  }

  /** Zoom about a point of the stage, by default its middle. */
  zoomBy(factor, pivot = this.#room().map((side) => side / 2)) {
    const scale = clamp(this.#scale * factor, this.#fitScale(), MOST_ZOOM);
    this.#moveTo(
      scale,
      pivot.map((at, axis) => at - ((at - this.#corner[axis]) * scale) / this.#scale),
    );
  }

  /** Show real pixels round a point of the frame. */
  realPixels(point = this.frame.size.map((side) => side / 2)) {
    const scale = 1 / devicePixelRatio;
    this.#moveTo(
      scale,
      this.#room().map((side, axis) => side / 2 - point[axis] * scale),
    );
  }

  panBy(...steps) {
    this.#moveTo(
      this.#scale,
      this.#corner.map((at, axis) => at + steps[axis]),
    );
  }

  #room() {
    return [this.stage.clientWidth, this.stage.clientHeight];
  }

  #offset(event) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #fitScale(frame = this.frame) {
    const scales = this.#room().map((side, axis) => Math.max(side - 2 * MARGIN_PX, 1) / frame.size[axis]);
    return Math.min(...scales, 1 / devicePixelRatio);
  }

  #fittedPx(frame) {
    const shown = Math.max(...frame.size) * this.#fitScale(frame) * devicePixelRatio;
    return clamp(Math.round(shown), 1, this.limits.small_px);
  }

  #moveTo(scale, corner) {
    if (!this.frame) return;
    this.#fitted = scale <= this.#fitScale();
    this.#scale = Math.max(scale, this.#fitScale());
    this.#corner = this.#room().map((side, axis) => {
      const spare = side - this.frame.size[axis] * this.#scale;
      const at = spare > 0 ? spare / 2 : clamp(corner[axis], spare - MARGIN_PX, MARGIN_PX);
      return Math.round(at * devicePixelRatio) / devicePixelRatio; // real pixels must not be resampled
    });
    this.#draw();
    this.dispatchEvent(new Event("view"));
    this.#completeSoon(REST_MS.afterView);
  }

  #resize() {
    [this.canvas.width, this.canvas.height] = this.#room().map((side) => Math.round(side * devicePixelRatio));
    this.#moveTo(this.#fitted ? 0 : this.#scale, this.#corner);
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // A touchpad's pinch comes as small steps with Ctrl.
    this.zoomBy(2 ** clamp(-pixels / (event.ctrlKey ? 60 : 240), -1, 1), this.#offset(event));
  }

  #pan(event) {
    if (event.button === 0 && !this.panning && this.stage.dataset.mode === "mark") return;
    if (event.target.closest("button")) return;
    event.stopPropagation();
    let last = event;
    follow(this.stage, event, (moved) => {
      this.panBy(moved.clientX - last.clientX, moved.clientY - last.clientY);
      last = moved;
    });
  }

  /** The part of the frame that is in view, if the small picture is too coarse for it. */
  #window() {
    if (Math.max(...this.frame.size) * Math.min(this.zoom, 1) <= 1.1 * this.limits.small_px) return null;
    const edge = (offset, axis) =>
      clamp((offset - this.#corner[axis]) / this.#scale, 0, this.frame.size[axis]);
    const [x, y] = [0, 1].map((axis) => Math.floor(edge(0, axis)));
    const [right, bottom] = this.#room().map((side, axis) => Math.ceil(edge(side, axis)));
    return (right - x) * (bottom - y) <= this.limits.window_pixels ? [x, y, right - x, bottom - y] : null;
  }

  #load(memory, frame, look, longest_px) {
    const body = { ...look, longest_px };
    const key = JSON.stringify([frame.id, body]);
    const held = this.#ahead.get(key) ?? this.#pictures.get(key);
    return memory.fetch(key, () => held ?? bitmap(`frames/${frame.id}/picture`, { body }));
  }

  async #fetchBase(frame, look, lossless = false) {
    const longest = this.#fitted ? this.#fittedPx(frame) : this.limits.small_px;
    return {
      frame,
      look,
      lossless,
      image: await this.#load(this.#pictures, frame, { ...look, lossless }, longest),
    };
  }

  async #fetchDetail(frame, look, window, lossless) {
    const longest_px = Math.ceil(Math.max(window[2], window[3]) * Math.min(this.zoom, 1));
    const image = await bitmap(`frames/${frame.id}/picture`, {
      body: { ...look, window, longest_px, lossless },
    });
    return { look, window, lossless, image };
  }

  /** Answer a new look by the one picture that covers the view soonest. */
  #refresh = serially(async () => {
    const [frame, look, window] = [this.frame, this.#look, this.#window()];
    if (!look || (this.ready && same(look, (this.#detail ?? this.base).look))) return;
    try {
      // A larger window is fetched after the small picture is shown.
      const quick = this.ready && window && window[2] * window[3] <= this.limits.quick_window_pixels;
      const picture = await (quick
        ? this.#fetchDetail(frame, look, window, false)
        : this.#fetchBase(frame, look));
      if (frame !== this.frame) return;
      [this.base, this.#detail] = quick ? [this.base, picture] : [picture, null];
    } catch (error) {
      return this.onError(error, frame);
    }
    this.stage.classList.remove("loading");
    this.#draw();
    this.dispatchEvent(new Event("shown"));
    this.#completeSoon(window && !this.#detail ? REST_MS.afterView : REST_MS.afterLook);
  });

  #completeSoon(restMs) {
    clearTimeout(this.#settleTimer);
    this.#settleTimer = setTimeout(this.#complete, restMs);
  }

  /** Once the hand rests: the view without loss, and the whole frame in the same look. */
  #complete = serially(async () => {
    const [frame, look, window] = [this.frame, this.#look, this.#window()];
    if (!look || !this.ready) return;
    const current = () => frame === this.frame && same(look, this.#look);
    try {
      const base = await this.#fetchBase(frame, look, !window);
      if (!current()) return;
      if (base.image !== this.base.image) {
        this.base = base;
        if (!same(look, this.#detail?.look)) this.#detail = null;
        this.#draw();
        this.dispatchEvent(new Event("whole"));
      }
      if (!window || (this.#detail?.lossless && same(window, this.#detail.window))) return;
      const detail = await this.#fetchDetail(frame, look, window, true);
      if (!current()) return;
      this.#detail = detail;
      this.#draw();
    } catch (error) {
      this.onError(error, frame);
    }
  });

  #draw() {
    // While the next frame loads, the last stays up rather than flashing to black.
    if (!this.ready) return;
    const [context, detail, window] = [this.canvas.getContext("2d"), this.#detail, this.#window()];
    const paint = (image, box, smooth) => {
      context.imageSmoothingEnabled = smooth;
      context.drawImage(image, ...this.project(box).map((at) => at * devicePixelRatio));
    };
    const covered = detail && same(window, detail.window);
    context.clearRect(0, 0, this.canvas.width, this.canvas.height);
    if (!covered) paint(this.base.image, [0, 0, ...this.frame.size], true);
    if (detail && window) paint(detail.image, detail.window, this.zoom < 2);
    this.#tellExact();
  }

  /** Name what is shown in the present look and without loss, for tests to wait on. */
  #tellExact() {
    const window = this.#window();
    const shown = window ? same(window, this.#detail?.window) && this.#detail : this.base;
    const exact = this.ready && shown && shown.lossless && same(shown.look, this.#look);
    this.canvas.dataset.exact = exact ? (window ?? "whole") : "";
  }
}

/** Follow a pointer until it is let go, or the function returned is called. `end` learns if it was let go. */
export function follow(element, pressed, move, end = () => {}) {
  const listening = new AbortController();
  const options = { signal: listening.signal };
  const finish = (completed) => {
    listening.abort();
    end(completed);
  };
  element.setPointerCapture(pressed.pointerId);
  element.addEventListener("pointermove", move, options);
  element.addEventListener("pointerup", () => finish(true), options);
  element.addEventListener("pointercancel", () => finish(false), options);
  return () => finish(false);
}
