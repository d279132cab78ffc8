// What the page knows, and what changes that.

import { lines, Refusal, repeat, signIn } from "./api.js";
import { find, patch } from "./dom.js";
import { eventsPage, servicesPage } from "./lists.js";
import { drawWires, mapPage } from "./map.js";
import { empty } from "./parts.js";
import { servicePage } from "./service.js";

/** @import {Fleet, FleetEvent, Opened} from "./types.js" */

const mostEvents = 500, mostLogLines = 500;
const filter = /** @type {HTMLInputElement} */ (find("#filter")), dialog = /** @type {HTMLDialogElement} */ (find("dialog"));

/** @type {Fleet | undefined} */
let fleet;
/** @type {FleetEvent[]} */
let events = [];
/** @type {Opened | undefined} */
let opened;
let lost = "", page = "", drawing = false, leaving = new AbortController();

function draw() {
  drawing = false;
  const text = filter.value.trim().toLowerCase(), banner = find("#lost");
  const content = !fleet ? [!lost && empty("Connecting…")]
    : opened ? servicePage(opened, (fleet.user.role === "admin" || !!fleet.user.services?.includes(opened.name)) && !lost)
    : page === "services" ? servicesPage(fleet, text)
    : page === "events" ? eventsPage(events, text)
    : mapPage(fleet, events, text);
  patch(find("main"), content.filter((part) => part instanceof Node));
  patch(banner, [new Text(lost)]);
  banner.hidden = !lost;
  filter.hidden = !!opened;
  find("#user").textContent = fleet ? [...new Set([fleet.user.name, fleet.user.role])].join(", ") : "";
  document.title = `${lost ? "(lost) " : fleet?.alerts.length ? `(${fleet.alerts.length}) ` : ""}${opened ? `${opened.name} · ` : ""}mcp`;
  if (fleet) drawWires(fleet);
}

function changed() {
  if (!drawing) setTimeout(draw, 20);
  drawing = true;
}

function navigate() {
  const [, first = "", name] = location.hash.split("/");
  leaving.abort();
  leaving = new AbortController();
  page = first;
  opened = name ? { name, log: [] } : undefined;
  if (opened) followService(opened, leaving.signal);
  for (const link of document.querySelectorAll("nav a")) link.setAttribute("aria-current", link.getAttribute("href") === `#/${page}` ? "page" : "false");
  changed();
}

/** @param {Opened} service @param {AbortSignal} signal */
function followService(service, signal) {
  const path = `services/${encodeURIComponent(service.name)}`;
  repeat(signal, 2000, async () => {
    for await (const detail of lines(path, { signal })) service.detail = detail;
    changed();
  }, (error) => { service.problem = error.message; changed(); });
  repeat(signal, 2000, async () => {
    let log = service.log.slice(0, 0);
    for await (const line of lines(`${path}/logs`, { signal })) {
      log = [...log.slice(-mostLogLines), line];
      Object.assign(service, { log, logProblem: undefined });
      changed();
    }
  }, (error) => { service.logProblem = error.message; changed(); });
}

/** @param {Opened} service @param {string} action @param {string} question */
async function act(service, action, question) {
  find("#question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  if (!dialog.returnValue) return;
  Object.assign(service, { busy: true, outcome: { text: "Working…", tone: "idle" } });
  changed();
  try {
    for await (const result of lines(`services/${encodeURIComponent(service.name)}/${action}`, { method: "POST" })) {
      service.outcome = { text: action === "restart" ? "Restarted." : `Rolled back, as revision ${result.revision}.`, tone: "good" };
    }
  } catch (error) {
    service.outcome = { text: /** @type {Error} */ (error).message, tone: "bad" };
  }
  service.busy = false;
  changed();
}

async function watch() {
  let known = events.slice(0, 0);
  for await (const news of lines("watch")) {
    if (news.events) events = known = [...known, ...news.events].slice(-mostEvents);
    if (news.fleet) [fleet, lost] = [{ ...fleet, ...news.fleet }, ""];
    changed();
  }
}

/** @param {Error} error */
function lose(error) {
  if (error instanceof Refusal) lost = error.message;
  else if (error instanceof TypeError) lost = "mcp ui has stopped. Run it again, and open its new link.";
  else lost = `The master is lost, so this may be out of date. Trying again: ${error.message}`;
  changed();
}

addEventListener("click", ({ target }) => {
  const button = target instanceof Element && target.closest("button");
  if (button && dialog.contains(button)) dialog.close(button.value);
  else if (button && opened && !opened.busy) act(opened, button.dataset.action ?? "", button.dataset.question ?? "");
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filter || filter.hidden) return;
  event.preventDefault();
  filter.focus();
});
addEventListener("hashchange", () => {
  if (location.hash.startsWith("#token=")) return location.reload();
  navigate();
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("resize", changed);
filter.addEventListener("input", changed);

await signIn();
navigate();
repeat(null, 1000, watch, lose);
