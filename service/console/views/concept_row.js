// One concept: its probability, its pull on the class, how it moved, and the buttons that check it.

import { html, setText } from "../elements.js";
import { percent, signed } from "../format.js";

export class ConceptRow {
  /** `check(present)` is called when the reviewer confirms or denies the concept. */
  constructor(concept, check) {
    this.concept = concept;
    const named = concept.group ? `${concept.group.name}: ${concept.value}` : concept.name;
    const button = (kind, text, label, present) =>
      html("button", { class: `${kind} small`, tabindex: -1, "aria-label": label, onclick: () => check(present) }, text);
    this.buttons = concept.group?.exclusive
      ? [button("yes", "Choose", `Choose ${named}`, true)]
      : [
          button("yes", "Yes", `Yes, ${named}`, true),
          button("no", "No", `No, ${named}`, false),
        ];
    this.move = html("small", { class: "move" });
    this.mark = html("small", { class: "mark" });
    this.probability = html("span", { class: "number probability" });
    this.pull = html("span", { class: "number" });
    const caption = html("span", { class: "clipped" }, concept.caption);
    const readings = `concept-${concept.index}`;
    this.element = html(
      "div",
      { class: "concept", "data-concept": concept.name },
      html("span", { class: "name clipped", title: concept.name }, caption, this.move, this.mark),
      html("span", { class: "presence bar small", id: `${readings}-presence` }, html("i"), this.probability),
      html("span", { class: "pull bar small", id: `${readings}-pull` }, html("i"), this.pull),
      html("span", { class: "checks" }, ...this.buttons),
    );
    for (const each of this.buttons)
      each.setAttribute("aria-describedby", `${readings}-presence ${readings}-pull`);
  }

  /** `move` is its entry in `propagated`, if any; `strongest` is the pull that fills the bar. */
  show({ probability, contribution, overridden, disputed }, { value, own, contested }, move, strongest) {
    const { style, classList } = this.element;
    style.setProperty("--share", probability);
    style.setProperty("--pull", Math.abs(contribution) / strongest);
    classList.toggle("against", contribution < 0);
    classList.toggle("set", overridden);
    // Of an exclusive group, only the chosen value was said.
    const isDoubted = Boolean(disputed) && value !== undefined;
    classList.toggle("disputed", isDoubted);
    classList.toggle("theirs", value !== undefined && !own);
    setText(this.mark, contested && value !== undefined ? "contested" : isDoubted ? "disputed" : "");
    classList.toggle("moved", Boolean(move));
    setText(this.probability, percent(probability));
    setText(this.pull, signed(contribution));
    setText(this.move, move ? `${move.after > move.before ? "▲" : "▼"} from ${percent(move.before)}` : "");
    if (this.concept.group?.exclusive) setText(this.buttons[0], value === 1 ? "Chosen" : "Choose");
    this.buttons[0].setAttribute("aria-pressed", value === 1);
    this.buttons[1]?.setAttribute("aria-pressed", value === 0);
  }
}
