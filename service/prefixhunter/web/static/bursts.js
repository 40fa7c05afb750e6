// The sources that the hunter watches, how heavy their tails are, and the bursts that it caught.

import { get } from "./api.js";
import { detectionLink } from "./brief.js";
import { inform } from "./dialog.js";
import { h, update } from "./dom.js";
import { flowTable } from "./evidence.js";
import { count, dayAndTime, directionLabel, duration, percent, plural, rounded, scaled } from "./format.js";
import { prefixLink } from "./map.js";
import { badge, bar, card, choice, note, table } from "./widgets.js";

const ROWS_SHOWN = 12;
/** Below this tail index, the variance of a source's peaks is infinite. */
const HEAVY_TAIL = 2;
const SOURCE_KINDS = { exporter: "Exporters", interface: "Interfaces", prefix: "Prefixes" };

const burstState = { kind: "exporter", allSources: false, allBursts: false };

export const loadBursts = () => get("bursts");

const bitRate = (value) => (value === null ? "–" : scaled(value, "b/s"));
const sourceName = (name, { kind, direction }) =>
  kind === "prefix" ? h("a.address", { href: prefixLink(name, direction) }, name) : h("span.address", name);

/** The first rows of a table, and a button that sets `burstState[all]` to see the rest. */
const shortened = (columns, rows, all) => [
  table(columns, burstState[all] ? rows : rows.slice(0, ROWS_SHOWN)),
  !burstState[all] && rows.length > ROWS_SHOWN && h("button", { onclick: () => update(burstState, { [all]: true }) }, `Show all ${count(rows.length)}`),
];

function sourcesCard({ sources, hunter }) {
  const listed = sources.filter((source) => source.kind === burstState.kind);
  return card("Sources", choice("Kind of source", SOURCE_KINDS, burstState.kind, (kind) => update(burstState, { kind })),
    note(`Only a few sources can be watched closely at once, so ${hunter === "tail" ? "TailHunter" : "ExtremeHunter"} favours those likeliest to peak. The lower the tail index, the wilder the peaks.`),
    listed.length ? shortened([
      ["Source", (s) => [sourceName(s.name, s), h("span.note.name", directionLabel(s.direction), s.watched && ", watched now")]],
      ["Time watched", (s) => h("span.meter", bar(s.watch_share), percent(s.watch_share)), ".wide.stretch"],
      ["Tail index", ({ tail_index: index }) => (index === null ? "–" : index < HEAVY_TAIL ? badge("warning", `heavy ${index.toFixed(1)}`) : index.toFixed(1)), ".number"],
      ["Usual peak", (s) => bitRate(s.usual_bits_per_second), ".number.wide"],
      ["Once an hour", (s) => bitRate(s.expected_peak_bits_per_second), ".number"],
      ["Largest lately", (s) => bitRate(s.largest_bits_per_second), ".number.wide"],
      ["Resolution", (s) => (s.resolution_seconds ? duration(s.resolution_seconds) : "–"), ".number.wide"],
      ["Bursts", (s) => count(s.bursts), ".number.wide"],
    ], listed, "allSources") : note("None of these has been watched yet."));
}

function burstsCard({ bursts, bursts_total: total }) {
  return card("Bursts caught", note(`${count(total)} in all`),
    bursts.length ? shortened([
      ["Source", (b) => [sourceName(b.source, b), h("span.note.name", dayAndTime(b.at))]],
      ["Peak", (b) => [bitRate(b.bits_per_second), h("span.note.name", `over ${duration(b.resolution_seconds)}`)], ".number"],
      ["Against its usual peak", (b) => (b.usual_bits_per_second ? `${rounded(b.bits_per_second / b.usual_bits_per_second)}×` : "–"), ".number.wide"],
      ["Alarm", (b) => (b.detection ? h("a", { href: detectionLink(b.detection) }, badge(b.severity)) : h("span.note", "none")), ".number.wide"],
      ["Behind it", (b) => h("button", { disabled: !b.flows.length, onclick: () => showFlows(b) }, plural(b.flows.length, "flow")), ".number"],
    ], bursts, "allBursts") : note("None so far. A burst is a peak far above what a source usually shows."));
}

const showFlows = (burst) => inform(`The burst at ${burst.source}, ${dayAndTime(burst.at)}`, flowTable(burst.flows));

export const drawBursts = (view) => [sourcesCard(view), burstsCard(view)];
