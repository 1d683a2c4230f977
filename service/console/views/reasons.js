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

export function reasonsView(session, reveal) {
  let shown;

  /** A line that is about some `concepts` leads to them. */
  function line(classes, finding, contribution, concepts) {
    const [, verb] = STRENGTHS.find(([least]) => Math.abs(contribution) >= least) ?? [];
    const effect = verb ? `${verb} ${classes[contribution < 0 ? 1 : 0]}` : "favours neither";
    const attributes = { class: `row spread ${verb && contribution < 0 ? "against" : ""}`, title: signed(contribution) };
    const parts = [html("span", {}, finding), html("b", {}, effect)];
    return concepts ? html("button", { ...attributes, onclick: () => reveal(concepts) }, ...parts) : html("p", attributes, ...parts);
  }

  function contrasted(model, { label, contrast }) {
    const classes = [label, contrast.class].map((name) => model.classTitle(name));
    const lines = contrast.groups.flatMap((group) => {
      const { concepts } = model.questions.find((question) => question.name === group.name);
      return findings(model, group).map((each) => line(classes, ...each, concepts));
    });
    const besides = [
      ["What the checks imply of the rest", contrast.implied],
      ["The image, in case a check is wrong", contrast.unreplaced],
      ["How common each class is", contrast.prior],
      ["The leaning, so as to miss less", contrast.leaning],
    ].filter(([, contribution]) => Math.abs(contribution) >= STRENGTHS[1][0]);
    besides.push(["The image, outside the concepts", contrast.remainder]);
    return {
      title: `Why ${classes[0]}, and not ${classes[1]}`,
      lines: lines.splice(0, LINES),
      weaker: lines,
      besides: besides.map((each) => line(classes, ...each)),
      flips: turn(model, classes[1], contrast),
    };
  }

  /** One text with its pull, or two if a part of the group is checked. */
  function findings(model, { name, present, answered, given, given_contribution, because, contribution }) {
    const caption = (concept) => model.concepts.get(concept).caption;
    const said = Object.entries(given).map(([concept, holds]) => `${caption(concept)} ${holds ? "yes" : "no"}`);
    if (said.length === 0) {
      const more = answered ? " (checked)" : because ? `, or perhaps ${caption(because)}` : "";
      return [[model.finding(name, present) + more, contribution]];
    }
    const seen = present.filter((concept) => !Object.hasOwn(given, concept)).map(caption);
    return [
      [`${model.title(name)}: ${said.join(", ")} (checked)`, given_contribution],
      [`${model.title(name)}: ${seen.join(", ") || "no other"}`, contribution - given_contribution],
    ];
  }

  function turn(model, other, { flips, only_if_trusted }) {
    if (flips.length === 0) return only_if_trusted ? `At your word, it is ${other} already.` : `No answers were found that make it ${other}.`;
    const said = ({ name, value }) => `${model.title(name)}: ${model.valueTitle(name, value === true ? 1 : value || 0)}`;
    return `${only_if_trusted ? "At your word, it" : "It"} would be ${other} with ${flips.map(said).join("; ")}.`;
  }

  return ({ model, answer }) => {
    if (answer === shown) return;
    shown = answer;
    byId("reasons").hidden = !answer;
    if (!answer) return;
    const reasons = answer.contrast && contrasted(model, answer);
    const { title = "Why", lines = [], weaker = [], besides = [], flips = "" } = reasons ?? {};
    setText(byId("reasons-title"), title);
    byId("findings").replaceChildren(...lines);
    byId("weaker").hidden = weaker.length === 0;
    setText(byId("weaker").firstElementChild, count(weaker.length, "weaker finding"));
    byId("weaker").lastElementChild.replaceChildren(...weaker);
    byId("besides").replaceChildren(...besides);
    setText(byId("flips"), flips);
  };
}
