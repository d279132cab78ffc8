// The nodes: edges on the left, workers on the right, and the paths between them. And one node's page.

import { h, patch } from "./dom.js";
import { EventSearch } from "./events.js";
import { serviceRows } from "./lists.js";
import { badge, empty, linkTo, matches, nodeLink, rest, section, serviceTone, stateOf, toneOf, urgency, wordsOf, worstFirst } from "./parts.js";

/** @import {Child} from "./dom.js" */
/** @import {Fleet, FleetNode, Page, Path, Service, Usage} from "./types.js" */

const mostNodes = 24, mostChips = 40;

/** @param {Fleet} fleet @param {string} filter @returns {Element} */
export function map(fleet, filter) {
  if (fleet.nodes.length === 0) return empty("There are no nodes yet. Add one with ", h("code", "mcp node add NAME"));
  const deployed = fleet.services.filter((s) => s.wanted !== "undeployed");
  const placed = Map.groupBy(deployed.flatMap((s) => (s.nodes ?? []).map((node) => ({ node, s }))), (p) => p.node);
  const paths = Map.groupBy(fleet.paths, (p) => p.to);
  const cards = fleet.nodes.flatMap((node) => {
    const isWanted = matches(filter, node.name, node.status, node.address);
    const services = (placed.get(node.name) ?? []).map((p) => p.s).filter((s) => isWanted || matches(filter, node.name, ...wordsOf(s, node.name)));
    const worst = Math.min(urgency(toneOf(node.status)), ...services.map((s) => urgency(serviceTone(s, node.name))));
    return isWanted || services.length > 0 ? [{ node, services, worst }] : [];
  });
  if (cards.length === 0) return empty("No node or service matches.");
  const columns = [true, false].map((edge) => {
    const all = cards.filter((c) => c.node.edge === edge);
    // Cards keep their places unless some must be left out.
    const shown = all.length > mostNodes ? all.toSorted((a, b) => a.worst - b.worst).slice(0, mostNodes) : all;
    const drawn = shown.map((c) => card(c.node, c.services, paths.get(c.node.name) ?? []));
    return all.length > 0 && section(edge ? "Edges" : "Workers", drawn, rest(mostNodes, all.length));
  });
  return h(columns.every(Boolean) ? "div.map" : "div.map.single", h("svg.wires", { "aria-hidden": "true" }), columns);
}

/** @type {Page} */
export function nodePage(visit) {
  const search = new EventSearch(visit);
  return ({ fleet, events }) => {
    const node = fleet.nodes.find((n) => n.name === visit.name);
    const services = fleet.services.filter((s) => s.nodes?.includes(visit.name));
    const fixes = fleet.findings.filter((f) => f.node === visit.name && f.fix);
    search.look({ node: visit.name }, events);
    return [
      h("div.stack", h("h1", visit.name),
        node ? card(node, [], fleet.paths.filter((p) => p.to === visit.name)) : empty("The fleet has no such node."),
        fixes.map((f) => h("p.card.warn", "To do: ", f.fix))),
      services.length > 0 && section("Services", serviceRows(services, visit.name)),
      section("Events", search.draw()),
    ];
  };
}

/** @param {FleetNode} node @param {Service[]} services @param {Path[]} paths @returns {Element} */
function card(node, services, paths) {
  const reached = paths.filter((p) => p.edge !== p.to).map((p) => `${p.edge}: ${p.kind || "no path"}`).join(", ");
  return h(`article.card.stack.${toneOf(node.status)}`, { "data-node": node.name },
    h("div.row", h("h3", nodeLink(node.name)), h("span.quiet.small", node.address || "no address", node.cordoned && ", cordoned"),
      badge(node.status)),
    node.reason && h("p.quiet.small", node.reason),
    node.usage && node.status !== "unhealthy" && gauges(node.usage),
    services.length > 0 && chips(services, node.name),
    reached && h("p.quiet.small", `From ${reached}`));
}

/** @param {Service[]} services @param {string} [node] the one whose replicas are meant @returns {Child[]} */
export function chips(services, node) {
  const shown = worstFirst(services, node).slice(0, mostChips).map((s) => {
    const state = stateOf(s, node);
    return h("li", h(`a.chip.${toneOf(state)}`, { href: linkTo(s.name) }, s.name, toneOf(state) !== "good" && h("span.quiet", ` ${state}`)));
  });
  return [h("ul.chips", shown), rest(mostChips, services.length)];
}

/** @param {Usage} u @returns {Element} */
function gauges(u) {
  /** @type {(label: string, share: number, text?: string) => Element} */
  const gauge = (label, share, text = `${Math.round(100 * share)}%`) =>
    h("label", `${label} ${text}`, h(share > 0.9 ? "svg.warn" : "svg", { "aria-hidden": "true" }, h("rect", { width: `${Math.min(100 * share || 0, 100).toFixed()}%`, height: "100%" })));
  return h("div.gauges", gauge("Load", u.load / u.cpus, u.load.toFixed(2)), gauge("Memory", 1 - u.memory_available / u.memory_total), gauge("Disk", 1 - u.disk_free / u.disk_total));
}

/**
 * Joins the cards, once they have been laid out.
 * @param {Fleet} fleet
 */
export function drawWires(fleet) {
  const wires = document.querySelector(".wires");
  if (!wires) return;
  const origin = wires.getBoundingClientRect(), down = new Set(fleet.nodes.filter((n) => n.status === "unhealthy").map((n) => n.name));
  const boxes = new Map([...document.querySelectorAll("[data-node]")].map((card) => [card.getAttribute("data-node"), card.getBoundingClientRect()]));
  /** @type {Map<string, number>} */
  const arrivals = new Map();
  patch(wires, fleet.paths.flatMap((p) => {
    const from = boxes.get(p.edge), to = boxes.get(p.to), nth = arrivals.get(p.to) ?? 0;
    if (!from || !to || to.left <= from.right) return [];
    arrivals.set(p.to, nth + 1);
    const x1 = from.right - origin.left, y1 = from.top + from.height / 2 - origin.top, x2 = to.left - origin.left, bend = x1 + 36;
    const y2 = to.top + Math.min(to.height / 2 + 20 * nth, to.height - 8) - origin.top, tone = !p.kind ? "bad" : down.has(p.to) ? "warn" : "good";
    const turn = Math.max(-12, Math.min(12, (y2 - y1) / 2));
    return [
      h(`path.${tone}.${p.kind === "direct" ? "direct" : "tunnel"}`, { d: `M${x1} ${y1}H${bend - 12}q12 0 12 ${turn}V${y2 - turn}q0 ${turn} 12 ${turn}H${x2}` }),
      h("text", { x: x2 - 8, y: y2 - 6 }, p.kind || "no path"),
    ];
  }));
}
