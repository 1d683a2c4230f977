// Why the label and not the runner-up: a line for each group, and the answers that would turn it.
// For a model that can't contrast two classes, the concepts that pull most for the label and against it.

import { byId, html, setText } from "../elements.js";
import { count, signed } from "../format.js";

const LINES = 4;
const PULLS = 3;
/** By the least share of the two logits' difference. */
const STRENGTHS = [
  [2, "strongly favours"],
  [0.5, "favours"],
  [0.05, "slightly favours"],
];

export function reasonsView(session, reveal) {
  let shown;

  function line(concepts, finding, contribution, effect) {
    const kind = `row spread ${contribution < 0 ? "against" : ""}`;
    const attributes = { class: kind, title: signed(contribution), onclick: () => reveal(concepts) };
    return html("button", attributes, html("span", {}, finding), html("b", {}, effect));
  }

  function contrasted(model, { label, contrast }) {
    const classes = [label, contrast.class].map((name) => model.classTitle(name));
    const lines = contrast.groups.map(({ name, present, contribution }) => {
      const [, verb] = STRENGTHS.find(([least]) => Math.abs(contribution) >= least) ?? [];
      const { concepts } = model.questions.find((question) => question.name === name);
      const effect = verb ? `${verb} ${classes[contribution < 0 ? 1 : 0]}` : "favours neither";
      return line(concepts, model.finding(name, present), contribution, effect);
    });
    const said = ({ name, value }) => `${model.title(name)}: ${model.valueTitle(name, value === true ? 1 : value || 0)}`;
    const turn = contrast.flips.length > 0 ? contrast.flips.map(said).join("; ") : "none of the answers tried";
    const flips = `${contrast.only_if_trusted ? "At your word, it" : "It"} would be ${classes[1]} with ${turn}.`;
    return { title: `Why ${classes[0]}, and not ${classes[1]}`, lines: lines.splice(0, LINES), weaker: lines, flips };
  }

  function pulling(model, { concepts }) {
    const ranked = concepts.filter(({ contribution }) => Math.abs(contribution) >= 0.005);
    ranked.sort((a, b) => Math.abs(b.contribution) - Math.abs(a.contribution));
    const most = (sign) => ranked.filter(({ contribution }) => sign * contribution > 0).slice(0, PULLS);
    const lines = [1, -1].flatMap(most).map(({ name, probability, contribution }) => {
      // An absent concept pulls too, and must not read as present.
      const finding = `${probability < 0.5 ? "not " : ""}${model.concepts.get(name).title}`;
      return line([name], finding, contribution, signed(contribution));
    });
    return { title: "Most for and against", lines };
  }

  return ({ model, answer }) => {
    if (answer === shown) return;
    shown = answer;
    byId("reasons").hidden = !answer;
    if (!answer) return;
    const reasons = model.description.contrasts ? answer.contrast && contrasted(model, answer) : pulling(model, answer);
    const { title = "Why", lines = [], weaker = [], flips = "" } = reasons ?? {};
    setText(byId("reasons-title"), title);
    byId("findings").replaceChildren(...lines);
    byId("weaker").hidden = weaker.length === 0;
    setText(byId("weaker").firstElementChild, count(weaker.length, "weaker finding"));
    byId("weaker").lastElementChild.replaceChildren(...weaker);
    setText(byId("flips"), flips);
  };
}
