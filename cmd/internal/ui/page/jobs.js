// Jobs, and their runs.

import { h } from "./dom.js";
import { EventSearch } from "./events.js";
import { age, badge, empty, matches, nodeLink, section, serviceLink, table, when } from "./parts.js";

/** @import {Child} from "./dom.js" */
/** @import {FleetEvent, Job, Page} from "./types.js" */

/** The kinds of event that stand for a run. */
export const runKinds = "job.succeeded job.failed";

/** @type {Page} */
export function jobsPage(visit) {
  const runs = new EventSearch(visit, "older", 20);
  return ({ fleet, events, filter }) => {
    const jobs = fleet.jobs.filter((j) => matches(filter, `${j.service}/${j.component}`, j.node, resultOf(j).text));
    runs.look({ kind: runKinds, text: filter }, events);
    return [
      section("Jobs", jobs.length > 0 ? jobRows(jobs) : filter ? empty("No job matches.")
        : empty("There are none. A job is a component with ", h("code", "once"), " or ", h("code", "schedule"), ".")),
      section("Runs", runs.draw(runRows)),
    ];
  };
}

/** @param {Job[]} jobs @returns {Child[]} */
export function jobRows(jobs) {
  const rows = jobs.toSorted((a, b) => Number(!a.failure) - Number(!b.failure)).map((j) => {
    const { text, tone } = resultOf(j);
    return [serviceLink(j.service, `${j.service}/${j.component}`), badge(text, tone), j.schedule ?? "once", age(j.started), age(j.next),
      nodeLink(j.node), j.failure];
  });
  return table(["Job", "Result", "Schedule", "Last run", "Next run", "Node", "Note"], rows);
}

/** @param {Job} j @returns {{text: string, tone: string}} */
function resultOf(j) {
  if (!j.started) return { text: "not run yet", tone: "idle" };
  if (!j.finished) return { text: "running", tone: "warn" };
  return j.failure ? { text: "failed", tone: "bad" } : { text: "ok", tone: "good" };
}

/** @param {FleetEvent[]} events oldest first @returns {Child | Child[]} */
export function runRows(events) {
  if (events.length === 0) return empty("No run has ended.");
  return table(["Job", "Result", "Ended", "Took", "Exit code"], events.toReversed().map((e) => [
    serviceLink(e.service ?? "", `${e.service}/${e.data?.component}`), e.kind === "job.failed" ? badge("failed", "bad") : badge("ok", "good"),
    when(e.time), `${e.data?.seconds} s`, e.data?.exit_code,
  ]));
}
