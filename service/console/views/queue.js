// The list of images, and the pages of a batch job's.

import { byId, html, setEnabled, setText } from "../elements.js";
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
  const turn = (pages) => session.job.show(session.job.first + pages * session.job.description.page_rows);
  byId("earlier-page").onclick = () => turn(-1);
  byId("later-page").onclick = () => turn(1);

  function itemOf(review) {
    if (!items.has(review)) {
      const thumbnail = html("img", { loading: "lazy", decoding: "async", alt: "" });
      const [label, detail] = [html("strong", { class: "clipped" }), html("small", { class: "clipped quiet" })];
      const button = html("button", { title: review.path, onclick: () => session.select(review) });
      button.append(thumbnail, label, detail);
      items.set(review, { row: html("li", {}, button), button, thumbnail, label, detail });
    }
    return items.get(review);
  }

  return ({ model, review: selected }) => {
    const { source } = session;
    const { listed } = source;
    const focused = list.contains(document.activeElement);
    let slot = list.firstChild;
    for (const review of listed) {
      const { row, button, thumbnail, label, detail } = itemOf(review);
      if (row === slot) slot = row.nextSibling;
      else list.insertBefore(row, slot);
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
    showPager(session.job);
  };
}

function showPager(job) {
  byId("pager").hidden = !job?.listed.length || job.description.rows <= job.description.page_rows;
  if (byId("pager").hidden) return;
  const last = job.first + job.listed.length;
  setText(byId("page"), `${(job.first + 1).toLocaleString("en")}–${last.toLocaleString("en")}`);
  setEnabled(byId("earlier-page"), job.first > 0);
  setEnabled(byId("later-page"), last < job.description.rows);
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

/** The number that gave an image its rank. */
function doubt(before, corrected) {
  if (before.review_reason === "novel") return novelty(before.novelty);
  return `${corrected ? "was " : ""}${percent(before.confidence)}`;
}
