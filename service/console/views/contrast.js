// Why the label and not the runner-up: a line for each group, and the answers that would turn it.

import { byId, html, setText } from "../elements.js";
import { count, signed } from "../format.js";

const LINES = 4;
/** By the least share of the two logits' difference. */
const STRENGTHS = [
  [2, "strongly favours"],
  [0.5, "favours"],
  [0.05, "slightly favours"],
];

export function contrastView(session, reveal) {
  let shown;

  function line(model, classes, { name, present, contribution }) {
    const [, verb] = STRENGTHS.find(([least]) => Math.abs(contribution) >= least) ?? [];
    const { concepts } = model.questions.find((question) => question.name === name);
    return html(
      "button",
      { class: contribution < 0 ? "against" : "", title: signed(contribution), onclick: () => reveal(concepts) },
      html("span", {}, model.finding(name, present)),
      html("b", {}, verb ? `${verb} ${classes[contribution < 0 ? 1 : 0]}` : "favours neither"),
    );
  }

  function render({ model, answer }) {
    if (answer === shown) return;
    shown = answer;
    byId("contrast").hidden = !answer || !model.description.contrasts;
    const { groups = [], flips = [], class: other } = answer?.contrast ?? {};
    const classes = other === undefined ? null : [answer.label, other].map((name) => model.classTitle(name));
    const lines = groups.map((group) => line(model, classes, group));
    setText(byId("contrast-title"), classes ? `Why ${classes[0]}, and not ${classes[1]}` : "Why");
    byId("findings").replaceChildren(...lines.slice(0, LINES));
    byId("weaker").hidden = lines.length <= LINES;
    setText(byId("weaker").firstElementChild, count(lines.length - LINES, "weaker finding"));
    byId("weaker").lastElementChild.replaceChildren(...lines.slice(LINES));
    const said = ({ name, value }) => `${model.title(name)}: ${model.valueTitle(name, value === true ? 1 : value || 0)}`;
    const turn = flips.length > 0 ? `with ${flips.map(said).join("; ")}` : "with none of the answers tried";
    const lead = answer?.contrast?.only_if_trusted ? "At your word, it" : "It";
    setText(byId("flips"), classes ? `${lead} would be ${classes[1]} ${turn}.` : "");
  }

  return { render };
}
