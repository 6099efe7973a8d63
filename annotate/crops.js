// The crops on show: their order, their rows, which are fetched as needed, and what stands for each.

import { Refusal, bitmap, json, request } from "./api.js";
import { Recent, capitalised } from "./dom.js";

const PAGE = 200;
const REASONS = { reviewed: "By review", low_ncc: "Low NCC", other_scene: "Scene changed" };

export const reasonInWords = (reason) => REASONS[reason] ?? capitalised(reason);

export const cropPicture = (row, part, more = {}) =>
  bitmap("crops/picture", { query: { crop: row.crop_id, number: row.number, part, ...more } });

/** Whether a crop is kept, and why in words. It follows `crops.judging`, to answer a key at once. */
export function verdict(row, ledger) {
  const own = ledger.value("review", row.crop_id);
  const outcome = (kept, words, reviewed) => ({ kept, words, reviewed });
  if (row.locked) return outcome(false, reasonInWords(row.unreviewed_reason), false);
  if (own !== null) return outcome(own, own ? "✓ Kept" : "✕ Rejected", true);
  if (ledger.value("review", row.capture_id) === false) return outcome(false, "✕ Capture rejected", true);
  return outcome(
    !row.unreviewed_reason,
    row.unreviewed_reason ? reasonInWords(row.unreviewed_reason) : "",
    false,
  );
}

/** One answer to a query. Its order stays as it is while its crops are reviewed. */
export class CropList {
  #numbers;
  #ledger;
  #pages = new Recent(30);

  static async find(query, ledger) {
    const list = new CropList();
    list.#numbers = new Uint32Array(await request("arrayBuffer", "crops/order", { body: query }));
    list.#ledger = ledger;
    return list;
  }

  get length() {
    return this.#numbers.length;
  }

  async row(position) {
    const page = Math.floor(position / PAGE);
    return (await this.#pages.fetch(page, () => this.#load(page)))[position % PAGE];
  }

  /** The rows at these positions, of which a page at a time is asked for. */
  async rows(positions) {
    const rows = [];
    for (const position of positions) rows.push(await this.row(position));
    return rows;
  }

  /**
   * Fetch the rows round a position anew, with others' reviews of them. The old rows stay if the server is
   * away, or if a new build gave their numbers to other crops: a key must decide on the tile that is shown.
   */
  async refresh(position) {
    const page = Math.floor(position / PAGE);
    const old = await this.#pages.fetch(page, () => this.#load(page));
    const rows = await this.#load(page);
    if (rows.some((row, at) => row.crop_id !== old[at].crop_id))
      throw new Refusal(400, "The dataset was built again and has other crops now. Reload the page.");
    rows.forEach((row, at) => Object.assign(old[at], row));
  }

  async #load(page) {
    const body = [...this.#numbers.subarray(page * PAGE, (page + 1) * PAGE)];
    const { rows, reviews } = await json("crops/rows", { body });
    const known = new Map(Object.entries(reviews));
    for (const key of new Set(rows.flatMap((row) => [row.crop_id, row.capture_id]))) {
      this.#ledger.learn("review", key, known.get(key));
    }
    return rows;
  }
}
