// The grid of crops. Only the tiles in view exist, so its length costs nothing.

import { cropPicture, verdict } from "./crops.js";
import { Recent, clamp, make, serially } from "./dom.js";

const LEAST_TILE_PX = 132;
const CAPTION_PX = 20;
const TALLEST_PX = 8_000_000; // browsers lay out nothing much taller, so a longer grid scrolls faster
const QUICK_LOADERS = 3; // of a browser's six connections, so that saving never waits behind pictures

export class Grid {
  part = "target";
  columns = 1;
  #list = null;
  #tiles = new Map();
  #pictures = new Recent(800);
  #pitch = [1, 1];
  #lastCut = null;

  /** `page` has `ledger`, `cursor`, `selection`, `pick(position, event)` and `enlarge()`. */
  constructor(element, page) {
    Object.assign(this, { element, page, spacer: element.firstElementChild });
    element.addEventListener("scroll", () => this.#layOut());
    new ResizeObserver(() => this.#measure()).observe(element);
  }

  get rowsInView() {
    return Math.max(1, Math.floor(this.element.clientHeight / this.#pitch[1]));
  }

  show(list) {
    this.#list = list;
    this.element.scrollTop = 0;
    this.rebuild();
  }

  rebuild() {
    this.#tiles.clear();
    this.spacer.replaceChildren();
    this.#measure();
  }

  /** Bring the tiles' states up to date. */
  render() {
    for (const tile of this.#tiles.values()) this.#dress(tile);
  }

  reveal(position) {
    const top = Math.floor(position / this.columns) * this.#pitch[1];
    const wanted = clamp(this.#offset(), top + this.#pitch[1] - this.element.clientHeight, top);
    if (wanted !== this.#offset()) this.element.scrollTop = wanted / this.#speed();
  }

  #height() {
    return Math.ceil(this.#list.length / this.columns) * this.#pitch[1];
  }

  #speed() {
    const { clientHeight } = this.element;
    return Math.max(1, (this.#height() - clientHeight) / (TALLEST_PX - clientHeight));
  }

  #offset() {
    return this.element.scrollTop * this.#speed();
  }

  #measure() {
    if (!this.#list) return;
    const [width, before] = [this.spacer.clientWidth, this.columns];
    this.columns = Math.max(1, Math.floor(width / LEAST_TILE_PX));
    const side = Math.floor(width / this.columns);
    this.#pitch = [side, side + CAPTION_PX];
    this.spacer.style.height = `${Math.min(this.#height(), TALLEST_PX)}px`;
    this.spacer.style.setProperty("--side", `${side}px`);
    if (this.columns !== before) this.reveal(this.page.cursor);
    this.#layOut();
  }

  #layOut() {
    if (!this.#list) return;
    const [[across, down], offset, { columns, element }] = [this.#pitch, this.#offset(), this];
    const first = Math.max(0, Math.floor(offset / down) - 1) * columns;
    const end = Math.min(
      this.#list.length,
      (Math.ceil((offset + element.clientHeight) / down) + 1) * columns,
    );
    for (const [position, tile] of this.#tiles) {
      if (position >= first && position < end) continue;
      tile.element.remove();
      this.#tiles.delete(position);
    }
    for (let position = first; position < end; position++) {
      const tile = this.#tiles.get(position) ?? this.#add(position);
      const top = Math.floor(position / columns) * down - offset + element.scrollTop;
      tile.element.style.translate = `${(position % columns) * across}px ${top}px`;
    }
    this.#fillRows();
  }

  #add(position) {
    const parts = {
      canvas: make("canvas"),
      pill: make("span"),
      caption: make("span", { className: "caption" }),
    };
    const element = make("div", { className: "tile", role: "option" }, ...Object.values(parts));
    element.onclick = (event) => this.page.pick(position, event);
    element.ondblclick = () => this.page.enlarge();
    element.dataset.position = position;
    const tile = { position, element, ...parts, row: null, wants: null };
    this.#tiles.set(position, tile);
    this.spacer.append(element);
    this.#dress(tile);
    return tile;
  }

  #dress({ position, element, pill, row }) {
    element.ariaSelected = this.page.selection.has(position);
    element.classList.toggle("cursor", position === this.page.cursor);
    if (!row) return;
    const { kept, words, reviewed } = verdict(row, this.page.ledger);
    element.classList.toggle("rejected", !kept);
    pill.className = `pill ${kept ? "good" : reviewed ? "bad" : "fair"}`;
    pill.textContent = words;
  }

  /** One request at a time, so that a flung scrollbar asks only for where it lands. */
  #fillRows = serially(async () => {
    try {
      for (const tile of this.#tiles.values()) {
        if (tile.row) continue;
        const row = (tile.row = await this.#list.row(tile.position));
        const measures = () => `NCC ${row.ncc.toFixed(2)} · ${row.misalignment_px?.toFixed(1) ?? "?"} px`;
        tile.caption.textContent = row.ncc === null ? row.crop_id : measures();
        tile.element.dataset.crop = row.crop_id;
        tile.wants = "quick";
        this.#dress(tile);
        for (const load of this.#quickLoaders) load();
      }
    } catch (error) {
      this.page.ledger.report(error);
    }
  });

  #waiting(kind) {
    return [...this.#tiles.values()].filter((tile) => tile.wants === kind);
  }

  /** A crop without files gets its blurry part of the frame's preview, until it has been cut. */
  #quickLoaders = Array.from({ length: QUICK_LOADERS }, () =>
    serially(async () => {
      for (let tile; (tile = this.#waiting("quick")[0]);) {
        await this.#paint(tile, tile.row.stored ? this.part : "rough");
        if (tile.row.stored) continue;
        tile.wants = "cut";
        this.#cutLoader();
      }
    }),
  );

  #cutLoader = serially(async () => {
    for (let tiles; (tiles = this.#waiting("cut")).length;) {
      // Reading a photo is the slow part, so all that come from one go together.
      const tile = tiles.find(({ row }) => row.target_source === this.#lastCut) ?? tiles[0];
      this.#lastCut = tile.row.target_source;
      await this.#paint(tile, this.part);
    }
  });

  async #paint(tile, part) {
    const { row, canvas, element } = tile;
    tile.wants = null;
    try {
      const start = () =>
        cropPicture(row, part, { longest_px: Math.round(160 * Math.min(devicePixelRatio, 2)) });
      const image = await this.#pictures.fetch(`${part}/${row.crop_id}`, start);
      Object.assign(canvas, { width: image.width, height: image.height });
      canvas.getContext("2d").drawImage(image, 0, 0);
      element.dataset.shows = part;
    } catch (error) {
      element.title = error.message;
      if (error.status === 0) this.page.ledger.report(error);
    }
  }
}
