// Which page is shown, and what all pages have around them.

import { act, dropOutdatedQuestion } from "./actions.js";
import { signIn, signOut } from "./api.js";
import { find, h, patch } from "./dom.js";
import { eventsPage } from "./events.js";
import { jobsPage } from "./jobs.js";
import { backupsPage, imagesPage, servicesPage } from "./lists.js";
import { drawWires, nodePage } from "./map.js";
import { overviewPage } from "./overview.js";
import { empty } from "./parts.js";
import { routesPage } from "./routes.js";
import { servicePage } from "./service.js";
import { followFleet, live, reconnect } from "./stream.js";
import { Visit } from "./visit.js";

/** @import {Child} from "./dom.js" */
/** @import {Page} from "./types.js" */

/** @type {Map<string, Page>} */
const pages = new Map([
  ["", overviewPage], ["services", servicesPage], ["routes", routesPage], ["jobs", jobsPage],
  ["backups", backupsPage], ["images", imagesPage], ["events", eventsPage],
]);
/** @type {Map<string, Page>} those with a name after them */
const namedPages = new Map([["services", servicePage], ["nodes", nodePage]]);

const filter = /** @type {HTMLInputElement} */ (find("#filter"));
const session = await signIn();
/** @type {{on_master: boolean, oidc: boolean}} */
const server = await (await fetch("api/about")).json();

let visit = new Visit("", changed);
/** @type {ReturnType<Page>} */
let content = () => [];
let drawing = false;

function navigate() {
  const [, first = "", name = ""] = location.hash.split("/");
  visit.leave();
  visit = new Visit(name, changed);
  content = ((name ? namedPages : pages).get(first) ?? (() => () => [empty("There is no such page.")]))(visit);
  filter.value = "";
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#/${first}` ? "page" : "false");
  }
  draw();
}

function changed() {
  if (!drawing) setTimeout(draw, 20);
  drawing = true;
}

function draw() {
  drawing = false;
  const { fleet, events } = live, lost = lossText(), banner = find("#lost");
  const parts = fleet ? content({ fleet, events, filter: filter.value.trim().toLowerCase(), isLive: !lost }) : [waiting()];
  // An absent part keeps its place, so that the elements after it stay, with what is typed and scrolled in them.
  patch(find("main"), parts.map((part) => (part instanceof Node ? part : h("div", { hidden: "" }))));
  patch(banner, [new Text(lost)]);
  banner.hidden = !lost;
  filter.hidden = !fleet || !!visit.name;
  find("#user").textContent = fleet ? `Signed in as ${fleet.user.name} (${fleet.user.role})` : "";
  find("#sign-out").hidden = !fleet || !server.on_master;
  const failures = fleet?.findings.filter((finding) => finding.status === "FAILED").length;
  document.title = `${lost ? "(lost) " : failures ? `(${failures}) ` : ""}${visit.name ? `${visit.name} · ` : ""}mcp`;
  dropOutdatedQuestion();
  if (fleet) drawWires(fleet);
}

/** @returns {string} why what is shown may be out of date, if it may */
function lossText() {
  const { lost } = live, [stale] = visit.stale.values();
  if (!lost) return stale ? `This page is out of date. Trying again: ${stale}` : "";
  if (lost.code === "signed_out") return "";
  if (lost.code === "network" && !server.on_master) return "mcp ui has stopped. Run it again, and open its new link.";
  if (lost.code === "network" || lost.code === "silent") return "The connection is lost, so this may be out of date. Trying again.";
  return `The master is lost, so this may be out of date. Trying again: ${lost.message}`;
}

/** @returns {Child} */
function waiting() {
  if (live.lost?.code !== "signed_out") return !live.lost && empty("Connecting…");
  return h("div.card.stack.sign-in",
    h("h1", "Not signed in"),
    session.refusal && h("p", session.refusal),
    server.oidc && h("p", h("a.button.primary", { href: ".mcp/sign-in" }, "Sign in")),
    h("p.quiet", server.oidc ? "Or run " : "Run ", h("code", server.on_master ? "mcp ui --link" : "mcp ui"), ", and open the link that it prints."));
}

/** @param {?EventTarget} control */
function command(control) {
  if (!(control instanceof HTMLElement) || !control.dataset.command) return;
  visit.commands[control.dataset.command]?.(control);
  changed();
}

find("main").addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (button?.dataset.action) act(visit, button);
  else command(button);
});
find("main").addEventListener("input", ({ target }) => command(target));
find("#sign-out").addEventListener("click", () => signOut().then(reconnect, (error) => alert(`You are still signed in: ${error.message}`)));
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || filter.hidden) return;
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

navigate();
followFleet(changed, session.fresh);
