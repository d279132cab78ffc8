// The first page: edges on the left, workers on the right, and the paths between them.

import { h, patch } from "./dom.js";
import { badge, empty, linkTo, matches, plural, rest, section, serviceTone, stateOf, timeline, toneOf, urgency, when, worstFirst } from "./parts.js";

/** @import {Child} from "./dom.js" */
/** @import {Fleet, FleetEvent, FleetNode, Path, Service, Usage} from "./types.js" */

const mostNodes = 24, mostChips = 15, mostAlerts = 10, mostEvents = 8;

/** @param {Fleet} fleet @param {FleetEvent[]} events @param {string} filter @returns {Child[]} */
export function mapPage(fleet, events, filter) {
  const alerts = fleet.alerts.slice(0, mostAlerts).map((a) => h("p.card.bad.row", badge(a.name, "bad"), h("span", a.message), when(a.since)));
  const ailing = fleet.services.filter((s) => urgency(serviceTone(s)) < urgency("good")), crowded = fleet.services.length > mostChips;
  const trouble = [...alerts, ...(crowded && ailing.length > 0 ? [h("div.card.stack", chips(ailing))] : [])];
  return [tiles(fleet), h("div.stack.roomy", trouble.length > 0 && section("Needs attention", trouble), map(fleet, filter)), section("Latest events", timeline(events.slice(-mostEvents)))];
}

/** @param {Fleet} fleet @returns {Element} */
function tiles({ nodes, services, alerts }) {
  /** @type {(value: number, all: number, label: string) => Element} */
  const share = (value, all, label) => h("p.card", h(value < all ? "strong.bad" : "strong", value < all ? `${value.toLocaleString()} of ${all.toLocaleString()}` : value.toLocaleString()), h("span.quiet", label));
  const wanted = services.filter((s) => s.wanted === "running"), names = services.reduce((n, s) => n + (s.hostnames?.length ?? 0), 0);
  return h("div.tiles",
    share(wanted.filter((s) => s.observed === "running").length, wanted.length, `${plural(wanted.length, "service")} running`),
    share(nodes.filter((n) => n.status === "healthy").length, nodes.length, `${plural(nodes.length, "node")} healthy`),
    share(names, names, plural(names, "public name")),
    h("p.card", h(alerts.length ? "strong.bad" : "strong", alerts.length), h("span.quiet", `${plural(alerts.length, "alert")} firing`)));
}

/** @param {Fleet} fleet @param {string} filter @returns {Element} */
function map(fleet, filter) {
  if (fleet.nodes.length === 0) return empty("There are no nodes yet. Add one with ", h("code", "mcp node add NAME"));
  const placed = Map.groupBy(fleet.services.flatMap((s) => (s.wanted === "undeployed" ? [] : s.nodes ?? []).map((node) => ({ node, s }))), (p) => p.node);
  const paths = Map.groupBy(fleet.paths, (p) => p.to);
  const cards = fleet.nodes
    .map((node) => ({ node, services: (placed.get(node.name) ?? []).map((p) => p.s).filter((s) => matches(filter, s.name, node.name)) }))
    .filter(({ node, services }) => services.length > 0 || matches(filter, node.name, node.status))
    .map((c) => ({ ...c, urgency: Math.min(urgency(toneOf(c.node.status)), ...c.services.map((s) => urgency(serviceTone(s)))) }));
  if (cards.length === 0) return empty("No node or service matches.");
  const columns = [true, false].map((edge) => {
    const all = cards.filter((c) => c.node.edge === edge);
    // Cards keep their places unless some must be left out.
    const shown = all.length > mostNodes ? all.toSorted((a, b) => a.urgency - b.urgency).slice(0, mostNodes) : all;
    return all.length > 0 && section(edge ? "Edges" : "Workers", shown.map((c) => card(c.node, c.services, paths.get(c.node.name) ?? [])), rest(mostNodes, all.length));
  });
  return h(columns.every(Boolean) ? "div.map" : "div.map.single", h("svg.wires", { "aria-hidden": "true" }), columns);
}

/** @param {FleetNode} node @param {Service[]} services @param {Path[]} paths @returns {Element} */
function card(node, services, paths) {
  const reached = paths.filter((p) => p.edge !== p.to).map((p) => `${p.edge}: ${p.kind || "no path"}`).join(", ");
  return h(`article.card.stack.${toneOf(node.status)}`, { "data-node": node.name },
    h("div.row", h("h3", node.name), h("span.quiet.small", node.address || "no address", node.cordoned && ", cordoned"), badge(node.status)),
    node.reason && h("p.quiet.small", node.reason),
    node.usage && node.status !== "unhealthy" && gauges(node.usage),
    services.length > 0 && chips(services),
    reached && h("p.quiet.small", `From ${reached}`));
}

/** @param {Service[]} services @returns {Child[]} */
function chips(services) {
  return [h("ul.chips", worstFirst(services).slice(0, mostChips).map((s) =>
    h("li", h(`a.chip.${serviceTone(s)}`, { href: linkTo(s.name) }, s.name, s.observed !== "running" && h("span.quiet", ` ${stateOf(s)}`))))), rest(mostChips, services.length)];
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
