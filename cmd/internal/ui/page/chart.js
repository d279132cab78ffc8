// A service's traffic, with a bar for each sample.

import { h } from "./dom.js";

/** @import {Sample} from "./types.js" */

const sampleSeconds = 10, slots = 180, height = 100;

const reasons = {
  allow: "by address", from: "as not a listed caller", auth: "not signed in", rate_limit: "over the rate", max_body: "too large", path: "for an unclear path", maintenance: "for maintenance",
};

/** @param {Sample[]} samples @returns {Element} */
export function charts(samples) {
  const last = Date.parse(samples.at(-1)?.time ?? "") || 0, end = Math.max(Date.now(), last);
  /** @type {(s: Sample) => number} */
  const slotOf = (s) => slots - 1 - Math.floor((end - Date.parse(s.time)) / 1000 / sampleSeconds);
  const shown = samples.filter((s) => slotOf(s) >= 0);
  /** @type {(of: (s: Sample) => number) => number} */
  const sum = (of) => shown.reduce((n, s) => n + of(s), 0);
  const latency = Array.from({ length: 16 }, (_, i) => sum((s) => s.latency[i]));
  const abandoned = sum((s) => s.abandoned ?? 0);
  const refusals = Object.entries(reasons).map(([reason, words]) => ({ words, count: sum((s) => s.refused?.[reason] ?? 0) })).filter((r) => r.count > 0);

  /** @type {(title: string, summary: string, top: (most: number) => string, series: [string, (s: Sample) => number][]) => Element} */
  const chart = (title, summary, top, series) => {
    const most = Math.max(0, ...shown.map(series[0][1]));
    const bars = series.map(([tone, value]) => h(`path.${tone}`, { d: shown.map((s) => `M${slotOf(s)} ${height}v${(-height * value(s) / (most || 1)).toFixed(1)}h.85V${height}z`).join("") }));
    return h("div.card.stack", h("div.row", h("h3", title), h("span.quiet.small", summary)),
      h("svg.chart", { viewBox: `0 0 ${slots} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}: ${summary}` }, bars),
      h("div.row.quiet.small", h("span", "Last 30 minutes"), h("span", most > 0 && top(most))));
  };
  return h("div.pair",
    chart("Requests", `${sum((s) => s.requests).toLocaleString()} in all, ${sum((s) => s.errors).toLocaleString()} failed${abandoned ? `, ${abandoned.toLocaleString()} given up` : ""}`,
      (most) => `peak ${most / sampleSeconds} a second`, [["all", (s) => s.requests], ["bad", (s) => s.errors + (s.abandoned ?? 0)]]),
    chart("Latency", percentile(latency, 1) ? `half within ${percentile(latency, 0.5)} ms, 95% within ${percentile(latency, 0.95)} ms` : "no requests",
      (most) => `peak ${most} ms`, [["faint", (s) => percentile(s.latency, 0.95)], ["all", (s) => percentile(s.latency, 0.5)]]),
    refusals.length > 0 && chart("Refused", refusals.map((r) => `${r.count.toLocaleString()} ${r.words}`).join(", "),
      (most) => `peak ${most / sampleSeconds} a second`, [["faint", (s) => Object.values(s.refused ?? {}).reduce((a, b) => a + b, 0)]]));
}

/** @param {number[]} counts by powers of two @param {number} share @returns {number} a bound in milliseconds, or 0 for no requests */
function percentile(counts, share) {
  let left = share * counts.reduce((a, b) => a + b, 0);
  return left && 2 ** counts.findIndex((n) => (left -= n) <= 0);
}
