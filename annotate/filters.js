// The bar that says which crops to show, and in what order.

import { reasonInWords } from "./crops.js";
import { $, make } from "./dom.js";

// Each measure's name, and the factor from what is stored to what people type.
const RANGES = {
  ncc: ["NCC", 1],
  misalignment_px: ["Misalignment, px", 1],
  sharpness: ["Sharpness", 1],
  clipped_share: ["Clipped, %", 100],
  changed_share: ["Changed, %", 100],
};

export class Filters {
  #ranges = {};

  constructor(choices, changed) {
    $("split").append(...choices.splits.map((split) => new Option(split, split)));
    for (const { id, name } of choices.captures) $("capture-filter").append(new Option(name, id));
    $("capture-filter").hidden = !choices.captures.length;
    for (const [measure, [name]] of Object.entries(RANGES)) {
      const input = (end) =>
        make("input", {
          id: `${measure}-${end}`,
          type: "number",
          step: "any",
          placeholder: end,
          ariaLabel: `${name} ${end}`,
        });
      this.#ranges[measure] = [input("from"), input("to")];
      $("ranges").append(make("span", {}, name), ...this.#ranges[measure]);
    }
    if (!choices.measured) {
      $("measures").hidden = true;
      $("by-measure").remove();
    }
    $("filters").onchange = ({ target }) => {
      if (target === $("reason") && target.value) $("state").value = "rejected";
      if (target === $("state")) $("reason").value = "";
      if (target.matches("select")) target.blur();
      changed();
    };
    $("filters").onsubmit = (event) => event.preventDefault();
    $("reset-filters").onclick = () => {
      $("filters").reset();
      changed();
    };
  }

  /** Offer the reasons that some crop now has. */
  offerReasons(reasons) {
    const offered = [...$("reason").options].map((option) => option.value);
    const added = reasons.filter((reason) => !offered.includes(reason));
    $("reason").append(...added.map((reason) => new Option(reasonInWords(reason), reason)));
  }

  /** Show one capture's crops, or those of all if it is already the one. */
  toggleCapture(id) {
    $("capture-filter").value = $("capture-filter").value ? "" : id;
    $("capture-filter").dispatchEvent(new Event("change", { bubbles: true }));
  }

  /** What the server's order route takes. */
  query() {
    const bounds = (measure) =>
      this.#ranges[measure].map(({ value }) => (value ? value / RANGES[measure][1] : null));
    const ranges = Object.keys(RANGES).map((measure) => [measure, bounds(measure)]);
    const limited = ranges.filter(([, ends]) => ends.some((end) => end !== null));
    $("limited").textContent = limited.length || "";
    return {
      state: $("state").value,
      reason: $("reason").value || null,
      split: $("split").value || null,
      capture: $("capture-filter").value || null,
      ranges: Object.fromEntries(limited),
      sort: $("sort").value.replace("-", ""),
      descending: $("sort").value.startsWith("-"),
    };
  }
}
