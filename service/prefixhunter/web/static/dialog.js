// Asking before an action, and saying why one failed.

import { forgetAnswers, request, saveToken } from "./api.js";
import { h } from "./dom.js";
import { capital } from "./format.js";
import { note } from "./widgets.js";

const NAME_KEY = "prefixhunter.who";
const dialog = document.getElementById("dialog");

export const field = (label, control) => h("label.field", h("span", label), control);

/** A form that calls `submit` with its values, and shows what that throws. */
function form(title, body, verb, submit, cancel) {
  async function onsubmit(event) {
    event.preventDefault();
    const { currentTarget: element, submitter } = event;
    const problem = element.querySelector(".problem");
    problem.textContent = "";
    submitter.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(element)));
      dialog.close();
      forgetAnswers();
      dispatchEvent(new Event("acted"));
    } catch (error) {
      problem.textContent = capital(error.message);
    }
    submitter.disabled = false;
  }
  return h("form.stack", { onsubmit },
    h("h1", { id: "question" }, title), body, h("p.problem", { role: "alert" }),
    h("div.tools", cancel && h("button", { type: "button", onclick: cancel }, "Cancel"), h("button.primary", verb)));
}

function ask(title, body, verb, submit) {
  dialog.replaceChildren(form(title, body, verb, submit, () => dialog.close()));
  dialog.showModal();
}

export function inform(title, body) {
  dialog.replaceChildren(h("div.stack", h("h1", { id: "question" }, title), body, h("div.tools", h("button", { onclick: () => dialog.close() }, "Close"))));
  dialog.showModal();
}

function tokenForm(role, access = {}) {
  const body = [
    note(`Enter the ${role === "read" ? "read or admin" : "admin"} token. Unless they were set in the configuration, the tokens are in the tokens folder of the service's state folder.`),
    field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" })),
    h("label", h("input", { name: "lasting", type: "checkbox" }), " Stay signed in on this device"),
  ];
  async function submit({ token, lasting }) {
    // A header cannot carry other characters, and no token has them.
    const plausible = /^[!-~]+$/.test(token.trim());
    const { roles } = plausible ? await (await request("GET", "access", null, token.trim())).json() : { roles: [] };
    if (!roles.includes(role)) throw new Error(roles.length ? `That is the ${roles[0]} token.` : "That token is not known here.");
    saveToken(token.trim(), lasting);
    // The buttons on screen hold this object until the next refresh.
    access.roles = roles;
  }
  return [body, "Sign in", submit];
}

export const signIn = () => h("div.card.sign-in", form("Sign in", ...tokenForm("read")));

/** A click handler that runs `action` for an admin, and asks anyone else to sign in as one. */
export const asAdmin = (access, action) => () =>
  access.roles.includes("admin") ? action() : ask("This needs the admin token", ...tokenForm("admin", access));

/** Ask who and why, which the service records with the action. */
export function askReason(title, body, verb, submit) {
  ask(title, [
    body,
    field("Your name", h("input", { name: "who", maxlength: 200, value: localStorage.getItem(NAME_KEY) })),
    field("Note", h("input", { name: "why", maxlength: 2000 })),
  ], verb, (values) => {
    localStorage.setItem(NAME_KEY, values.who);
    return submit(values);
  });
}

/** Run an action that needs no question. If it fails, say why and offer it again. */
export async function attempt(action) {
  try {
    await action();
    dispatchEvent(new Event("acted"));
  } catch (error) {
    ask("That did not work", note(capital(error.message)), "Try again", action);
  }
}
