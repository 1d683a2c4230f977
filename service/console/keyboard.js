// The shortcuts that work anywhere on the page. The concept list has its own keys besides.

import { byId } from "./elements.js";

export function listenForKeys(session) {
  const shortcuts = new Map([
    ["j", () => session.step(1)],
    ["k", () => session.step(-1)],
    ["a", () => session.accept()],
    ["u", () => byId("undo").click()],
    ["s", () => byId("suggestions").querySelector("button")?.click()],
    ["/", () => byId("filter").select()],
  ]);
  document.addEventListener("keydown", (event) => {
    if (event.altKey || event.target.closest("input, select, dialog")) return;
    const key = event.key.toLowerCase();
    const undoing = key === "z" && !event.shiftKey;
    const shortcut = shortcuts.get(event.ctrlKey || event.metaKey ? undoing && "u" : key);
    if (!shortcut || (event.repeat && key === "a")) return;
    event.preventDefault();
    shortcut();
  });
}
