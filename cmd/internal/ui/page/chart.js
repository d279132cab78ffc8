// A service's traffic, with a bar for each sample. A line is drawn at zero only where every node has counted.

import { h } from "./dom.js";

/** @import {FleetNode, Sample} from "./types.js" */

/**
 * @typedef {{title: string, summary: string, peak: (most: number) => string, series: [string, (s: Sample) => number][]}} Chart
 * @typedef {{slots: number, text: string}} Gap how many of the first slots lack the share of a node, and why
 */

const sampleSeconds = 10, slots = 180, height = 100;

const reasons = {
  allow: "by address", from: "as not a listed caller", auth: "not signed in", rate_limit: "over the rate", max_body: "too large",
  path: "for an unclear path", maintenance: "for maintenance",
};

/** @param {Sample[]} samples @param {FleetNode[]} nodes those at which its requests come in @returns {Element} */
export function charts(samples, nodes) {
  const end = Math.max(Date.now(), Date.parse(samples.at(-1)?.time ?? "") || 0);
  /** @type {(time: string) => number} */
  const slotOf = (time) => slots - 1 - Math.floor((end - Date.parse(time)) / 1000 / sampleSeconds);
  const shown = samples.filter((s) => slotOf(s.time) >= 0), gap = gapOf(nodes, slotOf);
  const all = [requests(shown, gap), latency(shown), refusals(shown)];
  return h("div.stack",
    h("div.pair", all.map((chart) => chart && draw(chart, shown, slotOf, gap))),
    gap.slots > 0 && h("p.quiet.small.gap-note", `Shaded: ${gap.text}`));
}

/** @param {FleetNode[]} nodes @param {(time: string) => number} slotOf @returns {Gap} */
function gapOf(nodes, slotOf) {
  const silent = nodes.filter((n) => n.status === "unhealthy" || n.status === "unknown").map((n) => n.name);
  if (silent.length > 0) return { slots, text: `what came in at ${silent.join(", ")} is not known, since it does not answer.` };
  let gap = { slots: 0, text: "" };
  for (const n of nodes) {
    const before = n.agent_started ? Math.min(slotOf(n.agent_started), slots) : 0;
    if (before > gap.slots) gap = { slots: before, text: `${n.name} has counted only since its agent started.` };
  }
  return gap;
}

/** @param {Sample[]} samples @param {(s: Sample) => number} of @returns {number} */
const sum = (samples, of) => samples.reduce((n, s) => n + of(s), 0);

/** @param {number} most @returns {string} */
const perSecond = (most) => `peak ${most / sampleSeconds} a second`;

/** @param {Sample[]} samples @param {Gap} gap @returns {Chart} */
function requests(samples, gap) {
  const [ended, failed] = [sum(samples, (s) => s.requests), sum(samples, (s) => s.errors)];
  const [abandoned, waiting] = [sum(samples, (s) => s.abandoned ?? 0), sum(samples, (s) => s.waiting ?? 0)];
  const counts = [
    `${ended.toLocaleString()} in all`, `${failed.toLocaleString()} failed`,
    abandoned > 0 && `${abandoned.toLocaleString()} timed out or given up`, waiting > 0 && `${waiting.toLocaleString()} waiting for a reply`,
  ];
  return {
    title: "Requests", peak: perSecond,
    summary: ended + waiting === 0 && gap.slots === slots ? "not known" : counts.filter(Boolean).join(", "),
    series: [
      ["waiting", (s) => s.requests + (s.waiting ?? 0)], ["all", (s) => s.requests], ["bad", (s) => s.errors + (s.abandoned ?? 0)],
    ],
  };
}

/** @param {Sample[]} samples @returns {Chart} */
function latency(samples) {
  const counts = Array.from({ length: 16 }, (_, i) => sum(samples, (s) => s.latency[i]));
  return {
    title: "Latency", peak: (most) => `peak ${most} ms`,
    summary: percentile(counts, 1) ? `half within ${percentile(counts, 0.5)} ms, 95% within ${percentile(counts, 0.95)} ms` : "no replies",
    series: [["faint", (s) => percentile(s.latency, 0.95)], ["all", (s) => percentile(s.latency, 0.5)]],
  };
}

/** @param {Sample[]} samples @returns {Chart | undefined} */
function refusals(samples) {
  const counts = Object.entries(reasons).map(([reason, words]) => ({ words, count: sum(samples, (s) => s.refused?.[reason] ?? 0) }));
  const summary = counts.filter((r) => r.count > 0).map((r) => `${r.count.toLocaleString()} ${r.words}`).join(", ");
  if (!summary) return undefined;
  return { title: "Refused", summary, peak: perSecond, series: [["faint", (s) => Object.values(s.refused ?? {}).reduce((a, b) => a + b, 0)]] };
}

/** @param {Chart} chart @param {Sample[]} samples @param {(time: string) => number} slotOf @param {Gap} gap @returns {Element} */
function draw({ title, summary, peak, series }, samples, slotOf, gap) {
  const most = Math.max(0, ...samples.map(series[0][1]));
  const bars = series.map(([tone, value]) => {
    const shapes = samples.filter((s) => value(s) > 0).map((s) => `M${slotOf(s.time)} ${height}v${(-height * value(s) / most).toFixed(1)}h.85V${height}z`);
    return h(`path.${tone}`, { d: shapes.join("") });
  });
  return h("div.card.stack",
    h("div.row", h("h3", title), h("span.quiet.small", summary)),
    h("svg.chart", { viewBox: `0 0 ${slots} ${height + 1}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}: ${summary}` },
      h("rect.gap", { width: gap.slots, height }), h("rect.zero", { x: gap.slots, y: height, width: slots - gap.slots, height: 1 }), bars),
    h("div.row.quiet.small", h("span", "Last 30 minutes"), h("span", most > 0 && peak(most))));
}

/** @param {number[]} counts by powers of two @param {number} share @returns {number} a bound in milliseconds, or 0 for no requests */
function percentile(counts, share) {
  let left = share * counts.reduce((a, b) => a + b, 0);
  return left && 2 ** counts.findIndex((n) => (left -= n) <= 0);
}
