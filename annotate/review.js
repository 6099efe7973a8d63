// The review page: the cursor, the selection, and keeping or rejecting what they hold.

import { dataset, json } from "./api.js";
import { CropList } from "./crops.js";
import { $, clamp, count, press, serially, thousands, toast } from "./dom.js";
import { Filters } from "./filters.js";
import { Grid } from "./grid.js";
import { ARROWS, SHIFT_ARROWS, bindKeys, commonKeys } from "./keys.js";
import { Ledger } from "./ledger.js";
import { COMPARISONS, Pair } from "./pair.js";

const TILE_PARTS = ["target", "raw", "difference"];
const POLL_MS = 700;

const span = (from, to) =>
  Array.from({ length: Math.abs(to - from) + 1 }, (_, step) => Math.min(from, to) + step);

class Page {
  list = null;
  cursor = 0;
  selection = new Set();
  #anchor = 0;
  #decided = Promise.resolve();
  #pollTimer;

  constructor(choices) {
    this.choices = choices;
    this.ledger = new Ledger((_, key, value) => {
      const capture = choices.captures.find(({ id }) => id === key);
      const words = value === null ? "not reviewed" : value ? "kept" : "rejected";
      return [capture ? `The capture ${capture.name}` : `The crop ${key}`, words];
    });
    this.grid = new Grid($("grid"), this);
    this.pair = new Pair(this.ledger, choices.limits);
    this.filters = new Filters(choices, this.#find);
    this.#bindControls();
    this.#bindKeys();
    this.#listen();
  }

  async start() {
    this.ledger.start();
    await this.#find();
    this.#poll();
  }

  /** Put the cursor on a crop. Shift selects up to it, and Ctrl adds it to the selection or takes it out. */
  pick(wanted, { shiftKey, ctrlKey, metaKey } = {}) {
    if (!this.list?.length) return;
    const most = this.choices.most_at_once;
    let position = clamp(wanted, 0, this.list.length - 1);
    if (shiftKey) {
      if (Math.abs(position - this.#anchor) >= most)
        toast(`A selection holds at most ${count(most, "crop")}.`);
      position = clamp(position, this.#anchor - most + 1, this.#anchor + most - 1);
      this.selection = new Set(span(this.#anchor, position));
    } else if (ctrlKey || metaKey) {
      if (!this.selection.size && position !== this.cursor) this.selection.add(this.cursor);
      if (!this.selection.delete(position) && this.selection.size < most) this.selection.add(position);
    } else {
      this.selection.clear();
    }
    if (!shiftKey) this.#anchor = position;
    this.cursor = position;
    this.grid.reveal(position);
    this.#render();
    this.#showCursor();
  }

  enlarge(large = !document.body.classList.contains("enlarged")) {
    document.body.classList.toggle("enlarged", large);
    press($("enlarge"), large);
  }

  #find = serially(async () => {
    try {
      this.list = await CropList.find(this.filters.query(), this.ledger);
    } catch (error) {
      return this.ledger.report(error);
    }
    this.selection.clear();
    this.cursor = this.#anchor = 0;
    this.grid.show(this.list);
    this.#render();
    this.#showCursor();
  });

  #showCursor = serially(async () => {
    try {
      this.pair.show(this.list.length ? await this.list.row(this.cursor) : null);
    } catch (error) {
      this.ledger.report(error);
    }
  });

  #render() {
    const { length } = this.list;
    const selected = this.selection.size > 1 ? ` ${thousands(this.selection.size)}` : "";
    $("nothing").hidden = length > 0;
    $("shown").textContent = length ? `${thousands(this.cursor + 1)} of ${count(length, "crop")}` : "";
    $("keep-label").textContent = `Keep${selected}`;
    $("reject-label").textContent = `Reject${selected}`;
    this.grid.render();
    this.pair.render();
  }

  /** Do `work(rows, place)` once the rows are here, in the order in which the keys were pressed. */
  #withRows(positions, work) {
    const { list, cursor } = this;
    if (!list?.length) return;
    const run = async () => work(await list.rows(positions), { list, cursor });
    this.#decided = this.#decided.then(run).catch((error) => {
      toast("That was not recorded, because these crops could not be loaded.");
      this.ledger.report(error);
    });
  }

  /** Keep (true) or reject (false) the selection or the cursor's crop, or leave it to the limits (null). */
  #review(value) {
    const positions = this.selection.size ? [...this.selection] : [this.cursor];
    this.#withRows(positions, (rows, place) => {
      const open = rows.filter((row) => !row.locked);
      const locked = rows.length - open.length;
      if (locked)
        toast(
          `${count(locked, "crop stays", "crops stay")} out: held out of the splits, or with faulty files.`,
        );
      this.ledger.change("review", Object.fromEntries(open.map((row) => [row.crop_id, value])), place);
    });
    if (value !== null) this.pick(Math.max(...positions) + 1);
  }

  /** Reject the cursor's capture, or restore it. By default, whichever changes it. */
  #reviewCapture(reject) {
    this.#withRows([this.cursor], ([row], place) => {
      if (row.capture_id === null) return toast("This dataset does not say which capture a crop comes from.");
      const rejecting = reject ?? this.ledger.value("review", row.capture_id) !== false;
      this.ledger.change("review", { [row.capture_id]: !rejecting }, place);
      toast(
        rejecting
          ? `${row.capture_name} is rejected, except for crops that were kept one by one.`
          : `${row.capture_name} is kept. The limits and reviews decide on each crop.`,
      );
    });
  }

  #poll = serially(async () => {
    clearTimeout(this.#pollTimer);
    try {
      const { total, kept, reviewed, reasons, applying, problem } = await json("crops/summary");
      const counts = { kept, rejected: total - kept, reviewed };
      $("counts").textContent = Object.entries(counts)
        .map(([name, number]) => `${thousands(number)} ${name}`)
        .join(" · ");
      $("manifest").textContent = problem
        ? "Dataset not up to date"
        : applying
          ? "Updating the dataset…"
          : "Dataset up to date";
      $("apply-problem").textContent =
        `Your reviews are saved, but not all are in the dataset yet. ${problem}`;
      $("apply-problem").hidden = !problem;
      this.filters.offerReasons(reasons);
      if (applying) this.#pollTimer = setTimeout(this.#poll, POLL_MS);
    } catch (error) {
      this.ledger.report(error);
    }
  });

  #showPart(part) {
    this.grid.part = part;
    for (const each of TILE_PARTS) press($(`tiles-${each}`), each === part);
    this.grid.rebuild();
  }

  #listen() {
    const { ledger } = this;
    ledger.addEventListener("change", ({ detail: place }) => {
      if (place?.list === this.list) this.pick(place.cursor);
      else if (this.list) this.#render();
    });
    ledger.addEventListener("saved", this.#poll);
    ledger.addEventListener("back", () => {
      this.#poll();
      if (!this.list) return this.#find();
      this.grid.rebuild();
      this.#showCursor();
    });
    addEventListener("focus", async () => {
      this.#poll();
      if (!this.list?.length) return;
      await this.list.refresh(this.cursor).catch((error) => ledger.report(error));
      this.#render();
    });
  }

  #bindControls() {
    $("dataset").textContent = dataset.name;
    $("keep").onclick = () => this.#review(true);
    $("reject").onclick = () => this.#review(false);
    $("clear").onclick = () => this.#review(null);
    $("capture").onclick = () => this.#reviewCapture();
    $("enlarge").onclick = () => this.enlarge();
    for (const part of TILE_PARTS) $(`tiles-${part}`).onclick = () => this.#showPart(part);
  }

  #bindKeys() {
    const { grid, pair } = this;
    const step = (index) => this.cursor + [-1, 1, -grid.columns, grid.columns][index];
    const selectAll = () => {
      this.#anchor = 0;
      this.pick(Infinity, { shiftKey: true });
    };
    bindKeys({
      Deciding: [
        { keys: ["K"], does: "Keep, or restore, and go on", run: () => this.#review(true) },
        { keys: ["R", "Delete"], shown: ["R"], does: "Reject, and go on", run: () => this.#review(false) },
        { keys: ["U"], does: "Clear the review: the limits decide", run: () => this.#review(null) },
        { keys: ["Shift+R"], does: "Reject the whole capture", run: () => this.#reviewCapture(true) },
        { keys: ["Shift+K"], does: "Keep the capture after all", run: () => this.#reviewCapture(false) },
        ...commonKeys(this.ledger),
      ],
      Moving: [
        {
          keys: ARROWS,
          shown: ["Arrows"],
          does: "Another crop",
          repeats: true,
          run: (index) => this.pick(step(index)),
        },
        {
          keys: ["PageUp", "PageDown"],
          shown: ["PgUp", "PgDn"],
          does: "A screen up or down",
          repeats: true,
          run: (down) => this.pick(this.cursor + (down ? 1 : -1) * grid.columns * grid.rowsInView),
        },
        {
          keys: ["Home", "End"],
          does: "The first or last crop",
          run: (last) => this.pick(last ? Infinity : 0),
        },
        {
          keys: SHIFT_ARROWS,
          shown: ["Shift+Arrows"],
          does: "Select, as do Shift or Ctrl and a click",
          repeats: true,
          run: (index) => this.pick(step(index), { shiftKey: true }),
        },
        { keys: ["Ctrl+A"], does: "Select all", run: selectAll },
        {
          keys: ["Escape"],
          does: "Select none, or back to the grid",
          run: () => (this.selection.size ? this.pick(this.cursor) : this.enlarge(false)),
        },
        {
          keys: ["C"],
          does: "Only this capture, or all",
          when: () => pair.row?.capture_id,
          run: () => this.filters.toggleCapture(pair.row.capture_id),
        },
      ],
      Looking: [
        { keys: ["Enter", "Space"], shown: ["Enter"], does: "Enlarge the pair", run: () => this.enlarge() },
        {
          keys: [..."12345"],
          shown: ["1", "…", "5"],
          does: "Flicker, swipe, difference, target, RAW",
          run: (index) => pair.compare(COMPARISONS[index]),
        },
        {
          keys: [",", "."],
          does: "Move the swipe, as does the mouse",
          repeats: true,
          run: (right) => pair.swipeBy(right ? 0.05 : -0.05),
        },
        { keys: ["M"], does: "Show the mask", run: () => pair.toggleMask() },
        { keys: ["E"], does: "The next exposure", run: () => pair.nextExposure() },
        {
          keys: ["G"],
          does: "Targets, RAWs or differences in the grid",
          run: () => this.#showPart(TILE_PARTS[(TILE_PARTS.indexOf(grid.part) + 1) % 3]),
        },
      ],
    });
  }
}

document.title = `${dataset.name} · Review`;
new Page(await json("crops/choices")).start();
