// Who is reviewing, and whether the service has their edits.

import { byId, setText } from "../elements.js";
import { count } from "../format.js";

export function savingView(session) {
  const [name, blind, state] = [byId("reviewer"), byId("blind"), byId("save-state")];
  let named = false;

  name.onchange = blind.onchange = () => session.readAs(name.value.trim(), blind.checked);
  name.addEventListener("keydown", (event) => event.key === "Enter" && name.blur());
  byId("save-again").onclick = () => session.saveAll().then(() => session.refresh());
  addEventListener("beforeunload", (event) => session.unsaved.length > 0 && event.preventDefault());
  addEventListener("focus", () => session.saves && session.refresh());

  return ({ model }) => {
    byId("saving").hidden = !session.saves;
    if (!session.saves) return;
    const { job } = model.description;
    if (!named) {
      [name.value, blind.checked] = [session.reading.name, session.reading.blind];
      state.title = job ? `To ${job.table}` : "To the service’s feedback store";
      named = true;
    }
    const { unsaved } = session;
    const failed = unsaved.filter(({ failure }) => failure);
    const { table_behind: isBehind, table_problem: problem } = session.job?.progress ?? {};
    byId("not-saved").hidden = failed.length === 0 && !problem;
    byId("save-again").hidden = failed.length === 0;
    setText(
      byId("not-saved").querySelector("span"),
      failed.length > 0
        ? `Your edits of ${count(failed.length, "image")} are not saved. ${failed[0].failure}`
        : `The table is out of date. ${problem} Your decisions are in the store, and go into it once it can be written.`,
    );
    const waiting = unsaved.length > 0 || isBehind;
    setText(state, failed.length > 0 || problem ? "Not saved" : waiting ? "Saving…" : session.hasSaved ? "Saved" : "Autosave");
  };
}
