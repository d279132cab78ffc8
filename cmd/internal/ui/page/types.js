// The page's view of the payloads in package subjects.

/**
 * @typedef {{load: number, cpus: number, memory_total: number, memory_available: number, disk_total: number, disk_free: number}} Usage
 * @typedef {{name: string, role: string, edge: boolean, address: string, status: string, reason?: string, cordoned?: boolean, usage?: Usage, agent_started?: string}} FleetNode
 * @typedef {{name: string, wanted: string, observed: string, reason?: string, by_node?: Object<string, string>, volumes?: boolean, running: number, instances: number, nodes: ?string[], revision: number, hostnames?: string[], comment?: string, data?: boolean, snapshot?: string, offsite?: OffsiteCopy, maintenance?: boolean}} Service
 * @typedef {{repository: string, time: ?string, verified: ?string}} OffsiteCopy
 * @typedef {{edge: string, to: string, kind?: string, problem?: string}} Path
 * @typedef {{check: string, status: string, message: string, fix?: string, service?: string, node?: string}} Finding
 * @typedef {{name: string, url: string, snapshots: number, master_backup: ?string, verified: ?string, problem?: string}} Repository
 * @typedef {{service: string, component: string, image: string, moved?: string, newer?: string[], checked: string, auto?: string, held?: string, problem?: string}} ImageStatus
 * @typedef {{seq: number, data?: Object<string, string>, time: string, kind: string, severity: string, message: string, source: string, service?: string, node?: string, actor?: string}} FleetEvent
 * @typedef {{component: string, node: string, state: string, reason?: string, version: string, started: ?string, restarts?: number}} Instance
 * @typedef {{basic?: string, forward?: string, oidc?: string, users?: string[], groups?: string[], except?: string[]}} Auth
 * @typedef {{allow?: string[], auth?: Auth, rate_limit?: string, max_body?: string, compress?: boolean, strip_path?: boolean, headers?: Object<string, string>, redirect_to?: string, from?: string[], name_only?: boolean, maintenance?: object}} Rules
 * @typedef {Rules & {node: string, service?: string, backend?: {hostname: string, port: number, master?: boolean}, public: boolean, url: string, hostname: string, port: number, path?: string, mode: string, cert_source?: string, cert_expires?: string, cert_problem?: string, problem?: string}} Route
 * @typedef {{revision: number, time: string, actor: string, action: string, current: boolean, images?: Object<string, string>, failure?: string}} Revision
 * @typedef {{time: string, requests: number, errors: number, latency: number[], abandoned?: number, waiting?: number, refused?: Object<string, number>}} Sample
 * @typedef {{service: string, component: string, node: string, started: ?string, finished: ?string, next: ?string, schedule?: string, failure?: string}} Job
 * @typedef {{service: Service, change?: string, failure?: string, drift: ?string[], instances: ?Instance[], routes: ?Route[], jobs?: Job[]}} Status
 * @typedef {{status: Status, revisions: ?Revision[], samples: Sample[]}} Detail
 * @typedef {{time: string, component: string, node: string, revision?: number, text: string}} LogLine
 * @typedef {{user: {name: string, role: string, services?: string[]}, nodes: FleetNode[], services: Service[], paths: Path[], repositories: Repository[], jobs: Job[], images: ImageStatus[], findings: Finding[]}} Fleet
 */

/**
 * A Page is called when it is opened, and returns what draws it. isLive is false while what it has may be out of date.
 * @typedef {{fleet: Fleet, events: FleetEvent[], filter: string, isLive: boolean}} Known
 * @typedef {(visit: import("./visit.js").Visit) => (known: Known) => import("./dom.js").Child[]} Page
 */

export {};
