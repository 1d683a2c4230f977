// The reviewer's say on the class, and undo and reset.

import { byId, html, setEnabled, setText } from "../elements.js";
import { NO_CLASS } from "../review.js";

export function truthView(session) {
  const select = byId("true-class");
  let choices = [];
  let listed = null;

  select.onchange = () => session.edit((review) => review.classify(choices[select.selectedIndex]));
  byId("accept").onclick = () => session.accept();
  byId("undo").onclick = () => session.edit((review) => review.undo());
  byId("reset").onclick = () => session.edit((review) => review.reset());

  function render({ model, review, answer }) {
    if (!model || !review) return;
    if (listed !== model || !choices.includes(review.trueClass)) {
      // A class that was given under an earlier model stays on the list.
      choices = [...new Set([null, NO_CLASS, ...model.classes, review.trueClass])];
      const names = ["", "None of these", ...choices.slice(2)];
      select.replaceChildren(...names.map((name) => html("option", {}, name)));
      listed = model;
    }
    const implied = answer && review.checks.size > 0 && !session.saves;
    setText(select.options[0], implied ? `As answered: ${answer.label}` : "Not checked");
    select.selectedIndex = choices.indexOf(review.trueClass);
    select.disabled = !answer;
    setText(byId("accept"), review.trueClass === null ? "Accept, next" : "Next");
    setEnabled(byId("accept"), Boolean(answer));
    setEnabled(byId("undo"), review.canUndo);
    setEnabled(byId("reset"), review.touched);
  }

  return { render };
}
