// A saved report: its detections in a table, and each in full behind its link.

import { detectionLink, detectionTable } from "./brief.js";
import { h, mount, redraw, update } from "./dom.js";
import { detectionInFull } from "./evidence.js";
import { count, plural } from "./format.js";
import { card, choice, figure, note } from "./widgets.js";

const ROWS_AT_ONCE = 200;
const contents = JSON.parse(document.getElementById("contents").textContent);
const alarms = contents.detections.filter((d) => d.severity !== "info");
const listing = { which: alarms.length ? "alarms" : "all", rows: ROWS_AT_ONCE };

function indexOfDetections() {
  const listed = listing.which === "alarms" ? alarms : contents.detections;
  const options = { alarms: plural(alarms.length, "alarm"), all: `All ${count(contents.detections.length)}` };
  return card("Detections",
    alarms.length < contents.detections.length && choice("Show", options, listing.which, (which) => update(listing, { which })),
    listed.length ? detectionTable(listed.slice(0, listing.rows), null) : note("Nothing unusual was found."),
    listed.length > listing.rows && h("button", { onclick: () => update(listing, { rows: listing.rows + ROWS_AT_ONCE }) }, "Show more"));
}

mount("view", () => {
  const alone = contents.detections.length === 1;
  const shown = contents.detections.find((d) => alone || detectionLink(d.id) === location.hash);
  const facts = Object.entries(contents.facts);
  return [
    h("header.masthead", h("b.brand", "prefixhunter"), h(shown ? "span" : "h1", contents.title), shown && !alone && h("a", { href: "#/" }, "All detections")),
    (alone || !shown) && facts.length > 0 && h("dl.card.figures.facts", facts.map(([label, value]) => figure(label, value))),
    shown ? detectionInFull(shown, contents.histories[shown.id]) : indexOfDetections(),
  ];
});
addEventListener("hashchange", () => {
  redraw();
  scrollTo(0, 0);
});
