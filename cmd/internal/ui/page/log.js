// A service's log. It stands still while it is read, and can be searched on the nodes.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { plural, when } from "./parts.js";

/** @import {LogLine} from "./types.js" */
/** @import {Visit} from "./visit.js" */

const mostLines = 500, typingPause = 400;

export class Log {
  /** @type {LogLine[]} */
  #lines = [];
  #id = "";
  #count = 0;
  /** @type {string} why there are no lines */
  #problem = "Loading…";
  /** @type {{lines: LogLine[], arrived: number, byScrolling: boolean} | undefined} */
  #pause;
  /** @type {{lines: LogLine[], status: string, ending: AbortController} | undefined} */
  #search;

  /** @param {Visit} visit @param {string} path the service's */
  constructor(visit, path) {
    this.visit = visit;
    this.path = path;
    visit.poll(1000, () => `${path}/logs?id=${this.#id}&after=${this.#count}`, (reply) => this.#add(reply), (text) => (this.#problem = text));
    visit.commands.pause = () => (this.#pause ? this.#resume() : this.#hold(false));
    visit.commands.search = (input) => this.#find(/** @type {HTMLInputElement} */ (input).value.trim());
    addEventListener("scroll", ({ target }) => this.#scrolled(target), { capture: true, signal: visit.signal });
    document.addEventListener("selectionchange", () => this.#selected(), { signal: visit.signal });
  }

  /** @param {boolean} namesSources @param {string[]} silentNodes @returns {Element} */
  draw(namesSources, silentNodes) {
    const lines = this.#search?.lines ?? this.#pause?.lines ?? this.#lines, arrived = this.#pause?.arrived ?? 0;
    const paused = this.#pause && `Paused${arrived > 0 ? `, with ${arrived.toLocaleString()} new ${plural(arrived, "line")}` : ""}.`;
    const silent = silentNodes.length > 0 && `Lines from ${silentNodes.join(", ")} are missing while it does not answer.`;
    const blank = !this.#search && lines.length === 0 && (this.#problem || "It has printed nothing.");
    return h("section",
      h("div.row", h("h2", "Log"), h("span.controls",
        h("input", { type: "search", "data-command": "search", "aria-label": "Search the log", placeholder: "Search all revisions" }),
        !this.#search && h("button", { "data-command": "pause" }, this.#pause ? "Resume" : "Pause"))),
      h("div.card.log", { tabindex: 0, role: "group", "aria-label": "Log" },
        h("div", blank ? h("p.quiet", blank) : lines.flatMap((line, i) => drawLine(line, lines[i - 1], namesSources)))),
      h("p.quiet.small.log-status", [this.#search?.status ?? paused, silent, !blank && this.#problem].filter(Boolean).join(" ")));
  }

  /** @param {{id: string, count: number, lines: ?LogLine[]}} reply */
  #add({ id, count, lines }) {
    const goesOn = id === this.#id;
    if (this.#pause && goesOn) this.#pause.arrived += count - this.#count;
    this.#lines = [...(goesOn ? this.#lines : []), ...(lines ?? [])].slice(-mostLines);
    [this.#id, this.#count, this.#problem] = [id, count, ""];
  }

  /** @param {boolean} byScrolling */
  #hold(byScrolling) {
    this.#pause ??= { lines: this.#lines, arrived: 0, byScrolling };
    this.visit.changed();
  }

  #resume() {
    this.#pause = undefined;
    document.querySelector(".log")?.scrollTo(0, 0);
    this.visit.changed();
  }

  /** The box is laid out from the bottom, where its scrollTop is 0. @param {?EventTarget} box */
  #scrolled(box) {
    if (!(box instanceof Element) || !box.matches(".log") || this.#search) return;
    if (box.scrollTop < -4) this.#hold(true);
    else if (this.#pause?.byScrolling) this.#resume();
  }

  #selected() {
    const selection = getSelection();
    if (selection && !selection.isCollapsed && selection.anchorNode?.parentElement?.closest(".log")) this.#hold(false);
  }

  /** @param {string} text */
  #find(text) {
    this.#search?.ending.abort();
    this.#search = undefined;
    this.#resume();
    if (!text) return;
    const search = (this.#search = { lines: /** @type {LogLine[]} */ ([]), status: "Searching…", ending: new AbortController() });
    const signal = AbortSignal.any([search.ending.signal, this.visit.signal]);
    setTimeout(async () => {
      try {
        const { lines, problem } = await ask(`${this.path}/logs/search?text=${encodeURIComponent(text)}`, { signal });
        search.lines = lines;
        search.status = `${lines.length < mostLines ? "" : "The last "}${lines.length} matching ${plural(lines.length, "line")}. ${problem}`;
      } catch (error) {
        search.status = /** @type {Error} */ (error).message;
      }
      this.visit.changed();
    }, typingPause);
  }
}

/** @param {LogLine} line @param {LogLine | undefined} before @param {boolean} namesSource @returns {Element[]} */
function drawLine(line, before, namesSource) {
  const text = h("div", when(line.time), h("span.quiet", namesSource ? ` ${line.component}@${line.node}  ` : "  "),
    line.text.replace(/\x1b\[[0-9;]*m/g, ""));
  return line.revision && line.revision !== before?.revision ? [h("div.revision.quiet", `revision ${line.revision}`), text] : [text];
}
