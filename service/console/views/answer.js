// The image, and the classes that the model gives it.

import { byId, html, setText } from "../elements.js";
import { novelty, percent } from "../format.js";

const REASONS = new Map([
  ["novel", "unlike the training images"],
  ["low_confidence", "low confidence"],
]);

export function answerView(session) {
  const [image, failure] = [byId("image"), byId("failure")];
  image.onload = image.onerror = (event) => {
    image.hidden = event.type === "error";
    byId("no-image").hidden = !image.hidden;
  };
  image.onclick = () =>
    document.fullscreenElement ? document.exitFullscreen() : image.requestFullscreen?.();
  failure.querySelector("button").onclick = () => session.update(session.selected);

  function render({ review, answer }) {
    if (!review) return;
    if (image.getAttribute("src") !== review.url) {
      image.src = review.url;
      // A job's image is a file already, and what the browser has may be a conversion of it.
      const link = { href: review.url, download: review.path.split("/").at(-1) };
      Object.assign(byId("file"), session.job ? { title: review.path } : link);
      setText(byId("file"), review.path);
    }
    failure.hidden = !review.error || session.unsaved.includes(review); // The banner tells of those.
    setText(failure.querySelector("span"), review.error ?? "");

    setText(byId("label"), answer?.label ?? (review.error ? "No answer" : "Predicting…"));
    setText(byId("confidence"), answer ? percent(answer.confidence) : "");
    setText(byId("answer-echo"), answer ? `${percent(answer.confidence)} ${answer.label}` : "");
    setText(byId("earlier"), answer && review.answered.size > 0 ? earlier(review.first, answer) : "");
    showTriage(answer);
    byId("classes").replaceChildren(...(answer?.classes ?? []).map(classRow));
  }

  return { render };
}

/** A model that was never calibrated has no novelty and marks nothing, which is no assurance. */
function showTriage(answer) {
  if (answer) byId("triage").hidden = answer.novelty === null;
  const reason = answer && (REASONS.get(answer.review_reason) ?? answer.review_reason);
  byId("flag").className = answer?.needs_review ? "raised" : "";
  setText(byId("flag"), answer ? (answer.needs_review ? `Needs review: ${reason}` : "No review needed") : "");
  setText(byId("novelty"), answer && answer.novelty !== null ? novelty(answer.novelty) : "");
}

function earlier({ label, confidence }, answer) {
  return `before your checks: ${label === answer.label ? "" : `${label}, `}${percent(confidence)}`;
}

function classRow({ name, probability }) {
  const share = html("span", { class: "number" }, percent(probability));
  return html("li", { "--share": probability, title: name }, html("span", { class: "name" }, name), share);
}
