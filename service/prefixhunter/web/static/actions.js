// What an operator can do about a detection.

import { request } from "./api.js";
import { asAdmin, askReason, attempt, field } from "./dialog.js";
import { h } from "./dom.js";
import { directionLabel } from "./format.js";
import { note } from "./widgets.js";

const EXPECTED_FOR_HOURS = { 1: "1 hour", 24: "1 day", 168: "1 week", 720: "30 days" };

export const detectionPath = (id) => `detections/${encodeURIComponent(id)}`;

export function acknowledgeButton(d, access) {
  const acknowledge = () =>
    askReason(`Acknowledge ${d.prefix}`, note("This shows others that someone is on it. The detection stays open until the traffic ends."),
      "Acknowledge", (reason) => request("POST", `${detectionPath(d.id)}/acknowledge`, reason));
  return !d.ended_at && !d.acknowledged && h("button", { onclick: asAdmin(access, acknowledge) }, "Acknowledge");
}

/** `now` is the stream clock, by which expectations expire. */
export function expectButton(d, access, now) {
  const expect = () =>
    askReason(`Mark ${d.prefix} as expected`, [
      note(`Until this expires, ${directionLabel(d.direction)} traffic like this at this prefix is recorded, but raises no alarm.`),
      field("For", h("select", { name: "hours" }, Object.entries(EXPECTED_FOR_HOURS).map(([value, text]) => h("option", { value, selected: value === "24" }, text)))),
    ], "Mark as expected", ({ hours, ...reason }) =>
      request("POST", `${detectionPath(d.id)}/expect`, { ...reason, expires_at: new Date(new Date(now ?? Date.now()).getTime() + hours * 3600e3) }));
  return d.severity !== "info" && d.end_reason !== "expected" && h("button", { onclick: asAdmin(access, expect) }, "Mark as expected");
}

export function revokeButton(expectation, access) {
  const revoke = () =>
    askReason(`Revoke the expectation for ${expectation.prefix}`, note("Such traffic will raise alarms again."), "Revoke",
      (reason) => request("DELETE", `expectations/${encodeURIComponent(expectation.id)}?${new URLSearchParams(reason)}`));
  return h("button", { onclick: asAdmin(access, revoke) }, "Revoke");
}

/** A plain link could not carry the token. */
export function exportButton(d) {
  async function save() {
    const href = URL.createObjectURL(await (await request("GET", `${detectionPath(d.id)}/report`)).blob());
    h("a", { href, download: `detection-${d.id}.html` }).click();
    URL.revokeObjectURL(href);
  }
  return h("button", { onclick: () => attempt(save) }, "Save report");
}
