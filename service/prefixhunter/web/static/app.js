// The live page: routes, the bar at the top, and the loop that keeps a view current.

import { Refusal, forgetAnswers, get, listen, saveToken } from "./api.js";
import { drawBursts, loadBursts } from "./bursts.js";
import { drawDetections, loadDetections } from "./detections.js";
import { signIn } from "./dialog.js";
import { h, mount, update } from "./dom.js";
import { drawExporters, needsAttention } from "./exporters.js";
import { capital, count, plural, timeOfDay } from "./format.js";
import { drawOverview, loadOverview } from "./overview.js";
import { badge, card, note } from "./widgets.js";

const REFRESH_MS = 1000;
/** News comes in bunches when many prefixes are hit: this is the least time between refreshes. */
const SETTLE_MS = 150;
const VIEWS = {
  prefixes: { label: "Overview", href: "#/", load: loadOverview, draw: drawOverview },
  detections: { label: "Detections", href: "#/detections", load: loadDetections, draw: drawDetections },
  bursts: { label: "Bursts", href: "#/bursts", load: loadBursts, draw: drawBursts },
  exporters: { label: "Exporters", href: "#/exporters", load: () => null, draw: drawExporters },
};

const page = { access: null, status: null, hash: null, draw: () => note("Loading…"), heardAt: null, lost: null };

function route() {
  const [, name, subject, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash);
  return {
    view: Object.hasOwn(VIEWS, name) ? VIEWS[name] : VIEWS.prefixes,
    subject: new URLSearchParams(`s=${subject}`).get("s"),
    query: new URLSearchParams(query),
  };
}

/** A function that draws the view in the address bar, with fresh data. */
async function loadView() {
  const { view, ...place } = route();
  try {
    const data = await view.load(place, page);
    return () => view.draw(data, page);
  } catch (error) {
    if (![404, 422].includes(error.status)) throw error;
    return () => card("This link leads nowhere", null, note(capital(error.message)), h("a", { href: view.href }, `Back to ${view.label}`));
  }
}

async function refresh() {
  if (!page.access || page.lost) page.access = await get("access");
  if (!page.access.roles.includes("read")) return update(page, { status: null, draw: signIn, lost: null });
  page.status = await get("status");
  listen(wake);
  const { state, open_alarms: alarms } = page.status;
  document.title = `${alarms ? plural(alarms, "alarm") : capital(state)} · prefixhunter`;
  if (document.hidden) return;
  const { hash } = location;
  const draw = await loadView();
  if (hash !== location.hash) return;
  if (hash !== page.hash && !hash.startsWith("#/prefixes")) scrollTo(0, 0);
  update(page, { draw, hash, heardAt: new Date(), lost: null });
}

let endPause = () => {};
const wake = () => endPause();

async function keepCurrent() {
  for (;;) {
    const woken = new Promise((resolve) => (endPause = resolve));
    try {
      await refresh();
    } catch (error) {
      forgetAnswers();
      document.title = "No connection · prefixhunter";
      update(page, { lost: error instanceof Refusal ? `The service answers: ${error.message}.` : "The service does not answer." });
    }
    const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    await Promise.race([pause(REFRESH_MS), Promise.all([woken, pause(SETTLE_MS)])]);
  }
}

function search(event) {
  event.preventDefault();
  const [input] = event.currentTarget.elements;
  if (input.value.trim()) location.hash = `#/prefixes/${encodeURIComponent(input.value.trim()).replaceAll("%2F", "/").replaceAll("%3A", ":")}`;
  input.value = "";
}

function signOut() {
  saveToken(null);
  location.reload();
}

function topBar() {
  const { status, access, lost } = page;
  const silent = status?.exporters.filter(needsAttention).length;
  const marks = { Detections: status?.open_alarms > 0 && badge("critical", count(status.open_alarms)), Exporters: silent > 0 && badge("warning", count(silent)) };
  return h("div.top",
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), "prefixhunter"),
    status && [
      h("nav", Object.values(VIEWS).map((view) => h("a", { href: view.href, "aria-current": view === route().view ? "page" : "false" }, view.label, marks[view.label]))),
      h("form", { role: "search", onsubmit: search }, h("input", { id: "search", type: "search", placeholder: "Address or prefix", "aria-label": "Find an address or prefix", "aria-keyshortcuts": "/", autocomplete: "off", autocapitalize: "off", spellcheck: "false" })),
      h("span.pulse", { "data-tone": lost ? "critical" : "good" }, lost ? "Offline" : status.clock ? timeOfDay(status.clock) : "Live"),
      access.tokens_required && h("button", { onclick: signOut }, "Sign out"),
      h("span.unseen", { role: "status" }, status.open_alarms ? `${plural(status.open_alarms, "alarm")} open` : "No alarm"),
    ]);
}

function warnings() {
  const { lost, heardAt, status } = page;
  if (lost) return h("p.warning", { "data-tone": "critical" }, h("b", lost), " Trying again.", heardAt && ` What you see is from ${timeOfDay(heardAt)}.`);
  const failing = status?.outputs.filter((output) => output.problem).map((output) => `alerts are not reaching ${output.name}.`);
  // An open alarm takes the banner that would otherwise say so.
  const blind = status?.open_alarms > 0 && status.exporters.every(needsAttention) ? ["no flows are arriving, so open alarms may be over, and a new attack would go unseen."] : [];
  return status && [...blind, ...status.problems, ...failing, ...status.notices].map((text) => h("p.warning", { "data-tone": "warning" }, capital(text)));
}

mount("top", topBar);
mount("view", () => [h("div.stack.warnings", { role: "alert" }, warnings()), h("div.stack", { "data-stale": Boolean(page.lost) }, page.draw())]);
addEventListener("hashchange", wake);
addEventListener("visibilitychange", wake);
addEventListener("acted", async () => {
  page.access = await get("access");
  wake();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});
keepCurrent();
