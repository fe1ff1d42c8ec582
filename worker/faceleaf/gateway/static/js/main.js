// The console's start: the sign-in page or the shell, as the session has it.

import { call, gatewayEvents } from "./api.js";
import { fill } from "./dom.js";
import { chime } from "./parts/chime.js";
import { closeDialogs } from "./parts/dialog.js";
import { failure } from "./parts/states.js";
import { clearToasts, toastError } from "./parts/toast.js";
import { tabStorage } from "./place.js";
import { signInScreen } from "./screens/sign-in.js";
import { Shell } from "./shell.js";
import { keepTimesCurrent } from "./words.js";

const app = document.getElementById("app");
let shell = null;

async function start() {
  try {
    enter(await call("GET", "v1/session"));
  } catch (error) {
    // After too many wrong keys from one address, an ended sign-in gets 429.
    if (error.status === 401 || error.status === 429) showSignIn();
    else fill(app, failure(error, start));
  }
}

function enter(session) {
  shell = new Shell(session, signOut);
  fill(app, shell.element);
  shell.follow();
}

function showSignIn(reason) {
  shell?.close();
  shell = null;
  closeDialogs();
  clearToasts();
  tabStorage.clear();
  document.title = "Sign in · Faceleaf";
  fill(app, signInScreen(enter, reason));
  app.querySelector("input").focus();
}

async function signOut() {
  try {
    await call("DELETE", "v1/session");
  } catch (error) {
    if (error.status !== 401) return toastError(error, "You are still signed in.");
  }
  history.replaceState(null, "", location.pathname); // the address may hold a name
  showSignIn();
}

gatewayEvents.addEventListener("signedout", () => {
  if (!shell) return;
  showSignIn("Your sign-in has ended, so no alerts are shown. Sign in again to go on.");
  chime(); // whoever relies on the sound must learn that it has stopped
});
addEventListener("hashchange", () => shell?.follow());
// A photo that misses its target would otherwise replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
}
keepTimesCurrent();
start();
