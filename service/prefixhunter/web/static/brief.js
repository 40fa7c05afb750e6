// A detection in brief: what is hit, how hard, by what, and what to do.

import { h } from "./dom.js";
import { MEASURES, bits, capital, dayAndTime, directionLabel, duration, packets, percent, plural, rate, rounded, secondsBetween, vectorLabel } from "./format.js";
import { badge, figure, table } from "./widgets.js";

const KINDS = { surge: "surge", drop: "drop in traffic", shape: "change of pattern", burst: "burst" };
const ENDINGS = {
  subsided: "Traffic is back to normal.",
  accepted: "It lasted, and is now the normal level.",
  merged: "It became part of another detection.",
  expected: "It was marked as expected.",
  unmonitored: "The prefix is no longer monitored.",
};
/** Above this share of normal traffic, a rule is offered with a warning. */
const NOTICEABLE_COLLATERAL = 0.05;

export const detectionLink = (id) => `#/detections/${encodeURIComponent(id)}`;
export const cutsNormalTraffic = (rule) => rule.normal_share > NOTICEABLE_COLLATERAL;
export const ruleName = (rule) => (rule.type === "blackhole" ? "blackhole route" : "Flowspec rule");
/** The share is an upper bound, but for a blackhole. */
export const collateralOf = (rule) =>
  `${rule.normal_share < 1 ? `at most ${percent(rule.normal_share)} of` : rule.type === "blackhole" ? "all" : "perhaps all"} normal traffic`;
export const effectOf = (rule) => `Drops ${percent(rule.attack_share)} of the attack, and ${collateralOf(rule)}.`;
const whatHappened = (d) => capital(`${directionLabel(d.direction)} ${KINDS[d.kind]}`);

/** The leading vectors, in few enough words to be read at a glance. */
function cause({ vectors, kind, observed }) {
  if (!vectors.length || (kind === "drop" && !observed.packets_per_second && !observed.bits_per_second)) return "all traffic";
  return vectors.length > 2 ? `${vectorLabel(vectors[0])} and ${vectors.length - 1} more` : vectors.map(vectorLabel).join(" and ");
}

/** The measure that moved most says how far from normal it is. */
function againstNormal({ observed, expected, kind }) {
  const measures = Object.keys(MEASURES).filter((measure) => expected[measure] > 0);
  if (!measures.length) return "Normally none";
  const ratio = (measure) => observed[measure] / expected[measure];
  const moved = (measure) => (kind === "drop" ? 1 / ratio(measure) : ratio(measure));
  const [first] = measures;
  const most = moved(first) >= 2 ? first : measures.reduce((a, b) => (moved(b) > moved(a) ? b : a));
  const size = ratio(most) < 1 ? `${percent(ratio(most))} of` : `${rounded(Number(ratio(most).toPrecision(2)))}×`;
  return `${size} the usual ${rate(expected, most)}`;
}

function advice(d) {
  if (d.ended_at) return ["Nothing now", ENDINGS[d.end_reason]];
  if (d.severity === "info") return ["No action needed", "It is recorded, and is not an alarm."];
  if (d.rule) {
    return [cutsNormalTraffic(d.rule) ? `Consider a ${ruleName(d.rule)}` : `Apply the ${ruleName(d.rule)}`, effectOf(d.rule)];
  }
  if (d.kind === "drop") return ["Check links and hosts", "Traffic is missing, so no filter will help."];
  return [d.direction === "out" ? "Check the sending hosts" : "Check the peers and ports", "If it is planned, mark it as expected."];
}

/** `now` is the stream clock, which a report lacks. */
function lasting(d, now) {
  const end = d.ended_at ?? now;
  if (!end) return "still open";
  return `${d.ended_at ? "lasted" : "open for"} ${duration(Math.round(secondsBetween(d.started_at, end)))}`;
}

/** The live page adds the stream clock, buttons, and what to do if a mitigation is under way. */
export function brief(d, { now, buttons, instead } = {}) {
  const { peers, top_remote_ports: [port], top_hosts: [host] } = d.evidence;
  const [where, what] = { drop: ["Where", "What is missing"], shape: ["Where", "What changed"] }[d.kind] ?? [d.direction === "in" ? "What is hit" : "What is sending", "By what"];
  const oneHost = host?.share > 0.5 && !d.prefix.startsWith(`${host.name}/`);
  return h("section.banner", { "data-tone": d.ended_at ? "ended" : d.severity },
    h("header",
      badge(d.severity), d.ended_at && badge("ended"), d.acknowledged && badge("good", "acknowledged"),
      h("h1", whatHappened(d)),
      h("span.note", `started ${dayAndTime(d.started_at)}, ${lasting(d, now)}`),
      h("div.tools", buttons)),
    h("dl.figures",
      figure(where, h("span.address", d.prefix), d.name, oneHost && `Mostly ${host.name}`),
      figure("How hard, at its worst", [bits(d.observed), " ", h("small", packets(d.observed))], againstNormal(d)),
      figure(what, capital(cause(d)), d.kind !== "drop" && peers > 0 && `At least ${plural(peers, "peer")}${port?.share > 0.5 ? `, remote port ${port.name}` : ""}`),
      figure("What to do", ...(instead ?? advice(d)))));
}

const linked = (d) => [
  h("a.address", { href: detectionLink(d.id) }, d.prefix),
  d.name && h("span.note.name", d.name),
];
const severityOf = (d) => badge(d.severity);
const progressOf = (d, now) => h(d.ended_at ? "span.note" : "b", lasting(d, now), d.acknowledged && !d.ended_at && ", acknowledged");

export const detectionTable = (detections, now) =>
  table([
    ["Severity", severityOf],
    ["Prefix", (d) => [linked(d), [whatHappened(d), bits(d.observed)].map((text) => h("span.note.name.narrow", text))]],
    ["What", (d) => [whatHappened(d), h("span.note.name", capital(cause(d)))], ".wide"],
    ["At its worst", (d) => [bits(d.observed), h("span.note.name", packets(d.observed))], ".number.wide"],
    ["Started", (d) => [dayAndTime(d.started_at), h("span.name", progressOf(d, now))], ".number"],
  ], detections);

export const detectionList = (detections, now) =>
  h("ul.rows", detections.map((d) =>
    h("li", h("a", { href: detectionLink(d.id) },
      severityOf(d), h("span.address", d.prefix), h("span.number", bits(d.observed)),
      h("span.note", `${whatHappened(d)}: ${cause(d)}`), h("span.number", progressOf(d, now))))));
