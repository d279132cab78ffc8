// Routes with their rules, and who may call whom.

import { h } from "./dom.js";
import { badge, commas, empty, matches, nodeLink, section, serviceLink, table, urgency } from "./parts.js";

/** @import {Child} from "./dom.js" */
/** @import {Page, Route, Service} from "./types.js" */

/** @type {Page} */
export function routesPage(visit) {
  /** @type {Route[] | undefined} */
  let routes;
  let problem = "Loading…";
  visit.poll(5000, () => "routes", (reply) => (routes = reply.routes ?? []), (message) => (problem = message));
  return ({ fleet, filter }) => {
    if (!routes) return [empty(problem)];
    const found = routes.filter((r) => matches(filter, addressOf(r), r.service, r.mode, r.node, ...(r.from ?? []), ...rulesOf(r)));
    const [publicRoutes, internal] = [found.filter((r) => r.public), found.filter((r) => !r.public)];
    const none = () => empty(filter ? "None matches." : "There are none.");
    return [
      section("Public", publicRoutes.length > 0 ? publicRows(publicRoutes, fleet.services) : none()),
      section("Inside the fleet: who may call whom", internal.length > 0 ? internalRows(internal, fleet.services) : none()),
    ];
  };
}

/** @param {Route[]} routes @param {Service[]} services @returns {Child[]} */
export function publicRows(routes, services) {
  return table(["Address", "State", "Service", "Edges", "Certificate", "Notes"], byAddress(routes, services).map(({ same, state }) => {
    const [r] = same, isLink = r.url?.startsWith("https://") && !r.hostname.startsWith("*");
    return [
      isLink ? h("a", { href: r.url, target: "_blank", rel: "noreferrer" }, addressOf(r)) : addressOf(r), badge(...state), targetOf(r),
      commas(same.map((one) => nodeLink(one.node))), certificate(r), notes(same),
    ];
  }));
}

/** @param {Route[]} routes @param {Service[]} services @returns {Child[]} */
export function internalRows(routes, services) {
  return table(["Address", "State", "Service", "May be called by", "Nodes", "Notes"], byAddress(routes, services).map(({ same, state }) => {
    const [r] = same;
    return [addressOf(r), badge(...state), targetOf(r), callersOf(r), commas(same.map((one) => nodeLink(one.node))), notes(same)];
  }));
}

/**
 * Takes the nodes of each route together. Those with a problem come first, and then those with a list of callers.
 * @param {Route[]} routes
 * @param {Service[]} services
 * @returns {{same: Route[], state: [string, string]}[]}
 */
function byAddress(routes, services) {
  const byName = new Map(services.map((s) => [s.name, s]));
  const groups = Map.groupBy(routes, (r) => [r.service, r.mode, r.hostname, r.port, r.path].join(" "));
  const rows = [...groups.values()].map((same) => ({ same, state: stateOf(same, byName.get(same[0].service ?? "")) }));
  return rows.sort((a, b) => urgency(a.state[1]) - urgency(b.state[1]) || Number(!a.same[0].from) - Number(!b.same[0].from)
    || addressOf(a.same[0]).localeCompare(addressOf(b.same[0])));
}

/** @param {Route} r @returns {string} */
function addressOf(r) {
  const port = r.port === 443 ? "" : `:${r.port}`;
  return r.mode === "l7" ? `${r.hostname}${port}${r.path ?? ""}` : `${r.hostname}:${r.port} (${r.mode})`;
}

/** @param {Route} r @returns {Child} */
function targetOf(r) {
  if (r.service) return serviceLink(r.service);
  return r.backend?.master ? "this dashboard" : `${r.backend?.hostname}:${r.backend?.port}`;
}

/** @param {Route} r @returns {Child | Child[]} */
function callersOf(r) {
  if (!r.from?.length) return r.name_only ? "every service" : "every service, and the LAN";
  return r.from.includes("*") ? "every service" : commas(r.from.map((name) => serviceLink(name)));
}

/** @param {Route[]} same @param {Service | undefined} s @returns {[string, string]} its words and its tone */
function stateOf(same, s) {
  const failing = same.filter((r) => r.problem).length;
  if (failing === same.length) return ["not served", "bad"];
  if (same[0].maintenance) return ["maintenance", "warn"];
  if (s?.wanted === "stopped") return ["stopped", "idle"];
  if (s && s.running === 0 && !same[0].redirect_to) return ["no instance", "bad"];
  return failing > 0 || (s && s.running < s.instances) ? ["partly up", "warn"] : ["served", "good"];
}

/** @param {Route[]} same @returns {Child[]} */
function notes(same) {
  const problems = same.filter((r) => r.problem || r.cert_problem).map((r) => `${r.node}: ${r.problem || r.cert_problem}`);
  const text = [...rulesOf(same[0]), ...problems].join("; ");
  return text ? [text] : [];
}

/** @param {Route} r @returns {string[]} in the order in which a request meets them */
function rulesOf(r) {
  const { auth } = r, people = [...(auth?.users ?? []), ...(auth?.groups ?? []).map((group) => `the group ${group}`)].join(", ");
  return [
    r.redirect_to && `redirects to ${r.redirect_to}`,
    r.allow && `only from ${r.allow.join(", ")}`,
    r.rate_limit && `at most ${r.rate_limit} for each client`,
    r.max_body && `bodies up to ${r.max_body}`,
    auth?.basic && "sign-in by password",
    auth?.forward && `sign-in by ${auth.forward}`,
    auth?.oidc && `sign-in at ${auth.oidc} for ${people === "*" ? "anyone there" : people}`,
    auth?.except && `no sign-in for ${auth.except.join(", ")}`,
    r.strip_path && "strips the path",
    r.compress && "compresses",
    r.headers && `sets ${Object.keys(r.headers).join(", ")}`,
  ].filter((rule) => typeof rule === "string" && rule !== "").map(String);
}

/** @param {Route} r @returns {Child} */
function certificate(r) {
  if (!r.cert_expires) return null;
  const days = Math.floor((Date.parse(r.cert_expires) - Date.now()) / 86_400_000);
  return days < 0 ? badge("expired", "bad") : badge(`${r.cert_source}, ${days} days left`, r.cert_problem ? "warn" : "good");
}
