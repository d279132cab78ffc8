// The page's calls to its server.

/** An error that the master or the server has stated. */
export class Failure extends Error {
  /** @param {string} code that of package subjects, or "signed_out" @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {?string} secret @returns {Object<string, string>} */
const bearing = (secret) => ({ Authorization: `Bearer ${secret}` });

/**
 * Trades the token in the URL for a key. The browser keeps that for this origin alone.
 * @returns {Promise<{fresh: boolean, refusal: string}>}
 */
export async function signIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return { fresh: false, refusal: "" };
  const reply = await fetch("api/session", { method: "POST", headers: bearing(token) });
  const text = await reply.text();
  history.replaceState(null, "", "#/");
  if (!reply.ok) return { fresh: false, refusal: text };
  localStorage.setItem("key", text);
  return { fresh: true, refusal: "" };
}

/** Ends the session. If the server cannot be told, the browser stays signed in. */
export async function signOut() {
  const reply = await fetch("api/session", { method: "DELETE", headers: bearing(localStorage.getItem("key")) });
  if (!reply.ok) throw new Error(await reply.text());
  localStorage.removeItem("key");
}

/**
 * Yields each line of a reply, and throws the error that ends it.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {AsyncGenerator<any>}
 */
export async function* lines(path, options = {}) {
  const reply = await fetch(`api/${path}`, { ...options, headers: bearing(localStorage.getItem("key")) });
  if (reply.status === 401) throw new Failure("signed_out", await reply.text());
  if (!reply.ok || !reply.body) throw new Failure("unreachable", `the server answers ${reply.status}`);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const whole = (unfinished + part.value).split("\n");
    unfinished = whole.pop() ?? "";
    for (const { error, ...value } of whole.map((line) => JSON.parse(line))) {
      if (error) throw new Failure(error.code, error.message);
      yield value;
    }
  }
}

/**
 * Returns the one value of a reply.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
export async function ask(path, options = {}) {
  let answer;
  for await (const value of lines(path, options)) answer = value;
  if (!answer) throw new Failure("unreachable", "the reply was cut short");
  return answer;
}

/** @param {number} milliseconds @returns {Promise<void>} */
export const sleep = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
