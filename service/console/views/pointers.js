// Short cuts into the concept list: the strongest reasons for and against, and what to check next.

import { byId, html } from "../elements.js";
import { signed } from "../format.js";

const REASONS = 3;

export function pointersView(session, reveal) {
  let shown;

  function reason({ name, probability, contribution }) {
    // An absent concept pulls too, and must not read as present.
    const title = `${probability < 0.5 ? "not " : ""}${session.model.concepts.get(name).title}`;
    const pull = html("b", { class: "number" }, signed(contribution));
    return html(
      "button",
      { title, onclick: () => reveal([name]) },
      html("span", { class: "name" }, title),
      pull,
    );
  }

  function suggestion({ name, concepts }) {
    return html("button", { class: "chip", title: name, onclick: () => reveal(concepts) }, session.model.title(name));
  }

  function render({ review, answer }) {
    if (answer === shown) return;
    shown = answer;
    for (const [id, sign] of [
      ["for", 1],
      ["against", -1],
    ]) {
      const pulling = (answer?.concepts ?? []).filter(({ contribution }) => sign * contribution >= 0.005);
      pulling.sort((a, b) => sign * (b.contribution - a.contribution));
      byId(id).replaceChildren(...pulling.slice(0, REASONS).map(reason));
    }
    byId("reasons").hidden = !answer || session.model.description.contrasts;
    const chips = (answer?.suggestions ?? []).filter(({ worthwhile }) => worthwhile).map(suggestion);
    const wereAsked = answer && answer !== review.first;
    const lead = chips.length > 0 ? "Check next" : wereAsked ? "No further check is worth making." : "";
    byId("suggestions").replaceChildren(html("span", { class: "quiet" }, lead), ...chips);
  }

  return { render };
}
