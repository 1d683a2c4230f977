// The list of images.

import { byId, html, setText } from "../elements.js";
import { novelty, percent } from "../format.js";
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
      const thumbnail = html("img", { loading: "lazy", decoding: "async", alt: "", src: review.thumbnail });
      const [label, detail] = [html("strong"), html("small")];
      const button = html("button", { title: review.path, onclick: () => session.select(review) });
      button.append(thumbnail, label, detail);
      items.set(review, { row: html("li", {}, button), button, label, detail });
    }
    return items.get(review);
  }

  function render({ review: selected }) {
    const { source } = session;
    const { listed } = source;
    const focused = list.contains(document.activeElement);
    let place = list.firstChild;
    for (const review of listed) {
      const { row, button, label, detail } = itemOf(review);
      if (row === place) place = row.nextSibling;
      else list.insertBefore(row, place);
      const before = review.first ?? review.scored;
      setText(label, title(review));
      setText(detail, `${before ? `${doubt(before, review.touched)} · ` : ""}${review.path}`);
      const mark = session.isReviewed(review) ? "reviewed" : (before?.review_reason ?? "");
      button.className = review.error ? "failed" : mark;
      button.setAttribute("aria-current", review === selected);
      button.tabIndex = review === selected ? 0 : -1;
    }
    while (list.children.length > listed.length) list.lastChild.remove(); // The page that was turned.
    if (selected && focused) itemOf(selected).button.focus({ preventScroll: true });
    if (selected !== shown) itemOf(selected).row.scrollIntoView({ block: "nearest", inline: "nearest" });
    shown = selected;
    setText(byId("progress"), source.progress);
  }

  return { render };
}

function title({ trueClass, answer, scored, error }) {
  if (trueClass === NO_CLASS) return "None of the classes";
  return trueClass ?? (answer ?? scored)?.label ?? (error ? "Failed" : "Waiting…");
}

/** The number that gave an image its place. */
function doubt(before, touched) {
  if (before.review_reason === "novel") return novelty(before.novelty);
  return `${touched ? "was " : ""}${percent(before.confidence)}`;
}
