// Each exporter's health and the service's own: the answer to "why do I see nothing?".

import { inform } from "./dialog.js";
import { h } from "./dom.js";
import { count, duration, fullTime, percent, scaled, secondsBetween } from "./format.js";
import { badge, card, note, pairs, table } from "./widgets.js";

const EXPORTER_TONES = { active: "good", new: "info", silent: "warning", uncounted: "warning" };

export const needsAttention = (exporter) => EXPORTER_TONES[exporter.state] === "warning";

const samplingRate = ({ wire, intake }) => (intake ?? wire ? `1 in ${count((intake ?? wire).sampling_rate)}` : "–");

function details(exporter) {
  const { wire, intake, clock } = exporter;
  const offset = wire?.clock_offset_seconds ?? clock?.offset_seconds;
  return pairs({
    "Last heard": exporter.last_heard && fullTime(exporter.last_heard),
    "Records counted": count(exporter.records),
    "Outside the networks": percent(exporter.outside_share),
    Sampling: `${samplingRate(exporter)}${wire ? ` (${wire.sampling_origin})` : ""}`,
    "Its clock": offset !== undefined && `${duration(Math.abs(offset))} ${offset < 0 ? "ahead" : "behind"}`,
    ...(clock && { "Longest flow": duration(clock.longest_duration_seconds), "Late records": count(clock.late_records) }),
    ...(intake && {
      "Filtered records": count(intake.filtered_records),
      "Counted twice": intake.overlap && [`${percent(intake.overlap.share)}, with ${intake.overlap.other}: `, h("code", intake.overlap.fix)],
    }),
    ...(wire && {
      Protocols: wire.protocols.join(", "),
      Datagrams: `${count(wire.datagrams)}, ${count(wire.malformed_datagrams)} malformed`,
      "Sequence gaps": count(wire.sequence_gaps),
      Templates: `${count(wire.templates)} known, ${wire.missing_templates.length} missing`,
    }),
  });
}

const adviceList = (sentences) => sentences.length > 0 && h("ul.advice", sentences.map((sentence) => h("li", sentence)));

function exportersCard({ exporters, clock }) {
  const urgency = (exporter) => 2 * needsAttention(exporter) + (exporter.advice.length > 0);
  const heard = ({ last_heard: at }) => (!at || !clock ? "–" : secondsBetween(at, clock) < 2 ? "now" : `${duration(secondsBetween(at, clock))} ago`);
  return card("Exporters", null, exporters.length ? table([
    ["Exporter", (e) => [h("span.address", e.name || "(unnamed)"), adviceList(e.advice)], ".wraps"],
    ["State", (e) => badge(EXPORTER_TONES[e.state], e.state)],
    ["Last heard", heard, ".number"],
    ["Records", (e) => scaled(e.records_per_second, " a second"), ".number.wide"],
    ["Sampling", samplingRate, ".number.wide"],
    ["Outside the networks", (e) => percent(e.outside_share), ".number.wide"],
    ["", (e) => h("button", { onclick: () => inform(`Exporter ${e.name}`, details(e)) }, "Details"), ".number"],
  ], exporters.toSorted((a, b) => urgency(b) - urgency(a))) : note("None has been heard. The ", h("a", { href: "#/" }, "overview"), " says how to send flows."));
}

function intakeCard(status) {
  const { unrecognised, denied, over_limit: overLimit } = status.refused_datagrams;
  return card("Records since the start", null, pairs({
    Accepted: count(status.records_accepted),
    "Rejected as invalid": count(status.records_rejected),
    "Too late to count": count(status.records_late),
    "Refused under overload": count(status.records_refused),
    "Datagrams refused": status.udp.length > 0 && `${count(unrecognised)} unrecognised, ${count(denied)} not allowed, ${count(overLimit)} over the limit`,
    ...Object.fromEntries(status.sockets.map((socket) =>
      [`UDP ${socket.address}`, [`${count(socket.datagrams)} datagrams`, socket.kernel_drops > 0 && `, ${count(socket.kernel_drops)} dropped`, adviceList(socket.advice)]])),
  }));
}

function serviceCard(status) {
  return card("Service", h("a", { href: "docs" }, "API reference"), pairs({
    Version: status.version,
    Clock: `${status.clock_source === "wall" ? "This machine's" : "The records' own"}, with a tick of ${duration(status.tick)}`,
    "Active hosts": count(status.active_hosts),
    "Alerts go to": status.outputs.length
      ? status.outputs.map(({ name, problem, pending }) => h("div", name, " ", problem ? badge("warning", `${count(pending)} waiting`) : badge("good", "working"), adviceList(problem ? [problem] : [])))
      : "This page only: no output is configured",
  }));
}

export const drawExporters = (_, { status }) => [exportersCard(status), h("div.cards", intakeCard(status), serviceCard(status))];
