// What several pages show.

import { h } from "./dom.js";

/** @import {Child} from "./dom.js" */
/** @import {FleetEvent, Service} from "./types.js" */

/** @type {Object<string, string>} */
const tones = {
  running: "good", healthy: "good", "only jobs": "good",
  pending: "warn", degraded: "warn", unknown: "warn", warning: "warn", maintenance: "warn",
  unhealthy: "bad", unreachable: "bad", error: "bad", exited: "bad",
};

/** @param {string} state @returns {string} */
export const toneOf = (state) => (Object.hasOwn(tones, state) ? tones[state] : "idle");

/** @param {string} text @param {string} tone @returns {Element} */
export const badge = (text, tone = toneOf(text)) => h(`span.state.${tone}`, text);

/**
 * Says in a word or two how a service is, or how it is on one node.
 * @param {Service} s
 * @param {string} [node]
 * @returns {string}
 */
export function stateOf(s, node) {
  const onNode = node && s.by_node?.[node], observed = onNode || s.observed;
  if (!observed) return s.wanted === "running" ? "only jobs" : s.wanted.replace("-", " ");
  if (s.wanted === "partly-stopped" && ["stopped", "running"].includes(observed)) return "partly stopped";
  if (observed === "running") return s.maintenance ? "maintenance" : "running";
  if (s.running > 0 && !onNode && s.wanted !== "stopped") return "degraded";
  return observed === "stopped" && s.wanted === "running" ? "exited" : observed;
}

/** @param {Service} s @param {string} [node] @returns {string} */
export const serviceTone = (s, node) => toneOf(stateOf(s, node));

/** @param {Service} s @param {string} [node] @returns {(string | undefined)[]} what a filter finds it by */
export const wordsOf = (s, node) => [s.name, stateOf(s, node), s.comment, ...(s.hostnames ?? [])];

/** @param {string} tone @returns {number} lower for what needs attention sooner */
export const urgency = (tone) => ["bad", "warn", "good", "idle"].indexOf(tone);

/** @param {Service[]} services @param {string} [node] @returns {Service[]} */
export const worstFirst = (services, node) => services.toSorted((a, b) => urgency(serviceTone(a, node)) - urgency(serviceTone(b, node)));

/** @param {number} n @param {string} noun @returns {string} */
export const plural = (n, noun) => (n === 1 ? noun : `${noun}s`);

/** @param {string} name @returns {string} */
export const linkTo = (name) => `#/services/${encodeURIComponent(name)}`;

/** @param {string} name @param {string} text @returns {Element} */
export const serviceLink = (name, text = name) => h("a", { href: linkTo(name) }, text);

/** @param {string} name @returns {Element} */
export const nodeLink = (name) => h("a", { href: `#/nodes/${encodeURIComponent(name)}` }, name);

/** @param {Child[]} items @returns {Child[]} */
export const commas = (items) => items.flatMap((item, i) => (i > 0 ? [", ", item] : [item]));

/** @param {string} filter @param {...(string | undefined)} texts @returns {boolean} */
export const matches = (filter, ...texts) => filter.split(/\s+/).every((word) => texts.join(" ").toLowerCase().includes(word));

const clock = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

/** @param {?string} time @returns {Child} */
export const when = (time) => time && h("time.quiet", { datetime: time }, clock.format(new Date(time)));

/** @type {[string, number][]} */
const units = [["day", 86_400_000], ["hour", 3_600_000], ["minute", 60_000]];
const relative = new Intl.RelativeTimeFormat("en");

/** @param {?string | undefined} time @returns {Child} such as "3 hours ago" */
export function age(time) {
  if (!time) return null;
  const ahead = Date.parse(time) - Date.now(), unit = units.find(([, length]) => Math.abs(ahead) >= length);
  const text = unit ? relative.format(Math.trunc(ahead / unit[1]), /** @type {Intl.RelativeTimeFormatUnit} */ (unit[0]))
    : ahead > 1000 ? "within a minute" : "just now";
  return h("time", { datetime: time, title: clock.format(new Date(time)) }, text);
}

/** @param {...Child} text @returns {Element} */
export const empty = (...text) => h("p.card.empty", text);

/** @param {string} title @param {...(Child | Child[])} content @returns {Element} */
export const section = (title, ...content) => h("section", h("h2", title), ...content);

/** @param {number} shown @param {number} all @returns {Child} */
export const rest = (shown, all) => all > shown && h("p.quiet.small", `${(all - shown).toLocaleString()} more. Type in the filter to find them.`);

const mostRows = 200;

/**
 * On a phone each row is a block: its first two cells on one line, and the others below them, each after its column's name.
 * @param {string[]} header
 * @param {(Child | Child[])[][]} rows
 * @returns {Child[]}
 */
export function table(header, rows) {
  const body = rows.slice(0, mostRows).map((row) => h("tr", row.map((cell, i) => h("td", { "data-label": header[i] }, cell))));
  const head = h("tr", header.map((name) => h("th", { scope: "col" }, name)));
  return [h("div.card.table", h("table", h("thead", head), h("tbody", body))), rest(mostRows, rows.length)];
}

/** @param {FleetEvent[]} events oldest first @returns {Element} */
export function timeline(events) {
  if (events.length === 0) return empty("No events.");
  return h("ul.card.timeline", events.toReversed().map((e) => {
    const about = [e.service && serviceLink(e.service), e.node && nodeLink(e.node), e.actor].filter(Boolean);
    return h("li", when(e.time), badge(e.kind, toneOf(e.severity)), h("span", e.message), h("span.quiet", commas(about)));
  }));
}
