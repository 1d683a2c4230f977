// Who is reviewing, and whether the service has their edits.

import { byId, setText } from "../elements.js";
import { count } from "../format.js";

const NAME_STORE = "gcbm-reviewer";

export function savingView(session) {
  const [name, state, retry] = [byId("reviewer"), byId("save-state"), byId("save-again")];
  let named = false;

  name.oninput = () => localStorage.setItem(NAME_STORE, (session.reviewer = name.value.trim()));
  name.onkeydown = (event) => event.key === "Enter" && name.blur();
  retry.onclick = () => session.unsaved.forEach((review) => session.update(review));
  addEventListener("beforeunload", (event) => session.unsaved.length > 0 && event.preventDefault());

  function render({ model }) {
    byId("saving").hidden = !session.saves;
    if (!session.saves) return;
    if (!named) {
      const { job } = model.description;
      name.value = session.reviewer = job?.reviewer ?? localStorage.getItem(NAME_STORE) ?? "";
      state.title = job ? `To ${job.table}` : "To the service’s feedback store";
      named = true;
    }
    const { unsaved } = session;
    const failed = unsaved.filter((review) => review.error);
    byId("not-saved").hidden = failed.length === 0;
    if (failed.length > 0) {
      const edits = `Your edits of ${count(failed.length, "image")} are not saved.`;
      setText(byId("not-saved").querySelector("span"), `${edits} ${failed[0].error}`);
    }
    const done = session.source.reviews.some((review) => review.touched) ? "Saved" : "Autosave";
    setText(state, failed.length > 0 ? "Not saved" : unsaved.length > 0 ? "Saving…" : done);
  }

  return { render };
}
