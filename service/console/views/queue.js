// The list of images.

import { byId, html, setText } from "../elements.js";
import { novelty, percent } from "../format.js";
import { NO_CLASS } from "../sheet.js";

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
      const thumbnail = html("img", { loading: "lazy", decoding: "async", alt: "" });
      const [label, detail] = [html("strong"), html("small")];
      const button = html("button", { title: review.path, onclick: () => session.select(review) });
      button.append(thumbnail, label, detail);
      items.set(review, { row: html("li", {}, button), button, thumbnail, label, detail });
    }
    return items.get(review);
  }

  function render({ model, review: selected }) {
    const { source } = session;
    const { listed } = source;
    const focused = list.contains(document.activeElement);
    let place = list.firstChild;
    for (const review of listed) {
      const { row, button, thumbnail, label, detail } = itemOf(review);
      if (row === place) place = row.nextSibling;
      else list.insertBefore(row, place);
      const before = review.first ?? review.row;
      if (review.thumbnail && !thumbnail.src) thumbnail.src = review.thumbnail;
      setText(label, title(model, review, session.lacksRegion(review) ? "Needs a region" : "Waiting…"));
      setText(detail, `${before ? `${doubt(before, review.answers.size > 0)} · ` : ""}${review.path}`);
      const unresolved = review.error ? "failed" : (before?.review_reason ?? "");
      button.className = review.status === "open" ? unresolved : review.status;
      button.setAttribute("aria-current", review === selected);
      button.tabIndex = review === selected ? 0 : -1;
    }
    while (list.children.length > listed.length) list.lastChild.remove(); // The page that was turned.
    if (selected && focused) itemOf(selected).button.focus({ preventScroll: true });
    if (selected && selected !== shown) itemOf(selected).row.scrollIntoView({ block: "nearest", inline: "nearest" });
    shown = selected;
    setText(byId("progress"), progress(source.counts));
  }

  return { render };
}

function title(model, { sheet, trueClass, answer, row, error }, wait) {
  const listed = row?.decision?.none_of_these ? NO_CLASS : row?.decision?.label;
  const name = (sheet ? trueClass : listed) ?? (error && !answer ? null : (answer ?? row)?.label) ?? null;
  return name === null ? (error ? "Failed" : wait) : model.classTitle(name);
}

function progress({ total, done, waiting, conflicts }) {
  if (waiting) return `Predicting ${waiting} more…`;
  const contested = conflicts ? `, ${conflicts.toLocaleString("en")} to settle` : "";
  return `${done.toLocaleString("en")} of ${total.toLocaleString("en")} reviewed${contested}`;
}

/** The number that gave an image its place. */
function doubt(before, corrected) {
  if (before.review_reason === "novel") return novelty(before.novelty);
  return `${corrected ? "was " : ""}${percent(before.confidence)}`;
}
