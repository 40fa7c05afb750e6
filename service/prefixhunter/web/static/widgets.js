// Small pieces that every view uses.

import { h, update } from "./dom.js";

export const card = (title, tools, ...body) =>
  h("section.card", h("header", h("h2", title), tools && h("div.tools", tools)), body);

export const note = (...text) => h("p.note", text);
export const badge = (tone, text = tone) => h("span.badge", { "data-tone": tone }, text);
export const bar = (share, tone) => h("span.bar", { "--share": share, "data-tone": tone });

/** A large figure under its label, with smaller lines below. */
export const figure = (label, value, ...lines) =>
  h("div.figure", h("dt", label), h("dd.value", value), lines.map((line) => line && h("dd", line)));

/** Labels beside values. Pairs without a value are left out. */
export const pairs = (entries) =>
  h("dl.pairs", Object.entries(entries).map(([label, value]) => value ? [h("dt", label), h("dd", value)] : null));

/** Buttons of which one is pressed. `options` maps values to labels. */
export const choice = (label, options, chosen, choose) =>
  h("div.choice", { role: "group", "aria-label": label },
    Object.entries(options).map(([value, text]) =>
      h("button", { "aria-pressed": value === chosen, onclick: () => choose(value) }, text)));

/** A column is [heading, row => cell, classes]: `.number` aligns right, `.wide` hides on a phone. */
export const table = (columns, rows) =>
  h("div.scroll", h("table",
    h("thead", h("tr", columns.map(([heading, , classes = ""]) => h(`th${classes}`, { scope: "col" }, heading)))),
    h("tbody", rows.map((row) => h("tr", columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row))))))));

const clipboard = { text: null };

export function copyButton(label, text) {
  async function copy() {
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else {
      // Browsers withhold the clipboard object from plain HTTP, which is usual on an office network.
      document.addEventListener("copy", (event) => {
        event.clipboardData.setData("text/plain", text);
        event.preventDefault();
      }, { once: true });
      document.execCommand("copy");
    }
    update(clipboard, { text });
    setTimeout(() => update(clipboard, { text: null }), 2000);
  }
  return h("button", { onclick: copy, "aria-live": "polite" }, clipboard.text === text ? "Copied" : label);
}

export const snippet = (text, label = "Copy") => h("div.snippet", h("pre", text), copyButton(label, text));
