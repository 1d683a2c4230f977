// Asking for the API key.

import { byId } from "../elements.js";

export function askKey(wasWrong) {
  const [dialog, input] = [byId("key-dialog"), byId("key")];
  byId("key-hint").textContent = wasWrong ? "That key was refused." : "It is kept until you close this tab.";
  input.value = "";
  dialog.showModal();
  return new Promise((resolve) => {
    // Nothing works without the key, so Escape doesn't put the question off.
    dialog.onclose = () => (input.value.trim() ? resolve(input.value.trim()) : dialog.showModal());
  });
}
