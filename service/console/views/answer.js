// The image, and the classes that the model gives it.

import { byId, html, setText } from "../elements.js";
import { percent } from "../format.js";

export function answerView(session) {
  const [picture, failure] = [byId("picture"), byId("failure")];
  picture.onload = picture.onerror = (event) => {
    picture.hidden = event.type === "error";
    byId("no-picture").hidden = !picture.hidden;
  };
  picture.onclick = () =>
    document.fullscreenElement ? document.exitFullscreen() : picture.requestFullscreen?.();
  failure.querySelector("button").onclick = () => session.update(session.selected);

  function render({ review, answer }) {
    if (!review) return;
    if (picture.src !== review.url) {
      picture.src = review.url;
      Object.assign(byId("file"), { href: review.url, download: review.path.split("/").at(-1) });
      setText(byId("file"), review.path);
    }
    failure.hidden = !review.error;
    setText(failure.querySelector("span"), review.error ?? "");

    setText(byId("label"), answer?.label ?? (review.error ? "No answer" : "Predicting…"));
    setText(byId("confidence"), answer ? percent(answer.confidence) : "");
    setText(byId("answer-echo"), answer ? `${percent(answer.confidence)} ${answer.label}` : "");
    setText(byId("earlier"), answer && review.answered.size > 0 ? earlier(review.first, answer) : "");
    byId("classes").replaceChildren(...(answer?.classes ?? []).map(classRow));
  }

  return { render };
}

function earlier({ label, confidence }, answer) {
  return `before your checks: ${label === answer.label ? "" : `${label}, `}${percent(confidence)}`;
}

function classRow({ name, probability }) {
  const share = html("span", { class: "number" }, percent(probability));
  return html("li", { "--share": probability, title: name }, html("span", { class: "name" }, name), share);
}
