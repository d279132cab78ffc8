// What several pages show.

import { h } from "./dom.js";

/** @import {Child} from "./dom.js" */
/** @import {FleetEvent, Service} from "./types.js" */

/** @type {Object<string, string>} */
const tones = { running: "good", healthy: "good", pending: "warn", degraded: "warn", unknown: "warn", warning: "warn", unhealthy: "bad", unreachable: "bad", error: "bad" };

/** @param {string} state @returns {string} */
export const toneOf = (state) => (Object.hasOwn(tones, state) ? tones[state] : "idle");

/** @param {string} text @param {string} tone @returns {Element} */
export const badge = (text, tone = toneOf(text)) => h(`span.state.${tone}`, text);

/** @param {Service} s @returns {string} */
export const stateOf = (s) => s.observed || s.wanted;

/** @param {Service} s @returns {string} */
export const serviceTone = (s) => (s.wanted === "running" && s.observed === "stopped" ? "bad" : toneOf(stateOf(s)));

/** @param {string} tone @returns {number} lower for what needs attention sooner */
export const urgency = (tone) => ["bad", "warn", "good", "idle"].indexOf(tone);

/** @param {Service[]} services @returns {Service[]} */
export const worstFirst = (services) => services.toSorted((a, b) => urgency(serviceTone(a)) - urgency(serviceTone(b)));

/** @param {number} n @param {string} noun @returns {string} */
export const plural = (n, noun) => (n === 1 ? noun : `${noun}s`);

/** @param {string} name @returns {string} */
export const linkTo = (name) => `#/services/${encodeURIComponent(name)}`;

/** @param {string} filter @param {...(string | undefined)} texts @returns {boolean} */
export const matches = (filter, ...texts) => filter.split(/\s+/).every((word) => texts.join(" ").toLowerCase().includes(word));

const clock = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });

/** @param {?string} time @returns {Child} */
export const when = (time) => time && h("time.quiet", { datetime: time }, clock.format(new Date(time)));

/** @param {...Child} text @returns {Element} */
export const empty = (...text) => h("p.card.empty", text);

/** @param {string} title @param {...(Child | Child[])} content @returns {Element} */
export const section = (title, ...content) => h("section", h("h2", title), ...content);

/** @param {number} shown @param {number} all @returns {Child} */
export const rest = (shown, all) => all > shown && h("p.quiet.small", `${(all - shown).toLocaleString()} more. Type in the filter to find them.`);

/** @param {string[]} header @param {(Child | Child[])[][]} rows @returns {Element} */
export function table(header, rows) {
  return h("div.card.table", h("table",
    h("thead", h("tr", header.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", rows.map((row) => h("tr", row.map((cell) => h("td", cell)))))));
}

/** @param {FleetEvent[]} events oldest first @returns {Element} */
export function timeline(events) {
  if (events.length === 0) return empty("No events.");
  return h("ul.card.timeline", events.toReversed().map((e) =>
    h("li", when(e.time), badge(e.kind, toneOf(e.severity)), h("span", e.message), h("span.quiet", e.actor || e.source))));
}
