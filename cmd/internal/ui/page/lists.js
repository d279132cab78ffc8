// The pages that only list what the stream has brought.

import { actionButton, outcomeOf } from "./actions.js";
import { h } from "./dom.js";
import { age, badge, commas, empty, matches, nodeLink, section, serviceLink, stateOf, table, wordsOf, worstFirst } from "./parts.js";

/** @import {Child} from "./dom.js" */
/** @import {Finding, ImageStatus, Page, Service} from "./types.js" */

/** @type {Page} */
export const servicesPage = () => ({ fleet, filter }) => {
  const found = fleet.services.filter((s) => matches(filter, ...wordsOf(s), s.nodes?.join(" ")));
  if (found.length > 0) return [section("Services", serviceRows(found))];
  return [filter ? empty("No service matches.") : empty("No service is deployed. Deploy one with ", h("code", "mcp deploy -f FILE"))];
};

/** @param {Service[]} services @param {string} [node] the one whose replicas are meant @returns {Child[]} */
export function serviceRows(services, node) {
  return table(["Name", "State", "Running", "Revision", "Nodes", "Public at", "Note"], worstFirst(services, node).map((s) => [
    serviceLink(s.name), badge(stateOf(s, node)), `${s.running}/${s.instances}`, s.revision, commas((s.nodes ?? []).map(nodeLink)),
    s.hostnames?.[0], (s.wanted === "running" && s.reason) || s.comment,
  ]));
}

/** @type {Page} */
export const backupsPage = () => ({ fleet, filter }) => {
  const services = fleet.services.filter((s) => s.data && matches(filter, s.name, s.offsite?.repository));
  const repositories = fleet.repositories.filter((r) => matches(filter, r.name, r.url)).map((r) => [
    r.name, r.problem ? badge("failing", "bad") : badge("ok", "good"), r.url, r.snapshots,
    age(r.master_backup) || "never", age(r.verified) || "never", r.problem,
  ]);
  return [
    section("Services with data", services.length > 0 ? backupRows(services, fleet.findings) : empty(filter ? "None matches." : "No service has data.")),
    section("Repositories", repositories.length > 0
      ? table(["Name", "State", "URL", "Snapshots", "Master's backup", "Verified", "Note"], repositories)
      : filter ? empty("None matches.")
      : empty("There is none, so nothing is kept off-site. Add one with ", h("code", "mcp repository add NAME URL --password-file FILE"))),
  ];
};

/** @param {Service[]} services @param {Finding[]} findings @returns {Child[]} with the oldest copy first */
export function backupRows(services, findings) {
  /** @type {(s: Service) => number} */
  const copied = (s) => Date.parse(s.offsite?.time ?? "") || 0;
  const rows = services.toSorted((a, b) => copied(a) - copied(b)).map((s) => {
    const trouble = findings.find((f) => f.service === s.name && f.check === "backups");
    const tone = trouble?.status === "FAILED" ? "bad" : trouble || !copied(s) ? "warn" : "good";
    return [
      serviceLink(s.name), h(`span.state.${tone}`, age(s.offsite?.time) || "no off-site copy"), s.offsite?.repository,
      s.offsite && (age(s.offsite.verified) || "never"), age(s.snapshot) || "never", trouble && (trouble.fix || trouble.message),
    ];
  });
  return table(["Service", "Last off-site copy", "Repository", "Verified", "Last snapshot", "To do"], rows);
}

/** @type {Page} */
export const imagesPage = (visit) => ({ fleet, filter, isLive }) => {
  const found = fleet.images.filter((image) => matches(filter, image.service, image.component, image.image, newsOf(image).text));
  const mayCheck = isLive && fleet.user.role === "admin";
  return [h("section",
    h("div.row", h("h2", "Images"), mayCheck && actionButton(visit, "Check now", { path: "images/check", done: "Checked." })),
    outcomeOf(visit),
    found.length > 0 ? imageRows(found) : filter ? empty("No image matches.")
      : empty("No image has been checked. Run ", h("code", "mcp outdated"), ", or set ", h("code", "[images] check_interval"), " on the master."))];
};

/** @param {ImageStatus[]} images @returns {Child[]} */
export function imageRows(images) {
  const rows = images.toSorted((a, b) => Number(newsOf(a).tone === "good") - Number(newsOf(b).tone === "good")).map((image) => {
    const { text, tone, advice } = newsOf(image);
    return [serviceLink(image.service, `${image.service}/${image.component}`), badge(text, tone), image.image,
      image.newer?.join(", "), age(image.checked), advice];
  });
  return table(["Component", "State", "Image", "Newer", "Checked", "To do"], rows);
}

/** @param {ImageStatus} image @returns {{text: string, tone: string, advice?: string}} */
function newsOf(image) {
  if (image.held) return { text: "update held", tone: "warn", advice: `${image.held}; to try all the same: mcp deploy ${image.service}` };
  if (image.moved) return { text: "tag has moved", tone: "warn", advice: image.auto ? `nothing: it is updated ${image.auto}` : `mcp deploy ${image.service}` };
  if (image.newer) return { text: "newer version", tone: "warn", advice: "change the tag in its file, and deploy" };
  if (image.problem) return { text: "not checked", tone: "bad", advice: image.problem };
  return { text: "up to date", tone: "good" };
}
