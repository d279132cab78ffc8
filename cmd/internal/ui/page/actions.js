// The buttons that change something.

import { ask, Failure, sleep } from "./api.js";
import { find, h } from "./dom.js";

/** @import {Child} from "./dom.js" */
/** @import {Visit} from "./visit.js" */

const dialog = /** @type {HTMLDialogElement} */ (find("dialog"));
// A success is shown for this long. A failure stays until it is dismissed, or outdated.
const successTime = 6000;

/**
 * @param {Visit} visit
 * @param {string} label
 * @param {{path: string, done: string, question?: string}} action
 * @returns {Element}
 */
export function actionButton(visit, label, { path, done, question = "" }) {
  const busy = String(!!visit.outcome?.busy);
  return h("button", { "data-action": path, "data-done": done, "data-question": question, "aria-disabled": busy }, label);
}

/** @param {Visit} visit @returns {Element} */
export function outcomeOf(visit) {
  const { outcome } = visit;
  visit.commands.dismiss = () => (visit.outcome = undefined);
  return h("div", { role: "status" }, outcome && h(`p.card.row.${outcome.tone}`,
    h("span.lines", outcome.text), outcome.tone === "bad" && h("button", { "data-command": "dismiss" }, "Dismiss")));
}

/** @param {Visit} visit @param {HTMLElement} button */
export async function act(visit, button) {
  const { action = "", question = "", done = "" } = button.dataset;
  if (visit.outcome?.busy || (question && !(await confirmed(question))) || visit.signal.aborted) return;
  visit.outcome = { text: "Working…", tone: "idle", busy: true };
  visit.changed();
  const outcome = (visit.outcome = await perform(action, done));
  visit.changed();
  if (outcome.tone === "bad") return;
  await sleep(successTime);
  if (visit.outcome === outcome) visit.outcome = undefined;
  visit.changed();
}

/** @param {string} path @param {string} done @returns {Promise<{text: string, tone: string}>} */
async function perform(path, done) {
  try {
    /** @type {{steps?: {status: string, detail?: string}[]}} */
    const { steps = [] } = await ask(path, { method: "POST" });
    const warnings = steps.filter((step) => step.status === "warning").map((step) => step.detail);
    return { text: [done, ...warnings].join("\n"), tone: warnings.length > 0 ? "warn" : "good" };
  } catch (error) {
    return { text: error instanceof Failure ? error.message : "The connection was lost. The change may still be carried out.", tone: "bad" };
  }
}

/** @param {string} question @returns {Promise<boolean>} */
async function confirmed(question) {
  find("#question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  return dialog.returnValue === "yes";
}

/** Takes back a question that no button on the page would ask any more. */
export function dropOutdatedQuestion() {
  const buttons = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("main [data-question]"));
  if (dialog.open && ![...buttons].some((button) => button.dataset.question === find("#question").textContent)) dialog.close("");
}

dialog.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement) dialog.close(target.value);
});
