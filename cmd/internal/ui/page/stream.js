// The browser's one stream. A browser has only six connections to a server, so one tab holds the stream and passes on
// what it hears. When that tab is closed or frozen, another takes over.

import { Failure, lines, sleep } from "./api.js";

/** @import {Fleet, FleetEvent} from "./types.js" */

/**
 * News is what the tab with the stream tells the others. With restart, its events replace those that are known.
 * @typedef {{fleet?: Partial<Fleet>, events?: FleetEvent[], restart?: boolean, lost?: ?Loss}} News
 * @typedef {{code: string, message: string}} Loss
 */

const mostEvents = 500;
// The server sends something every two seconds.
const silenceLimit = 10_000, retryPause = 1000, signedOutPause = 5000;

/** What the stream has brought. */
export const live = {
  /** @type {Fleet | undefined} */
  fleet: undefined,
  /** @type {FleetEvent[]} */
  events: [],
  /** @type {?Loss} */
  lost: null,
};

const tabs = new BroadcastChannel("stream");
let heard = Date.now();
let changed = () => {};
/** @type {AbortController | undefined} ends this tab's wait for the stream, or its turn with it */
let claim;
let leading = false;

/**
 * Keeps live up to date from now on.
 * @param {() => void} onChange
 * @param {boolean} takeOver is for a tab that has just signed in
 */
export function followFleet(onChange, takeOver) {
  changed = onChange;
  tabs.addEventListener("message", ({ data }) => {
    if (data !== "hello") apply(data);
    else if (leading) tabs.postMessage({ ...live, restart: true });
  });
  tabs.postMessage("hello");
  queueForStream(takeOver);
  setInterval(checkSilence, 1000);
  document.addEventListener("visibilitychange", checkSilence);
}

/** Takes the stream, from whichever tab has it, and opens it anew. */
export function reconnect() {
  heard = Date.now();
  queueForStream(true);
}

function checkSilence() {
  if (document.hidden || Date.now() - heard < silenceLimit) return;
  apply({ lost: live.lost ?? { code: "silent", message: "" } });
  reconnect();
}

/** @param {boolean} steal */
async function queueForStream(steal) {
  claim?.abort();
  const own = (claim = new AbortController());
  leading = false;
  try {
    await navigator.locks.request("stream", steal ? { steal } : { signal: own.signal }, () => lead(own.signal));
  } catch {
    if (claim === own) queueForStream(false); // another tab has taken it
  }
}

/** @param {AbortSignal} signal */
async function lead(signal) {
  leading = !signal.aborted;
  while (!signal.aborted) {
    const lost = await listen(signal);
    if (signal.aborted) return;
    tell({ lost });
    await sleep(lost.code === "signed_out" ? signedOutPause : retryPause);
  }
}

/** @param {AbortSignal} signal @returns {Promise<Loss>} */
async function listen(signal) {
  let restart = true;
  try {
    for await (const news of lines("watch", { signal })) {
      if (news.fleet) tell({ ...news, lost: null });
      if (news.events) tell({ ...news, restart });
      restart &&= !news.events;
    }
    return { code: "unreachable", message: "the stream has ended" };
  } catch (error) {
    return error instanceof Failure ? { code: error.code, message: error.message } : { code: "network", message: "" };
  }
}

/** @param {News} news */
function tell(news) {
  apply(news);
  tabs.postMessage(news);
}

/** @param {News} news */
function apply(news) {
  heard = Date.now();
  if (news.fleet?.user || (news.fleet && live.fleet)) live.fleet = /** @type {Fleet} */ ({ ...live.fleet, ...news.fleet });
  if (news.events) live.events = [...(news.restart ? [] : live.events), ...news.events].slice(-mostEvents);
  if (news.lost !== undefined) live.lost = news.lost;
  if (live.lost?.code === "signed_out") Object.assign(live, { fleet: undefined, events: [] });
  changed();
}
