// What other reviewers have said of the image, and the settling of what they disagree on.

import { byId, html } from "../elements.js";
import { listOf } from "../format.js";
import { CLASS, same } from "../sheet.js";

const nameOf = ({ reviewer, own }) => (own ? "you" : (reviewer?.replace(/^unnamed-(\w{4})\w+$/, "someone unnamed ($1)") ?? "someone unnamed"));

export function othersView(session) {
  const panel = byId("others");
  let shown;

  function said(model, sheet, reviewer, answers) {
    const how = (topic) => (sheet.opinions(topic).some((each) => each.reviewer === reviewer && each.settles) ? " (in settling)" : "");
    const part = ([topic, value]) => `${topic === CLASS ? "" : `${model.title(topic)}: `}${model.valueTitle(topic, value)}${how(topic)}`;
    return html("p", {}, html("b", {}, nameOf({ reviewer })), " said ", [...answers].map(part).join(" · "));
  }

  function difference(model, sheet, topic) {
    const [opinions, isOpen] = [sheet.opinions(topic), sheet.conflicts.includes(topic)];
    const firsts = opinions.filter((each) => each === opinions.find(({ value }) => same(value, each.value)));
    const settle = (value) => () => session.edit((edited) => edited.settle(topic, value));
    const choice = ({ value }) => {
      const backers = opinions.filter((each) => same(each.value, value));
      const stands = !isOpen && backers.some(({ overruled }) => !overruled);
      const text = `${model.valueTitle(topic, value)} (${listOf(backers.map(nameOf))})`;
      return html("button", { onclick: settle(value), "aria-pressed": stands }, text);
    };
    const heading = `${isOpen ? "Reviewers disagree on" : "Settled:"} ${model.title(topic)}`;
    return html(
      "div",
      { class: `difference row note ${isOpen ? "warning" : ""}`, role: "group", "aria-label": heading },
      html("span", {}, isOpen ? `${heading}. Settle it:` : heading),
      ...firsts.map(choice),
      html("button", { onclick: settle(undefined), "aria-pressed": !isOpen && sheet.isBlank(topic) }, "Leave blank"),
    );
  }

  return ({ model, review }) => {
    const sheet = review?.sheet;
    const others = [...(sheet?.others ?? [])];
    // Made anew only when it differs, so that a button doesn't vanish between a press and its release.
    const content = [sheet?.sha256, others.map(([name, answers]) => [name, [...answers]])];
    content.push(sheet?.differences.map((topic) => [topic, sheet.opinions(topic), sheet.isBlank(topic)]));
    if (same(content, shown)) return;
    shown = content;
    const parts = others.map(([reviewer, answers]) => said(model, sheet, reviewer, answers));
    panel.replaceChildren(...parts, ...(sheet?.differences ?? []).map((topic) => difference(model, sheet, topic)));
    panel.hidden = panel.children.length === 0;
  };
}
