import { ApiError, call } from "../api.js";
import { el } from "../dom.js";
import { field, form, submitButton } from "../parts/forms.js";
import { notice } from "../parts/states.js";

export function signInScreen(enter, reason) {
  const key = el("input", { type: "password", name: "key", required: true, autocomplete: "current-password" });

  async function signIn() {
    await call("POST", "v1/session", { key: key.value.trim() }).catch(
      reword("That key is wrong, or has been revoked."),
    );
    // Read back, so that a cookie which the browser dropped is not taken for a sign-in.
    enter(await call("GET", "v1/session").catch(reword("This browser did not keep the sign-in. Allow cookies here.")));
  }

  return el(
    "main.sign-in",
    el(
      "div.card.stack",
      el("h1.brand", el("img", { src: "icon.svg", alt: "" }), "Faceleaf"),
      reason && el("div", { role: "alert" }, notice("warn", reason)),
      form(signIn, field("Your key", key), submitButton("Sign in")),
      el("p.muted.small", "No key? Ask whoever looks after Faceleaf. What you view and change is recorded."),
    ),
  );
}

function reword(message) {
  return (error) => {
    throw error.code === "unauthorized" ? new ApiError(401, "sign_in", message) : error;
  };
}
