// The pages that are one list.

import { h } from "./dom.js";
import { badge, empty, linkTo, matches, rest, section, serviceTone, stateOf, table, timeline, worstFirst } from "./parts.js";

/** @import {Fleet, FleetEvent} from "./types.js" */

const mostRows = 200;

/** @param {Fleet} fleet @param {string} filter @returns {Element[]} */
export function servicesPage(fleet, filter) {
  const found = worstFirst(fleet.services.filter((s) => matches(filter, s.name, stateOf(s), s.comment, s.nodes?.join(" "), s.hostnames?.join(" "))));
  if (found.length === 0) return [filter ? empty("No service matches.") : empty("No service is deployed. Deploy one with ", h("code", "mcp deploy -f FILE"))];
  const rows = found.slice(0, mostRows).map((s) => [
    h("a", { href: linkTo(s.name) }, s.name), badge(stateOf(s), serviceTone(s)), `${s.running}/${s.instances}`, s.revision, s.nodes?.join(", "), s.hostnames?.[0], s.comment,
  ]);
  return [section("Services", table(["Name", "State", "Running", "Revision", "Nodes", "Public at", "Comment"], rows), rest(mostRows, found.length))];
}

/** @param {FleetEvent[]} events @param {string} filter @returns {Element[]} */
export function eventsPage(events, filter) {
  return [section("Events", timeline(events.filter((e) => matches(filter, e.kind, e.severity, e.message, e.service, e.node, e.actor))))];
}
