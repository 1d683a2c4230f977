// What surrounds the panels: the header, the banners and the welcome.

import { byId, setText, showText } from "../elements.js";
import { count } from "../format.js";

export function frameView(session) {
  const notice = byId("notice");
  notice.querySelector("button").onclick = () => (notice.hidden = true);
  session.addEventListener("notice", (event) => {
    notice.hidden = false;
    notice.querySelector("span").textContent = event.detail;
  });

  const main = document.querySelector("main");
  for (const act of ["pointerdown", "focusin", "wheel"]) {
    main.addEventListener(act, () => session.uploads.stay(), { passive: true });
  }

  return ({ model, review }) => {
    byId("uploading").hidden = !session.started || Boolean(session.job);
    byId("welcome").hidden = byId("uploading").hidden || Boolean(review);
    main.hidden = document.querySelector("footer").hidden = !review;
    main.setAttribute(
      "aria-busy",
      Boolean(review && !review.error && !session.lacksRegion(review) && !(model && review.isAnsweredBy(model))),
    );

    const decided = session.uploads.decided.length;
    byId("download").disabled = decided === 0;
    setText(byId("download"), `Download corrections${decided ? ` (${decided})` : ""}`);

    if (!model) return;
    byId("image-picker").accept = ["image/*", ...model.description.image_suffixes].join();
    const { total, done } = session.source.counts;
    byId("finished").hidden = total === 0 || done < total || session.unsaved.length > 0;
    const table = session.job?.description.table;
    const next = table ? `The corrections go to ${table}.` : session.saves ? "" : "Download the corrections to keep them.";
    setText(byId("finished"), `Finished: every image has been reviewed. ${next}`);
    const { model: kind, backend, example, job } = model.description;
    const sizes = [count(model.classes.length, "class"), count(model.concepts.size, "concept")];
    const facts = [job?.name, kind, ...sizes, backend, model.id.slice(0, 8)];
    setText(byId("model"), facts.filter(Boolean).join(" · "));
    const hint = "Set GCBM_MODEL to serve your own bundle.";
    showText(byId("example"), example && `This is the packaged example “${example}”. ${hint}`);
  };
}
