// Events, from all that the master has stored.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { matches, section, timeline } from "./parts.js";

/** @import {Child} from "./dom.js" */
/** @import {FleetEvent, Page} from "./types.js" */
/** @import {Visit} from "./visit.js" */

/** @typedef {{text?: string, service?: string, node?: string, kind?: string}} Query kind has several, between spaces */

const typingPause = 250, pageLength = 50, mostKept = 2000;

/** @type {Page} */
export function eventsPage(visit) {
  const search = new EventSearch(visit);
  return ({ events, filter }) => {
    search.look({ text: filter }, events);
    return [section("Events", search.draw())];
  };
}

/** The stored events that match a query, together with those that come while it lasts. */
export class EventSearch {
  /** @type {string | undefined} */
  #query;
  /** @type {Map<number, FleetEvent>} */
  #found = new Map();
  /** Where an older search goes on; 0 once the oldest event has been looked at. */
  #until = 0;
  #shown = pageLength;
  #status = "";
  #searching = new AbortController();

  /** @param {Visit} visit @param {string} command is that of its button @param {number} length how many it shows at first */
  constructor(visit, command = "older", length = pageLength) {
    this.visit = visit;
    this.command = command;
    this.length = length;
    visit.commands[command] = () => {
      this.#shown += pageLength;
      if (this.#shown > this.#found.size && this.#until > 0 && this.#status !== "Searching…") this.#search(0);
    };
  }

  /** @param {Query} query @param {FleetEvent[]} latest */
  look(query, latest) {
    const text = new URLSearchParams(query).toString();
    if (text !== this.#query) {
      [this.#query, this.#found, this.#until, this.#shown] = [text, new Map(), 0, this.length];
      this.#search(query.text ? typingPause : 0);
    }
    for (const e of latest) if (selects(query, e)) this.#found.set(e.seq, e);
    if (this.#found.size > 2 * Math.max(mostKept, this.#shown)) {
      const kept = this.#sorted().slice(-Math.max(mostKept, this.#shown));
      [this.#found, this.#until] = [new Map(kept.map((e) => [e.seq, e])), kept[0].seq - 1];
    }
  }

  /** @param {(events: FleetEvent[]) => Child | Child[]} list takes them oldest first @returns {Child[]} */
  draw(list = timeline) {
    const hasMore = this.#found.size > this.#shown || this.#until > 0;
    const isBlank = this.#found.size === 0 && (this.#status || hasMore);
    return [
      h("div.stack", !isBlank && list(this.#sorted().slice(-this.#shown))),
      h("p.row.quiet.small", hasMore && h("button", { "data-command": this.command }, "Older"),
        this.#status || (isBlank && "None of the latest events matches.")),
    ];
  }

  /** @returns {FleetEvent[]} */
  #sorted() {
    return [...this.#found.values()].sort((a, b) => a.seq - b.seq);
  }

  /** @param {number} delay */
  #search(delay) {
    this.#searching.abort();
    this.#searching = new AbortController();
    const signal = AbortSignal.any([this.#searching.signal, this.visit.signal]);
    this.#status = "Searching…";
    setTimeout(async () => {
      try {
        const { events, until } = await ask(`events?${this.#query}&until=${this.#until}`, { signal });
        for (const e of events) this.#found.set(e.seq, e);
        [this.#until, this.#status] = [until, ""];
        // The server gives up after a few seconds. What someone has typed is worth going on with.
        if (until > 0 && this.#found.size < this.#shown && new URLSearchParams(this.#query).get("text")) this.#search(0);
      } catch (error) {
        if (!signal.aborted) this.#status = `Only the latest events are shown: ${/** @type {Error} */ (error).message}`;
      }
      this.visit.changed();
    }, delay);
  }
}

/** @param {Query} query @param {FleetEvent} e @returns {boolean} as the master has it */
function selects({ text = "", service, node, kind }, e) {
  return (!service || e.service === service) && (!node || e.node === node) && (!kind || kind.split(" ").includes(e.kind))
    && matches(text, e.kind, e.severity, e.message, e.service, e.node, e.actor);
}
