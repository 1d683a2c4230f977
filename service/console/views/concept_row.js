// One concept: its probability, its pull on the class, how it moved, and the buttons that check it.

import { html, setText } from "../elements.js";
import { percent, signed } from "../format.js";

export class ConceptRow {
  /** `check(present)` is called when the reviewer confirms or denies the concept. */
  constructor(concept, check) {
    this.concept = concept;
    const button = (kind, text, label, present) =>
      html("button", { class: kind, tabindex: -1, "aria-label": label, onclick: () => check(present) }, text);
    this.buttons = concept.group?.exclusive
      ? [button("yes", "Choose", `Choose ${concept.title}`, true)]
      : [
          button("yes", "Yes", `Yes, ${concept.title}`, true),
          button("no", "No", `No, ${concept.title}`, false),
        ];
    this.move = html("small", { class: "move" });
    this.probability = html("span", { class: "number probability" });
    this.pull = html("span", { class: "number" });
    const readings = `concept-${concept.index}`;
    this.element = html(
      "div",
      { class: "concept", "data-concept": concept.name },
      html("span", { class: "name", title: concept.name }, html("span", {}, concept.value), this.move),
      html("span", { class: "presence", id: `${readings}-presence` }, html("i"), this.probability),
      html("span", { class: "pull", id: `${readings}-pull` }, html("i"), this.pull),
      html("span", { class: "checks" }, ...this.buttons),
    );
    for (const each of this.buttons)
      each.setAttribute("aria-describedby", `${readings}-presence ${readings}-pull`);
  }

  /** `move` is its entry in `propagated`, if any; `strongest` is the pull that fills the bar. */
  show({ probability, contribution, overridden }, check, move, strongest) {
    const { style, classList } = this.element;
    style.setProperty("--share", probability);
    style.setProperty("--pull", Math.abs(contribution) / strongest);
    classList.toggle("against", contribution < 0);
    classList.toggle("set", overridden);
    classList.toggle("moved", Boolean(move));
    setText(this.probability, percent(probability));
    setText(this.pull, signed(contribution));
    setText(this.move, move ? `${move.after > move.before ? "▲" : "▼"} from ${percent(move.before)}` : "");
    if (this.concept.group?.exclusive) setText(this.buttons[0], check === true ? "Chosen" : "Choose");
    this.buttons[0].setAttribute("aria-pressed", check === true);
    this.buttons[1]?.setAttribute("aria-pressed", check === false);
  }
}
