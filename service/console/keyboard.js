// The shortcuts that work anywhere on the page. The concept list has its own keys besides.

import { byId } from "./elements.js";

export function listenForKeys(session) {
  const shortcuts = new Map([
    ["j", () => session.step(1)],
    ["k", () => session.step(-1)],
    ["a", () => (document.fullscreenElement ? document.exitFullscreen() : session.accept())], // Not unseen.
    ["u", () => session.undo()],
    ["c", () => byId("class-search").select()],
    ["r", () => byId("region-form").hidden || byId("box").select()],
    ["w", () => byId("doubt").hidden || session.toggleTrust()],
    ["s", () => byId("suggestions").querySelector("button")?.click()],
    ["/", () => byId("filter").select()],
  ]);
  document.addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.altKey || event.target.closest("input:not([type=checkbox]), select, dialog")) return;
    const key = event.key.toLowerCase();
    const undoing = key === "z" && !event.shiftKey;
    const shortcut = shortcuts.get(event.ctrlKey || event.metaKey ? undoing && "u" : key);
    if (!shortcut || !session.selected || (event.repeat && key === "a")) return;
    event.preventDefault();
    shortcut();
  });
}
