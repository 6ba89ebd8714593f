// Asking for the token, and taking one from the address that the command printed.

import { keepToken } from "./api.js";
import { h } from "./dom.js";

/** A fragment is never sent to a server, and this one leaves the address at once. */
export function takeTokenFromAddress() {
  const token = location.hash.match(/^#token=(.+)$/)?.[1];
  if (!token) return false;
  keepToken(token);
  history.replaceState(null, "", "#/");
  return true;
}

export function signInForm(refusal, then) {
  const input = h("input", {
    type: "password",
    "aria-label": "Token",
    autocomplete: "current-password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(input.value);
    then();
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "This dashboard needs its token"),
    h("p.muted", "It is the value of ROLLBOOK_DASHBOARD_TOKEN, or else the command printed it."),
    refusal && h("p.notice.bad", { role: "alert" }, refusal),
    h("div.controls", input, h("button", "Open")),
  );
}
