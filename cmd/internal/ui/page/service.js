// One service's page.

import { actionButton, outcomeOf } from "./actions.js";
import { charts } from "./chart.js";
import { h } from "./dom.js";
import { EventSearch } from "./events.js";
import { jobRows, runKinds, runRows } from "./jobs.js";
import { backupRows, imageRows } from "./lists.js";
import { Log } from "./log.js";
import { age, badge, empty, nodeLink, section, stateOf, table, when } from "./parts.js";
import { internalRows, publicRows } from "./routes.js";

/** @import {Child} from "./dom.js" */
/** @import {Detail, Page, Revision, Service, Status} from "./types.js" */
/** @import {Visit} from "./visit.js" */

/** @type {Page} */
export function servicePage(visit) {
  const path = `services/${encodeURIComponent(visit.name)}`, log = new Log(visit, path);
  const history = new EventSearch(visit, "older", 10), runs = new EventSearch(visit, "older-runs", 5);
  /** @type {Detail | undefined} */
  let detail;
  let problem = "Loading…";
  visit.poll(2000, () => path, (reply) => {
    if (detail && !visit.outcome?.busy && isLaterChange(detail.status, reply.status) && visit.outcome?.tone === "bad") visit.outcome = undefined;
    detail = reply;
  }, (message) => ([detail, problem] = [undefined, message]));

  return ({ fleet, events, isLive }) => {
    if (!detail) return [h("h1", visit.name), empty(problem)];
    const { status, revisions, samples } = detail, s = fleet.services.find((row) => row.name === visit.name) ?? status.service;
    const mayChange = isLive && (fleet.user.role === "admin" || !!fleet.user.services?.includes(s.name));
    const instances = status.instances ?? [], routes = status.routes ?? [], isPublic = routes.some((r) => r.public);
    const images = fleet.images.filter((image) => image.service === s.name);
    const counting = fleet.nodes.filter((n) => s.nodes?.includes(n.name) || (n.edge && isPublic));
    const silent = fleet.nodes.filter((n) => s.nodes?.includes(n.name) && n.status === "unhealthy").map((n) => n.name);
    history.look({ service: s.name }, events);
    if (status.jobs) runs.look({ service: s.name, kind: runKinds }, events);
    return [
      h("div.stack",
        h("div.row", h("h1", s.name), badge(stateOf(s)), h("span.quiet", `revision ${s.revision}`),
          h("span.controls", mayChange && buttons(visit, path, s))),
        outcomeOf(visit),
        s.comment && h("p.quiet", s.comment),
        notesOf(status).map((note) => h("p.card.warn", note))),
      instances.length > 0 && section("Instances", table(["Component", "State", "Node", "Version", "Started", "Restarts", "Note"],
        instances.map((i) => [i.component, badge(i.state), nodeLink(i.node), i.version, age(i.started), i.restarts ?? 0, i.reason]))),
      log.draw(instances.length + (status.jobs?.length ?? 0) > 1, silent),
      routes.length > 0 && charts(samples, counting),
      status.jobs && section("Jobs", jobRows(status.jobs), runs.draw(runRows)),
      routes.length > 0 && section("Routes", isPublic && publicRows(routes.filter((r) => r.public), [s]),
        routes.some((r) => !r.public) && internalRows(routes.filter((r) => !r.public), [s])),
      s.data && section("Backups", backupRows([s], fleet.findings)),
      images.length > 0 && section("Images", imageRows(images)),
      section("Revisions", revisionRows(revisions ?? [], (r) => mayChange && rollBackButton(visit, path, s, r))),
      section("Events", history.draw()),
    ];
  };
}

/**
 * Says whether the service has been changed with success between two looks. The failure of an action is then out of date.
 * @param {Status} before
 * @param {Status} now
 * @returns {boolean}
 */
function isLaterChange(before, now) {
  return !now.failure && (before.service.revision !== now.service.revision || before.service.wanted !== now.service.wanted);
}

/** @param {Status} status @returns {string[]} */
function notesOf(status) {
  const notes = [status.change && `Under way: ${status.change}`, status.failure, ...(status.drift ?? [])];
  return notes.filter((note) => note !== undefined && note !== "").map(String);
}

/** @param {Visit} visit @param {string} path @param {Service} s @returns {Child[]} */
function buttons(visit, path, s) {
  const runs = s.wanted === "running" || s.wanted === "partly-stopped";
  const start = s.wanted === "undeployed" ? `Deploy revision ${s.revision} of ${s.name} again?`
    : runs ? `Start what is stopped of ${s.name}?` : `Start ${s.name}?`;
  const restart = `Restart ${s.name}?${s.wanted === "partly-stopped" ? " This also starts what is stopped." : ""}`;
  const stop = `Stop ${s.name}? It serves nothing until it is started again.`;
  return [
    s.wanted !== "running" && s.revision > 0 && actionButton(visit, "Start", { path: `${path}/start`, question: start, done: "Started." }),
    runs && actionButton(visit, "Restart", { path: `${path}/restart`, question: restart, done: "Restarted." }),
    runs && actionButton(visit, "Stop", { path: `${path}/stop`, question: stop, done: "Stopped." }),
  ];
}

/** @param {Visit} visit @param {string} path @param {Service} s @param {Revision} r @returns {Element} */
function rollBackButton(visit, path, s, r) {
  const starts = s.wanted === "running" ? "" : ` It is ${s.wanted.replace("-", " ")}, and this starts it.`;
  const question = `Roll ${s.name} back from revision ${s.revision} to ${r.revision}?${starts}${s.volumes ? " Its volumes stay as they are." : ""}`;
  return actionButton(visit, "Roll back", { path: `${path}/rollback?to=${r.revision}`, question, done: `Rolled back to revision ${r.revision}.` });
}

/** @param {Revision[]} revisions @param {(r: Revision) => Child} button @returns {Child[]} */
function revisionRows(revisions, button) {
  return table(["Revision", "Status", "When", "By", "Action", "Images"], revisions.toSorted((a, b) => b.revision - a.revision).map((r) => [
    `revision ${r.revision}`, r.current ? badge("current", r.failure ? "bad" : "good") : r.failure ? badge("failed", "bad") : button(r),
    when(r.time), r.actor, r.action, r.failure ?? Object.entries(r.images ?? {}).map((pair) => pair.join(" ")).join(", "),
  ]));
}
