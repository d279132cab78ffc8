// The first page: what is wrong and what to do about it, and then the fleet.

import { h } from "./dom.js";
import { chips, map } from "./map.js";
import { nodeLink, plural, section, serviceLink, stateOf, timeline } from "./parts.js";

/** @import {Child} from "./dom.js" */
/** @import {Finding, Fleet, Page} from "./types.js" */

const mostEvents = 8, firstFailures = 6, firstWarnings = 2, mostFindings = 200;

/** @type {Page} */
export function overviewPage(visit) {
  let showsAll = false;
  visit.commands.more = () => (showsAll = !showsAll);
  return ({ fleet, events, filter, isLive }) => [
    !filter && verdict(fleet, isLive, showsAll),
    !filter && tiles(fleet),
    map(fleet, filter),
    !filter && section("Latest events", timeline(events.slice(-mostEvents))),
  ];
}

/** @param {Fleet} fleet @param {boolean} isLive @param {boolean} showsAll @returns {Element} */
function verdict(fleet, isLive, showsAll) {
  // A service that is only out of reach is listed with its node.
  const unreachable = new Set(fleet.services.filter((s) => s.observed === "unreachable").map((s) => s.name));
  const failures = fleet.findings.filter((f) => f.status === "FAILED" && !unreachable.has(f.service ?? ""));
  const warnings = fleet.findings.filter((f) => f.status !== "FAILED");
  const first = [...failures.slice(0, firstFailures), ...warnings.slice(0, failures.length > 0 ? 0 : firstWarnings)];
  const all = [...failures, ...warnings].slice(0, mostFindings);
  const headline = failures.length > 0 ? `${failures.length} ${failures.length === 1 ? "thing is" : "things are"} wrong`
    : isLive ? "Nothing is wrong" : "Nothing was wrong when last heard";
  return h("section.verdict",
    h("div.row", h(`h1.state.${failures.length > 0 ? "bad" : "good"}`, headline),
      h("span.quiet", warnings.length > 0 && `${warnings.length} ${plural(warnings.length, "warning")}`)),
    all.length > 0 && h("ul.card.findings", (showsAll ? all : first).map((finding) => findingItem(finding, fleet))),
    h("p.row.quiet.small",
      all.length > first.length && h("button", { "data-command": "more" }, showsAll ? "Show fewer" : `Show ${all.length - first.length} more`),
      h("span", h("code", "mcp doctor"), " also tries DNS, certificates and each public URL.")));
}

/** @param {Finding} f @param {Fleet} fleet @returns {Element} */
function findingItem(f, fleet) {
  const stranded = fleet.services.filter((s) => f.node && s.nodes?.includes(f.node) && stateOf(s, f.node) === "unreachable");
  return h(f.status === "FAILED" ? "li.bad" : "li.warn",
    h("p.row", h("strong", f.message), f.service ? serviceLink(f.service) : f.node && nodeLink(f.node)),
    f.fix && h("p.quiet", "To do: ", f.fix),
    stranded.length > 0 && chips(stranded, f.node));
}

/** @param {Fleet} fleet @returns {Element} */
function tiles({ nodes, services, images }) {
  /** @type {(href: string, value: number, all: number, tone: string, label: string) => Element} */
  const tile = (href, value, all, tone, label) => h("a.card", { href },
    value < all ? h(`strong.${tone}`, `${value.toLocaleString()} of ${all.toLocaleString()}`) : h("strong", value.toLocaleString()),
    h("span.quiet", label));
  const wanted = services.filter((s) => s.wanted === "running"), running = wanted.filter((s) => !s.observed || s.observed === "running");
  const withData = services.filter((s) => s.data && s.wanted !== "undeployed");
  const outdated = images.filter((image) => image.moved || image.newer).length;
  return h("div.tiles",
    tile("#/services", running.length, wanted.length, "bad", `${plural(wanted.length, "service")} running`),
    tile("#/", nodes.filter((n) => n.status === "healthy").length, nodes.length, "bad", `${plural(nodes.length, "node")} healthy`),
    tile("#/backups", withData.filter((s) => s.offsite?.time).length, withData.length, "warn", "backed up off-site"),
    h("a.card", { href: "#/images" }, h("strong", images.length > 0 ? outdated : "?"),
      h("span.quiet", images.length > 0 ? `${plural(outdated, "image")} out of date` : "images not checked")));
}
