// The first view: how things stand, the map, and the latest alarms. Zoomed in, it is a prefix's view.

import { get, getStored, request } from "./api.js";
import { detectionList } from "./brief.js";
import { trafficCard } from "./chart.js";
import { asAdmin, attempt } from "./dialog.js";
import { h } from "./dom.js";
import { vectorCard } from "./evidence.js";
import { capital, directionLabel, plural } from "./format.js";
import { addressMap, followWalks, mapOf, mapScope, prefixLink } from "./map.js";
import { loadMitigations } from "./mitigations.js";
import { around, holds, parsePrefix, prefixText } from "./prefix.js";
import { stateBanner } from "./state.js";
import { card, choice, note } from "./widgets.js";

const LISTED = 4;
/** A list of more networks than this is slow to draw and no use to read. Search reaches the rest. */
const NETWORKS_OFFERED = 200;

const parsedNetworks = new WeakMap();

/** The monitored prefixes, widest first. */
async function monitoredNetworks() {
  const answer = await getStored("prefixes");
  if (!parsedNetworks.has(answer)) {
    const networks = answer.prefixes.map(({ prefix, name }) => ({ ...parsePrefix(prefix), text: prefix, name }));
    parsedNetworks.set(answer, networks.sort((a, b) => a.bits - b.bits || a.length - b.length));
  }
  return parsedNetworks.get(answer);
}

export async function loadOverview({ subject, query }, { status }) {
  const [networks, suspect, { walks }, { detections: open }, demo] = await Promise.all([
    monitoredNetworks(), get("suspect"), get("walks"), getStored("detections?state=open&min_severity=warning&limit=100"), status.demo && get("demo"),
  ]);
  const networkAround = (prefix) => networks.find((network) => holds(network, prefix));
  const asked = subject && parsePrefix(subject);
  if (subject && !(asked && networkAround(asked))) {
    return { subject, asked, inside: asked ? networks.filter((network) => holds(asked, network)) : [] };
  }
  const prefix = asked || (suspect.prefix && networkAround(parsePrefix(suspect.prefix))) || networks[0];
  const direction = ["in", "out"].find((name) => name === query.get("direction")) ?? suspect.detection?.direction ?? "in";
  const network = networkAround(prefix);
  const scope = mapScope(prefix, network);
  const describe = (part) => get(`prefixes/${prefixText(part)}`);
  const [report, wider, { detections: latest }, mitigations] = await Promise.all([
    describe(prefix), scope !== prefix && describe(scope),
    getStored(`detections?min_severity=warning&limit=${LISTED}${asked ? `&prefix=${prefixText(asked)}` : ""}`),
    suspect.state === "detected" && loadMitigations(suspect.detection),
  ]);
  followWalks(walks, scope, direction);
  const map = mapOf(scope, (wider || report).traffic[direction]?.children ?? [], direction, open);
  return { networks, network, suspect, mitigations, open, latest, demo, asked, direction, report, map };
}

function notMonitored({ subject, asked, inside }) {
  if (!asked) return card("That is not an address or a prefix", null, note(`“${subject}” should look like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/48.`));
  if (!inside.length) return card(`${prefixText(asked)} is not monitored`, null, note("Traffic is counted only for the networks that the service was given."));
  return card(`${prefixText(asked)} holds ${plural(inside.length, "monitored network")}`, null,
    h("ul", inside.slice(0, NETWORKS_OFFERED).map(({ text, name }) => h("li", h("a.address", { href: prefixLink(text, "in") }, text), " ", name))));
}

function mapCard({ networks, network, direction, report, map }) {
  const go = (text, way) => location.assign(prefixLink(text, way));
  const here = parsePrefix(report.prefix);
  const lengths = Array.from({ length: here.length }, (_, length) => length).filter((length) => length === network.length || (length > network.length && length % 8 === 0));
  const trail = lengths.map((length) => prefixText(around(here, length)));
  const offered = [network, ...networks.slice(0, NETWORKS_OFFERED).filter((other) => other !== network)];
  return card(
    [trail.slice(-3).map((text) => [h("a.address", { href: prefixLink(text, direction) }, text), h("span.note", " › ")]),
      h("span.address", report.prefix), report.name && h("span.note", " ", report.name)],
    [networks.length > 1 && h("select", { "aria-label": "Network", onchange: ({ target }) => { go(target.value, direction); target.selectedIndex = 0; } },
      h("option", { value: network.text }, plural(networks.length, "network")), offered.map(({ text, name }) => h("option", { value: text }, text, name && ` ${name}`))),
    choice("Direction", { in: "Inbound", out: "Outbound" }, direction, (way) => go(report.prefix, way))],
    addressMap(map, here.length > map.scope.length && here));
}

function alarmsCard({ asked, open, latest }, now) {
  const overlaps = (prefix) => !asked || holds(asked, prefix) || holds(prefix, asked);
  const gravest = open.filter((d) => overlaps(parsePrefix(d.prefix))).sort((a, b) => (b.severity === "critical") - (a.severity === "critical"));
  const listed = [...gravest, ...latest.filter((d) => d.ended_at)].slice(0, LISTED);
  return card(asked ? "Alarms here" : "Latest alarms",
    h("a", { href: asked ? `#/detections?prefix=${prefixText(asked)}` : "#/detections" }, gravest.length > LISTED ? "More are open" : "See all"),
    listed.length ? detectionList(listed, now) : note("None so far."));
}

function demoCard({ scenarios, running }, access) {
  const titles = Object.fromEntries(scenarios.map(({ name, title }) => [name, title]));
  const start = (name) => asAdmin(access, () => attempt(() => request("POST", `demo/${name}`)));
  return card("Start a scenario", note("All traffic in this demo is synthetic."),
    h("div.scenarios", scenarios.map(({ name, title, description }) => h("button", { title: description, onclick: start(name) }, title))),
    h("p.note", { role: "status" }, running.length ? `Running: ${running.map(({ scenario, prefix }) => `${titles[scenario]} at ${prefix}`).join("; ")}` : "None is running."));
}

export function drawOverview(data, context) {
  if (!data.report) return notMonitored(data);
  const { asked, suspect, report, direction, demo, network } = data;
  const traffic = report.traffic[direction];
  return [
    stateBanner(context, suspect, data.mitigations, network.text),
    h("div.columns.overview",
      mapCard(data),
      h("div.stack",
        trafficCard(capital(directionLabel(direction)), traffic?.samples ?? []),
        asked && vectorCard(traffic?.by_vector ?? []),
        alarmsCard(data, context.status.clock))),
    demo && demoCard(demo, context.access),
  ];
}
