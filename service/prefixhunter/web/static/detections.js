// Open and past detections, a page at a time, and one of them in full.

import { acknowledgeButton, detectionPath, expectButton, exportButton, revokeButton } from "./actions.js";
import { get, getStored } from "./api.js";
import { detectionTable } from "./brief.js";
import { h } from "./dom.js";
import { detectionInFull } from "./evidence.js";
import { capital, dayAndTime, directionLabel, scaled, vectorLabel } from "./format.js";
import { prefixLink } from "./map.js";
import { loadMitigations, mitigationAdvice, mitigationsCard } from "./mitigations.js";
import { card, choice, copyButton, note, table } from "./widgets.js";

const PAGE = 50;

export async function loadDetections({ subject, query }) {
  if (subject) {
    const detection = await getStored(detectionPath(subject));
    const [history, mitigations] = await Promise.all([(detection.ended_at ? getStored : get)(`${detectionPath(subject)}/history`), loadMitigations(detection)]);
    return { detection, history, mitigations };
  }
  const filters = { min_severity: "warning", ...Object.fromEntries(query) };
  const [page, { expectations }] = await Promise.all([getStored(`detections?${new URLSearchParams({ ...filters, limit: PAGE })}`), getStored("expectations")]);
  return { ...page, filters, expectations };
}

function listCard({ detections, next, filters }, now) {
  const link = (changes) => `#/detections?${new URLSearchParams(Object.entries({ ...filters, cursor: "", ...changes }).filter(([, value]) => value))}`;
  const filter = (name, label, options) => choice(label, options, filters[name] ?? "", (value) => location.assign(link({ [name]: value })));
  return card(filters.prefix ? `Detections at ${filters.prefix}` : "Detections",
    [filters.prefix && h("a.button", { href: link({ prefix: "" }) }, "All prefixes"),
      filter("state", "State", { "": "Open and past", open: "Open", ended: "Past" }),
      filter("min_severity", "Severity", { critical: "Critical", warning: "Alarms", info: "Everything" })],
    detections.length ? detectionTable(detections, now) : note("There are none."),
    (filters.cursor || next) && h("div.tools",
      filters.cursor ? h("a.button", { href: link({}) }, "Newest") : null,
      next && h("a.button", { href: link({ cursor: next }) }, "Older")));
}

function expectationsCard(expectations, access) {
  const ceiling = ({ max_bits_per_second: bits, max_packets_per_second: packets }) =>
    [bits && scaled(bits, "b/s"), packets && scaled(packets, "pps")].filter(Boolean).join(", ") || "any rate";
  return expectations.length > 0 && card("Marked as expected", null, table([
    ["Prefix", (e) => e.prefix, ".address"],
    ["Traffic", (e) => capital([e.direction && directionLabel(e.direction), e.vector ? vectorLabel(e.vector) : "all vectors"].filter(Boolean).join(", ")), ".wide"],
    ["Up to", ceiling, ".wide"],
    ["By", (e) => [e.who, h("span.note.name", e.why)], ".wide"],
    ["Until", (e) => dayAndTime(e.expires_at)],
    ["", (e) => revokeButton(e, access), ".number"],
  ], expectations));
}

export function drawDetections(data, { status, access }) {
  const { detection: d, history, mitigations } = data;
  if (!d) return [listCard(data, status.clock), expectationsCard(data.expectations, access)];
  const buttons = [
    h("a.button", { href: prefixLink(d.prefix, d.direction) }, "Map"),
    copyButton("Copy link", location.href),
    exportButton(d),
    expectButton(d, access, status.clock),
    acknowledgeButton(d, access),
  ];
  return detectionInFull(d, history, { now: status.clock, buttons, instead: mitigationAdvice(mitigations), controls: mitigationsCard(mitigations, access) });
}
