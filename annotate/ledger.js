// The decisions that a page shows, with undo, and the queue that carries changes to the server.
//
// A change stays in the browser's storage until the server has it on disk, so it outlives a reload and a
// killed server. It names the revisions that it was made on, so that it overwrites nothing unseen.

import { Refusal, dataset, json } from "./api.js";
import { $, ask, count, make, same, serially, toast } from "./dom.js";

const STORAGE = `ispw/${dataset.key}/unsaved/`;
const RETRY_MS = 1000;
const PATIENCE_MS = 8000;
const UNDECIDED = { value: null, revision: 0 };

/** Fires "change" when a value differs, "saved" when the server took one, and "back" after an outage. */
export class Ledger extends EventTarget {
  author = null;
  #known = new Map();
  #queue = [];
  #undo = [];
  #redo = [];
  #trouble = null;
  #pressed = false;
  #describe;

  /** `describe(kind, key, value)` gives [what it is about, the value in words], for a conflict. */
  constructor(describe) {
    super();
    this.#describe = describe;
    const stored = Object.keys(localStorage).filter((name) => name.startsWith(STORAGE));
    this.#queue = stored.sort().map((name) => JSON.parse(localStorage[name]));
    addEventListener("beforeunload", (event) => this.#queue.length && event.preventDefault());
    for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"])
      addEventListener(type, (event) => (this.#pressed = event.buttons > 0), { capture: true });
    $("undo").onclick = () => this.undo();
    $("redo").onclick = () => this.redo();
  }

  /** Send what an earlier visit left unsaved. Call it once the page can describe a conflict. */
  start() {
    this.#showStatus();
    this.#send();
  }

  /** Whether the page knows what stands, as it must before changing it. */
  knows(kind, key) {
    return this.#known.has(`${kind}/${key}`);
  }

  value(kind, key) {
    const unsaved = this.#unsaved(kind, key);
    return unsaved ? unsaved.values[key] : this.#standing(kind, key).value;
  }

  /** Take note of what the server says stands. An unsaved change still hides it. */
  learn(kind, key, decision = UNDECIDED) {
    // A change that is being dragged or typed was begun on the old revision, and must meet the conflict.
    const begun = this.#pressed || document.querySelector("dialog[open]");
    if (this.knows(kind, key) && (begun || decision.revision <= this.#standing(kind, key).revision)) return;
    const foreign = this.knows(kind, key) && !this.#unsaved(kind, key);
    this.#known.set(`${kind}/${key}`, decision);
    if (foreign) this.#forgetSteps(kind, [key]);
  }

  /** Set several keys as one step. `place` comes back with the "change" event of its undo or redo. */
  change(kind, values, place) {
    const keys = Object.keys(values).filter((key) => !same(values[key], this.value(kind, key)));
    if (!keys.length) return;
    const pick = (valueOf) => Object.fromEntries(keys.map((key) => [key, valueOf(key)]));
    const step = {
      kind,
      place,
      before: pick((key) => this.value(kind, key)),
      after: pick((key) => values[key]),
    };
    this.#undo.push(step);
    this.#redo = [];
    this.#enqueue(kind, step.after);
  }

  undo() {
    this.#replay(this.#undo, this.#redo, "before");
  }

  redo() {
    this.#replay(this.#redo, this.#undo, "after");
  }

  /** Show that some request failed. If the server is away, watch for its return. */
  report(error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.status !== 0 && error.status !== 401) return toast(error.message);
    this.#trouble = error.message;
    this.#showStatus();
    this.#send();
  }

  #replay(from, to, side) {
    const step = from.pop();
    if (!step) return;
    to.push(step);
    this.#enqueue(step.kind, step[side], step.place);
  }

  #standing(kind, key) {
    return this.#known.get(`${kind}/${key}`) ?? UNDECIDED;
  }

  #unsaved(kind, key) {
    return this.#queue.findLast((change) => change.kind === kind && Object.hasOwn(change.values, key));
  }

  #forgetSteps(kind, keys) {
    const untouched = (step) => step.kind !== kind || !keys.some((key) => Object.hasOwn(step.after, key));
    this.#undo = this.#undo.filter(untouched);
    this.#redo = this.#redo.filter(untouched);
  }

  #enqueue(kind, values, place) {
    const revision = (key) => this.#unsaved(kind, key)?.based_on[key] ?? this.#standing(kind, key).revision;
    const time = Math.max(Date.now(), (this.#queue.at(-1)?.time ?? 0) + 1);
    const change = {
      name: `${STORAGE}${time}-${Math.random()}`,
      time,
      kind,
      values,
      author: this.author,
      based_on: Object.fromEntries(Object.keys(values).map((key) => [key, revision(key)])),
    };
    this.#queue.push(change);
    this.#store(change);
    this.#announce("change", place);
    this.#send();
  }

  #store(change) {
    try {
      localStorage[change.name] = JSON.stringify(change);
    } catch {
      toast("The browser's storage is full. Keep this page open until it says Saved.");
    }
  }

  #drop(change) {
    this.#queue.splice(this.#queue.indexOf(change), 1);
    localStorage.removeItem(change.name);
  }

  #send = serially(async () => {
    while (this.#queue.length || this.#trouble) {
      const [change] = this.#queue;
      try {
        await (change ? this.#deliver(change) : json("dataset"));
        if (this.#trouble) {
          this.#trouble = null;
          this.#announce("back");
        }
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        this.#trouble = error.message;
        this.#showStatus();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  });

  async #deliver(change) {
    try {
      const options = { body: change, signal: AbortSignal.timeout(PATIENCE_MS) };
      const { revisions } = await json(`decisions/${change.kind}`, options);
      this.#drop(change);
      const stored = Object.entries(revisions).map(([key, revision]) => [
        key,
        { value: change.values[key], revision },
      ]);
      this.#rebase(change.kind, stored);
    } catch (error) {
      if (error.away) throw error;
      if (error.status === 409) await this.#resolve(change, JSON.parse(error.message));
      else await this.#abandon(change, error.message);
      this.#announce("change");
    }
    this.#announce("saved");
  }

  /** Make these [key, decision] the ones that the waiting changes build on. */
  #rebase(kind, decisions) {
    const waiting = this.#queue.filter((change) => change.kind === kind);
    for (const [key, decision] of decisions) {
      if (decision.revision >= this.#standing(kind, key).revision)
        this.#known.set(`${kind}/${key}`, decision);
      for (const change of waiting)
        if (Object.hasOwn(change.values, key)) change.based_on[key] = decision.revision;
    }
    for (const change of waiting) this.#store(change);
  }

  async #resolve(change, theirs) {
    const { kind } = change;
    const keys = Object.keys(change.values);
    const waiting = this.#queue.filter((each) => each.kind === kind);
    // If a waiting change is what stands, its answer was lost, or another tab sent it from the storage.
    const storedUpTo = (key) => waiting.findLastIndex(({ values }) => same(values[key], theirs[key].value));
    const stale = keys.filter((key) => theirs[key].revision !== change.based_on[key]);
    const clashes = stale.filter((key) => storedUpTo(key) < 0);
    const yielded = clashes.length && !(await this.#keepsMine(kind, clashes, theirs)) ? clashes : [];
    this.#forgetSteps(kind, clashes);
    for (const key of keys) {
      const needless = yielded.includes(key) ? waiting : waiting.slice(0, storedUpTo(key) + 1);
      for (const { values } of needless) delete values[key];
    }
    for (const each of waiting) if (!Object.keys(each.values).length) this.#drop(each);
    this.#rebase(kind, Object.entries(theirs));
  }

  async #keepsMine(kind, clashes, theirs) {
    const [key] = clashes;
    const [subject, mine] = this.#describe(kind, key, this.value(kind, key));
    const [, other] = this.#describe(kind, key, theirs[key].value);
    const { author } = theirs[key];
    const where = author && author !== this.author ? `by ${author}` : "in another tab or browser";
    const more = clashes.length > 1 ? ` So were ${count(clashes.length - 1, "other")}.` : "";
    const choice = await notice(
      "Changed in two places",
      [
        `${subject} was changed ${where} since you loaded it.${more}`,
        `The other version: ${other}`,
        `Yours: ${mine}`,
      ],
      { theirs: "Use the other", mine: "Keep mine" },
    );
    return choice === "mine";
  }

  async #abandon(change, reason) {
    await notice("A change could not be saved", [reason], { ok: "OK" });
    this.#forgetSteps(change.kind, Object.keys(change.values));
    this.#drop(change);
  }

  #announce(type, place) {
    this.#showStatus();
    this.dispatchEvent(new CustomEvent(type, { detail: place }));
  }

  #showStatus() {
    const waiting = this.#queue.length;
    const state = this.#trouble ? "away" : waiting ? "saving" : "saved";
    $("status").dataset.state = state;
    $("status").textContent = {
      saved: "Saved",
      saving: "Saving…",
      away: waiting ? "Not saved yet" : "Offline",
    }[state];
    $("banner").hidden = !this.#trouble;
    $("banner").textContent = waiting
      ? `${this.#trouble} ${count(waiting, "change is", "changes are")} kept in this browser and will be saved as soon as possible.`
      : `${this.#trouble} All your work is saved. The page carries on when the server is back.`;
    $("undo").disabled = !this.#undo.length;
    $("redo").disabled = !this.#redo.length;
  }
}

/** A dialog that only one of its `buttons` closes, so that a stray key decides nothing. */
async function notice(title, lines, buttons) {
  const choices = Object.entries(buttons).map(([value, label]) => make("button", { value }, label));
  const heading = make("h2", { tabIndex: -1, autofocus: true }, title);
  const form = make("form", { method: "dialog", className: "actions" }, ...choices);
  const dialog = make("dialog", {}, heading, ...lines.map((line) => make("p", {}, line)), form);
  document.body.append(dialog);
  let choice = "";
  while (!choice) choice = await ask(dialog);
  dialog.remove();
  return choice;
}
