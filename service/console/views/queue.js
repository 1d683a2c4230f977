// The list of images.

import { byId, html, setText } from "../elements.js";
import { percent } from "../format.js";
import { NO_CLASS } from "../review.js";

export function queueView(session) {
  const list = byId("queue");
  const items = new Map();
  let shown = null;

  list.onkeydown = (event) => {
    const offset = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    if (!offset) return;
    event.preventDefault();
    session.step(offset);
  };

  function itemOf(review) {
    if (!items.has(review)) {
      const thumbnail = html("img", { loading: "lazy", decoding: "async", alt: "", src: review.url });
      const [label, detail] = [html("strong"), html("small")];
      const button = html("button", { title: review.path, onclick: () => session.select(review) });
      button.append(thumbnail, label, detail);
      items.set(review, { row: html("li", {}, button), button, label, detail });
    }
    return items.get(review);
  }

  function render({ review: selected }) {
    const { reviews } = session;
    const focused = list.contains(document.activeElement);
    let place = list.firstChild;
    for (const review of reviews) {
      const { row, button, label, detail } = itemOf(review);
      if (row === place) place = row.nextSibling;
      else list.insertBefore(row, place);
      setText(label, title(review));
      const certainty =
        review.first && `${review.touched ? "was " : ""}${percent(review.first.confidence)} · `;
      setText(detail, `${certainty ?? ""}${review.path}`);
      button.className = review.error ? "failed" : review.touched ? "reviewed" : "";
      button.setAttribute("aria-current", review === selected);
      button.tabIndex = review === selected ? 0 : -1;
    }
    if (selected && focused) itemOf(selected).button.focus({ preventScroll: true });
    if (selected !== shown) itemOf(selected).row.scrollIntoView({ block: "nearest", inline: "nearest" });
    shown = selected;

    const waiting = reviews.filter((review) => !review.answer && !review.error).length;
    const reviewed = reviews.filter((review) => review.touched).length;
    setText(
      byId("progress"),
      waiting ? `Predicting ${waiting} more…` : `${reviewed} of ${reviews.length} reviewed`,
    );
  }

  return { render };
}

function title({ trueClass, answer, error }) {
  if (trueClass === NO_CLASS) return "None of the classes";
  return trueClass ?? answer?.label ?? (error ? "Failed" : "Waiting…");
}
