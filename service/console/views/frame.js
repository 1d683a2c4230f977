// What surrounds the panels: the header, the banners and the welcome.

import { byId, setText } from "../elements.js";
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

  function render({ model, review }) {
    byId("uploading").hidden = !session.started || Boolean(session.job);
    byId("welcome").hidden = byId("uploading").hidden || Boolean(review);
    main.hidden = document.querySelector("footer").hidden = !review;
    main.setAttribute(
      "aria-busy",
      Boolean(review && !review.error && !(model && review.isAnsweredBy(model))),
    );

    const touched = session.uploads.reviews.filter((each) => each.touched).length;
    byId("download").disabled = touched === 0;
    setText(byId("download"), `Download corrections${touched ? ` (${touched})` : ""}`);

    if (!model) return;
    const { model: kind, backend, example, job } = model.description;
    const sizes = [count(model.classes.length, "class"), count(model.concepts.size, "concept")];
    const facts = [job?.name, kind, ...sizes, backend, model.id.slice(0, 8)];
    setText(byId("model"), facts.filter(Boolean).join(" · "));
    byId("example").hidden = !example;
    setText(
      byId("example"),
      `This is the packaged example “${example}”. Set GCBM_MODEL to serve your own bundle.`,
    );
  }

  return { render };
}
