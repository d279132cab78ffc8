// What lasts while one page is shown.

import { ask, Failure, sleep } from "./api.js";

const pollTimeout = 10_000;

export class Visit {
  #leaving = new AbortController();
  /** Ends when the page is left. */
  signal = this.#leaving.signal;
  /** @type {Map<Function, string>} why each of the page's polls is failing */
  stale = new Map();
  /** @type {Object<string, (control: HTMLElement) => void>} what the page's controls do, by their data-command */
  commands = {};
  /** @type {{text: string, tone: string, busy?: boolean} | undefined} how the last action has gone */
  outcome;

  /** @param {string} name that of the page's service or node @param {() => void} changed has the page drawn again */
  constructor(name, changed) {
    this.name = name;
    this.changed = changed;
  }

  leave() {
    this.#leaving.abort();
  }

  /**
   * Asks again and again while the page can be seen. Each request is short, so that many tabs can share the browser's connections.
   * @param {number} pause in milliseconds
   * @param {() => string} path
   * @param {(value: any) => void} answered
   * @param {(message: string) => void} refused is for an answer that is an error, and no loss of the master
   */
  async poll(pause, path, answered, refused) {
    while (!this.signal.aborted) {
      try {
        answered(await ask(path(), { signal: AbortSignal.any([this.signal, AbortSignal.timeout(pollTimeout)]) }));
        this.stale.delete(path);
      } catch (error) {
        this.stale.delete(path);
        if (error instanceof Failure && error.code !== "unreachable") refused(error.message);
        else this.stale.set(path, error instanceof Failure ? error.message : "the server does not answer");
      }
      this.changed();
      await sleep(pause);
      while (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    }
  }
}
