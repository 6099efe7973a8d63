// Boxes on the picture: drawing, moving and resizing them. A box is [x, y, width, height] in the frame.

import { clamp, fill, make } from "./dom.js";
import { follow } from "./viewer.js";

const HANDLES = ["nw", "n", "ne", "e", "se", "s", "sw", "w"];
const LEAST_DRAG_PX = 4;

/** A box shifted by whole pixels, and kept in a frame of `size`. */
export function moved([x, y, width, height], [across, down], size) {
  const [left, top] = [clamp(x + across, 0, size[0] - width), clamp(y + down, 0, size[1] - height)];
  return [Math.round(left), Math.round(top), width, height];
}

/** The box between two corners, cut to the frame, or null if nothing is left of it. */
export function between(first, second, size) {
  const [xs, ys] = [0, 1].map((axis) =>
    [first[axis], second[axis]].map((at) => Math.round(clamp(at, 0, size[axis]))).sort((a, b) => a - b),
  );
  return xs[0] < xs[1] && ys[0] < ys[1] ? [xs[0], ys[0], xs[1] - xs[0], ys[1] - ys[0]] : null;
}

export class BoxLayer {
  #shapes = [];
  #cancelDrag = null;

  /**
   * `editor` has `editable()`, `boxes()`, `select(index)`, `draft(boxes, index, origin)` during a drag, and
   * `commit(completed)` after it.
   */
  constructor(layer, viewer, editor) {
    Object.assign(this, { layer, viewer, editor });
    viewer.addEventListener("view", () => this.#place());
    viewer.stage.addEventListener("pointerdown", (event) => this.#press(event));
  }

  /** Each shape has a `box`, a `className` and a `label`, and an `index` if it can be edited, or `onclick`. */
  show(shapes) {
    this.#shapes = shapes;
    const looks = shapes.map(({ className, label, index }) => [className, label, index]);
    fill(this.layer, looks, () =>
      shapes.map(({ className, label, index, onclick }) => {
        const element = make("div", { className: `box ${className}` });
        element.append(make(onclick ? "button" : "span", { className: "tag", onclick }, label));
        if (index === undefined) return element;
        element.dataset.index = index;
        for (const side of HANDLES) {
          element.appendChild(make("i")).dataset.handle = side;
        }
        return element;
      }),
    );
    this.#place();
  }

  cancel() {
    this.#cancelDrag?.();
  }

  #place() {
    this.#shapes.forEach(({ box }, number) => {
      const [left, top, width, height] = this.viewer.project(box);
      const element = this.layer.children[number];
      element.style.cssText = `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
      element.classList.toggle("tiny", Math.min(width, height) < 36);
      element.classList.toggle("tag-below", top < 26);
    });
  }

  #press(event) {
    if (event.target.closest("button") || !this.editor.editable()) return;
    const { viewer, editor } = this;
    const { size } = viewer.frame;
    const boxes = editor.boxes();
    const index = Number(event.target.closest("[data-index]")?.dataset.index ?? boxes.length);
    const [box, handle, start] = [boxes[index], event.target.dataset.handle, viewer.locate(event)];
    editor.select(box ? index : null);

    const dragged = (point) => {
      if (!box) return between(start, point, size);
      const [across, down] = [point[0] - start[0], point[1] - start[1]];
      if (!handle) return moved(box, [across, down], size);
      const [x, y, width, height] = box;
      const pulled = (side) => Number(handle.includes(side));
      const corner = [x + pulled("w") * across, y + pulled("n") * down];
      return between(corner, [x + width + pulled("e") * across, y + height + pulled("s") * down], size);
    };
    let begun = false;
    const move = (now) => {
      begun ||= Math.hypot(now.clientX - event.clientX, now.clientY - event.clientY) >= LEAST_DRAG_PX;
      const next = begun && dragged(viewer.locate(now));
      if (next) editor.draft(boxes.toSpliced(index, 1, next), index, boxes);
    };
    this.#cancelDrag = follow(viewer.stage, event, move, (completed) => editor.commit(completed));
  }
}
