// Who is reviewing, and whether the service has their edits.

import { byId, setText } from "../elements.js";
import { count } from "../format.js";
import { keepReading } from "../reading.js";

export function savingView(session) {
  const [name, blind, state] = [byId("reviewer"), byId("blind"), byId("save-state")];
  let named = false;
  let hasSaved = false;

  name.oninput = blind.oninput = () => {
    session.reading = { reviewer: name.value.trim(), blind: blind.checked };
    keepReading(session.reading, session.job?.description);
  };
  name.onchange = blind.onchange = () => session.source.reload();
  name.addEventListener("keydown", (event) => event.key === "Enter" && name.blur());
  byId("save-again").onclick = () => session.unsaved.forEach((review) => session.update(review));
  addEventListener("beforeunload", (event) => session.unsaved.length > 0 && event.preventDefault());
  addEventListener("focus", () => session.saves && session.refresh());

  return ({ model }) => {
    byId("saving").hidden = !session.saves;
    if (!session.saves) return;
    const { job } = model.description;
    if (!named) {
      [name.value, blind.checked] = [session.reading.reviewer, session.reading.blind];
      state.title = job ? `To ${job.table}` : "To the service’s feedback store";
      named = true;
    }
    const { unsaved } = session;
    const failed = unsaved.filter((review) => review.error);
    const { table_behind: isBehind, table_problem: problem } = session.job?.progress ?? {};
    byId("not-saved").hidden = failed.length === 0 && !problem;
    byId("save-again").hidden = failed.length === 0;
    setText(
      byId("not-saved").querySelector("span"),
      failed.length > 0
        ? `Your edits of ${count(failed.length, "image")} are not saved. ${failed[0].error}`
        : `The table is out of date. ${problem} Your decisions are in the store, and go into it once it can be written.`,
    );
    hasSaved ||= session.source.reviews.some((review) => review.sheet?.ownRevision > 0);
    const waiting = unsaved.length > 0 || isBehind;
    setText(state, failed.length > 0 || problem ? "Not saved" : waiting ? "Saving…" : hasSaved ? "Saved" : "Autosave");
  };
}
