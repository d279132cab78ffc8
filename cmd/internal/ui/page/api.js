// The page's calls to mcp ui.

/** An error that trying again does not mend. */
export class Refusal extends Error {}

/** Trades the token in the URL for a key. The browser keeps that for this origin alone. */
export async function signIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", "#/");
  const reply = await fetch("api/session", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  if (reply.ok) localStorage.setItem("key", await reply.text());
}

/**
 * Yields each line of a reply, and throws the error that ends it.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {AsyncGenerator<any>}
 */
export async function* lines(path, options = {}) {
  const reply = await fetch(`api/${path}`, { ...options, headers: { Authorization: `Bearer ${localStorage.getItem("key")}` } });
  if (!reply.ok || !reply.body) throw new Refusal(await reply.text());
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part, unfinished = ""; !(part = await reader.read()).done; ) {
    const whole = (unfinished + part.value).split("\n");
    unfinished = whole.pop() ?? "";
    for (const { error, ...value } of whole.map((line) => JSON.parse(line))) {
      if (error) throw error.code === "denied" ? new Refusal(error.message) : new Error(error.message);
      yield value;
    }
  }
}

/**
 * Runs a task again and again, until it is refused or the signal ends it.
 * @param {?AbortSignal} signal
 * @param {number} pause in milliseconds
 * @param {() => Promise<void>} task
 * @param {(error: Error) => void} failed
 */
export async function repeat(signal, pause, task, failed) {
  while (!signal?.aborted) {
    try {
      await task();
    } catch (error) {
      if (!signal?.aborted) failed(/** @type {Error} */ (error));
      if (error instanceof Refusal) return;
    }
    await new Promise((resume) => setTimeout(resume, pause));
  }
}
