// Numbers, times and names as people read them.

import { VECTOR_LABELS } from "./names.js";

export const MEASURES = {
  bits_per_second: { label: "Bits", unit: "b/s" },
  packets_per_second: { label: "Packets", unit: "pps" },
  flows_per_second: { label: "Flows", unit: " flows/s" },
};

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const wholeNumber = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const count = (value) => wholeNumber.format(value);
export const rounded = (value) => threeDigits.format(value);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** 9.1e9 and "b/s" give "9.1 Gb/s"; a unit that starts with a space stands apart: "9.8k flows/s". */
export function scaled(value, unit) {
  const size = value < 0.005 ? 0 : Number(value.toPrecision(value < 1 ? 1 : 3));
  const power = Math.min(5, Math.max(0, Math.floor(Math.log10(size) / 3)));
  const gap = unit.startsWith(" ") ? "" : " ";
  return `${rounded(size / 1000 ** power)}${gap}${" kMGTP"[power].trim()}${unit}`;
}

export const rate = (rates, measure) => scaled(rates[measure], MEASURES[measure].unit);
export const bits = (rates) => rate(rates, "bits_per_second");
export const packets = (rates) => rate(rates, "packets_per_second");

/** Never rounds to none or to all: whether a rule cuts any normal traffic matters. */
export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${Number((100 * share).toFixed(share < 0.1 || share > 0.99 ? 1 : 0))}%`;
}

export function duration(seconds) {
  if (seconds < 1) return seconds < 0.001 ? "0 s" : `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${Math.round(seconds)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export const secondsBetween = (from, to) => Math.max(0, (new Date(to) - new Date(from)) / 1000);

const TIME_FIELDS = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const DATE_FIELDS = { day: "numeric", month: "short" };
const timeFormat = (fields) => {
  const format = new Intl.DateTimeFormat("en-GB", fields);
  return (moment) => format.format(new Date(moment));
};
export const timeOfDay = timeFormat(TIME_FIELDS);
export const dayAndTime = timeFormat({ ...DATE_FIELDS, ...TIME_FIELDS });
export const fullTime = timeFormat({ ...DATE_FIELDS, ...TIME_FIELDS, year: "numeric", timeZoneName: "short" });

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const vectorLabel = (name) => VECTOR_LABELS[name] ?? name;
export const directionLabel = (direction) => (direction === "in" ? "inbound" : "outbound");
export const protocolLabel = (number) => ({ 1: "ICMP", 6: "TCP", 17: "UDP", 47: "GRE", 50: "ESP", 58: "ICMPv6" })[number] ?? number;
