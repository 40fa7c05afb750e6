// One detection in full, on the live page and in reports.

import { brief, collateralOf, cutsNormalTraffic, detectionLink, ruleName } from "./brief.js";
import { trafficCard } from "./chart.js";
import { h } from "./dom.js";
import { bits, capital, count, duration, fullTime, packets, percent, plural, protocolLabel, rounded, scaled, timeOfDay, vectorLabel } from "./format.js";
import { badge, bar, card, note, pairs, snippet, table } from "./widgets.js";

const SHARE_LISTS = {
  top_remote_prefixes: "Remote prefixes",
  top_remote_ports: "Remote ports",
  top_hosts: "Inside hosts",
  top_local_ports: "Inside ports",
  top_protocols: "Protocols",
  exporters: "Exporters",
  interfaces: "Ingress interfaces",
};
const TRIGGERS = {
  watch: "The watch saw a change and started a walk",
  patrol: "A routine patrol",
  blatant: "A flood too blatant to need a baseline",
  ceiling: "A fixed ceiling from the configuration",
  hunter: "The burst hunter",
  session: "A collector that does its own probing",
};
const MOVES = { start: "start", down: "↓ down", up: "↑ up", stop: "stop" };
const SHARES_SHOWN = 6;
/** IPv6 addresses, and names longer than any IPv4 prefix, get two columns. */
const SHORT_NAME = 18;

function ruleCard(rule) {
  return card(`Suggested ${ruleName(rule)}`,
    [badge("good", `drops ${percent(rule.attack_share)} of the attack`),
      badge(cutsNormalTraffic(rule) ? "warning" : "good", `and ${collateralOf(rule)}`)],
    snippet(rule.text, "Copy rule"),
    note("In ExaBGP's syntax: put announce or withdraw before it."));
}

/** `anomalous` names the vectors to point out. */
export function vectorCard(vectors, anomalous = []) {
  const size = (row) => row.observed.packets_per_second;
  const weight = (row) => Math.max(size(row), row.expected.packets_per_second);
  const rows = vectors.filter(weight).sort((a, b) => weight(b) - weight(a));
  if (!rows.length) return null;
  const named = (row) => anomalous.filter((name) => name === row.vector || name.endsWith(`_${row.vector}`));
  return card("Vectors", null, table([
    ["Vector", (row) => h(named(row).length ? "b" : "span", capital(named(row).map(vectorLabel).join(", ") || vectorLabel(row.vector)))],
    ["Packets", (row) => bar(size(row) / weight(rows[0]), named(row).length ? "critical" : null), ".wide.stretch"],
    ["Observed", (row) => packets(row.observed), ".number"],
    ["Expected", (row) => packets(row.expected), ".number.note"],
    ["Bits", (row) => bits(row.observed), ".number.wide"],
  ], rows));
}

function sharesCard(evidence) {
  const lists = Object.entries(SHARE_LISTS).filter(([field]) => evidence[field].length);
  return lists.length > 0 && card("Peers, ports and hosts",
    note(`Shares of packets in ${plural(evidence.sampled_flows, "sampled flow")}`),
    h("div.shares", lists.map(([field, title]) =>
      h("div", { "data-long": evidence[field].some(({ name }) => name.includes(":") || name.length > SHORT_NAME) }, h("h3", title), h("ul", evidence[field].slice(0, SHARES_SHOWN).map(({ name, share }) =>
        h("li", { "--share": share }, h("span.address", field === "top_protocols" ? protocolLabel(name) : name), h("span.number", percent(share)))))))));
}

function walkCard({ walk }) {
  const tested = (step) => step.move !== "start";
  return walk.length > 0 && card("The walk that found it", null,
    note("TASKS steps into the half of a prefix that changed, and up when in doubt. It stops where neither half explains the change alone."),
    table([
      ["Move", (step) => MOVES[step.move], ".note"],
      ["Prefix", (step) => h(step === walk.at(-1) ? "b.address" : "span.address", step.prefix)],
      ["Explains", (step) => tested(step) && h("span.meter", bar(Math.min(1, Math.max(0, step.share))), percent(step.share)), ".stretch"],
      ["KS distance", (step) => tested(step) && step.distance.toFixed(2), ".number.wide"],
    ], walk));
}

function timelineCard(d) {
  const entries = [
    [d.started_at, "Started"],
    [d.detected_at, "Detected"],
    ...d.evidence.prefix_changes.map(({ at, prefix }) => [at, `Located at ${prefix}`]),
    ...d.actions.map(({ at, action, who, why }) => [at, `${capital(action)} by ${who}${why && `: ${why}`}`]),
    [d.ended_at, ["Ended: ", d.merged_into ? h("a", { href: detectionLink(d.merged_into) }, "merged into another detection") : d.end_reason]],
  ].filter(([at]) => at).sort(([a], [b]) => Date.parse(a) - Date.parse(b));
  const { trigger, times_alarm_level: level, window_seconds: seconds } = d.evidence;
  return card("Timeline", null,
    h("ol.timeline", entries.map(([at, text]) => h("li", h("time", { datetime: at }, fullTime(at)), h("span", text)))),
    pairs({
      "Raised by": TRIGGERS[trigger],
      Deviation: level > 0 && `${rounded(level)}× the alarm level, over ${duration(seconds)}`,
      Network: d.network,
      Id: d.id,
    }));
}

export function flowTable(flows) {
  const end = (address, port) => (address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`);
  return table([
    ["Time", (flow) => timeOfDay(flow.at)],
    ["Remote", (flow) => end(flow.remote_addr, flow.remote_port), ".address"],
    ["", (flow) => (flow.direction === "in" ? "→" : "←")],
    ["Inside", (flow) => end(flow.local_addr, flow.local_port), ".address"],
    ["Protocol", (flow) => protocolLabel(flow.proto)],
    ["Packets", (flow) => count(flow.packets), ".number"],
    ["Bytes", (flow) => scaled(flow.bytes, "B"), ".number"],
    ["Exporter", (flow) => flow.exporter],
  ], flows);
}

const flowsCard = (flows) =>
  flows.length > 0 && h("details.card", h("summary", h("h2", `Sampled flows (${count(flows.length)})`)), flowTable(flows));

/** `live` is as for `brief`, with `controls` to show below the summary. */
export function detectionInFull(d, history, live = {}) {
  return [
    brief(d, live),
    h("p.summary", d.summary),
    live.controls,
    d.rule && ruleCard(d.rule),
    h("div.columns",
      h("div.stack",
        trafficCard("Traffic", history?.series ?? [], { detected: d.detected_at, ended: d.ended_at }),
        sharesCard(d.evidence),
        timelineCard(d)),
      h("div.stack.filled", vectorCard(d.evidence.by_vector, d.vectors), walkCard(d.evidence))),
    flowsCard(history?.flows ?? []),
  ];
}
