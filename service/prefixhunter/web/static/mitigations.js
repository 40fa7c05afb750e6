// What the service has done, or offers to do, about a detection.

import { get, request } from "./api.js";
import { effectOf, ruleName } from "./brief.js";
import { asAdmin, askReason } from "./dialog.js";
import { h } from "./dom.js";
import { capital, dayAndTime, duration } from "./format.js";
import { badge, card, note, table } from "./widgets.js";

const MITIGATION_TONES = { active: "good", proposed: "warning", refused: "warning" };

export const loadMitigations = async (d) => (await get(`mitigations?detection_id=${encodeURIComponent(d.id)}`)).mitigations;

/** What to do, if a mitigation changes that. */
export function mitigationAdvice(mitigations) {
  const active = mitigations.find((m) => m.state === "active");
  if (active?.confirmed) return [active.rule.type === "blackhole" ? "Already blackholed" : "Already filtered", `Since ${dayAndTime(active.since)}, for ${duration(active.hold_seconds)} at least.`];
  if (active) return ["Check the mitigation", `The rule has not been taken by ${active.target}.`];
  const waiting = mitigations.find((m) => m.state === "proposed");
  return waiting && [`A ${ruleName(waiting.rule)} awaits approval`, effectOf(waiting.rule)];
}

function changeButton({ id, state, rule }, access) {
  const action = { proposed: "approve", active: "withdraw" }[state];
  const change = () =>
    askReason(`${capital(action)} this rule`, [h("div.snippet", h("pre", rule.text)), note(effectOf(rule))], capital(action),
      (reason) => request("POST", "mitigations", { id, decision: action, ...reason }));
  return action ? h("button", { onclick: asAdmin(access, change) }, capital(action)) : null;
}

export const mitigationsCard = (mitigations, access) =>
  mitigations.length > 0 && card("Mitigation", null, table([
    ["State", (m) => badge(MITIGATION_TONES[m.state] ?? "ended", m.state)],
    ["Rule", (m) => [`${capital(m.rule.type)} for ${m.rule.prefix}, by ${m.target}`, note(m.reasons.map(capital).join(". "))], ".wraps"],
    ["Since", (m) => dayAndTime(m.since), ".wide"],
    ["", (m) => changeButton(m, access), ".number"],
  ], mitigations));
