// What `/model` says, arranged for the console. Names come from a bundle, so they key Maps and never objects.

import { percent } from "./format.js";
import { CLASS, NO_CLASS, POINT, isPersonal } from "./sheet.js";

const SEPARATOR = "::";

export class Model {
  #classTitles;
  #titles;

  constructor(description) {
    this.description = description;
    this.id = description.model_id;
    this.classes = description.classes;
    /** Whether it was trained on regions, and so answers only for one. */
    this.takesRegion = (description.preprocessing.roi_margin ?? null) !== null;
    this.takesOutline = Boolean(description.preprocessing.outline);

    const groupOf = new Map(
      description.groups.flatMap((group) => group.concepts.map((name) => [name, group])),
    );
    /** What a person checks in one step: each group, and each lone concept as a group of one. */
    this.questions = [
      ...new Set(
        description.concepts.map((name) => groupOf.get(name) ?? { name, concepts: [name], lone: true }),
      ),
    ];
    this.#classTitles = titles(this.classes, /^\d+\.(?=\p{L})/u);
    this.#titles = titles([...new Set([...description.concepts, ...this.questions.map(({ name }) => name)])], /^has_/);
    /** By name, in the model's order. `value` is the name without its group's, and `caption` is that for a reader. */
    this.concepts = new Map(
      description.concepts.map((name, index) => {
        const group = groupOf.get(name);
        const value = group ? name.slice(group.name.length + SEPARATOR.length) : name;
        const [title, topic] = [this.title(name), group?.exclusive ? group.name : name];
        return [name, { name, index, group, value, topic, title, caption: group ? spaced(value) : title }];
      }),
    );
    this.edges = sumOverLayers(description.edges);
  }

  /** A concept or group, for a reader: `has_wing_color::black` is "wing color: black". */
  title(name) {
    if (name.startsWith(POINT)) return `the point for ${this.title(name.slice(POINT.length))}`;
    return name === CLASS ? "class" : (this.#titles.get(name) ?? name);
  }

  /** A group's `present` concepts, for a reader: "margin: spiculated", or "halo: no". */
  finding(name, present) {
    const values = present.filter((each) => each !== name).map((each) => this.concepts.get(each).caption);
    const isLone = this.concepts.has(name);
    return `${this.title(name)}: ${isLone ? (present.length ? "yes" : "no") : values.join(", ") || "none"}`;
  }

  classTitle(name) {
    return name === NO_CLASS ? "None of these" : (this.#classTitles.get(name) ?? name);
  }

  /** An answer to a topic, for a reader. */
  valueTitle(topic, value) {
    if (topic === CLASS) return this.classTitle(value);
    if (typeof value === "string") return spaced(value);
    if (typeof value === "number") return { 0: "no", 1: "yes" }[value] ?? percent(value);
    const part = ([name, share]) => `${this.concepts.get(name)?.caption ?? name} ${percent(share)}`;
    return Object.entries(value).map(part).join(", ");
  }

  /** Answers, by topic, as overrides. Those given under another model that don't fit this one are left out. */
  overrides(answers) {
    const fits = ([name, value]) =>
      typeof value === "string"
        ? this.concepts.get(name + SEPARATOR + value)?.group?.exclusive
        : this.concepts.has(name);
    const checks = [...answers].filter(([topic]) => topic !== CLASS && !isPersonal(topic));
    const entries = checks.flatMap((each) => (typeof each[1] === "object" ? Object.entries(each[1]) : [each]));
    return Object.fromEntries(entries.filter(fits));
  }

  /** The reverse. */
  answers(overrides) {
    const answers = new Map();
    for (const [name, value] of Object.entries(overrides)) {
      const topic = this.concepts.get(name)?.topic ?? name;
      answers.set(topic, topic === name ? value : { ...answers.get(topic), [name]: value });
    }
    return answers;
  }

  /** The same answers as the fields of a table's row. */
  remark(answers) {
    const [label, overrides] = [answers.get(CLASS), this.overrides(answers)];
    const pointed = this.questions.filter(({ name }) => answers.has(POINT + name));
    const point = ({ name }) => [name, [answers.get(POINT + name).x, answers.get(POINT + name).y]];
    return {
      label: label || null,
      none_of_these: label === NO_CLASS,
      overrides,
      points: Object.fromEntries(pointed.map(point)),
    };
  }

  /** By concept, the probability that the answers give it. */
  checks(answers) {
    const check = ([name, value]) => (typeof value === "string" ? [name + SEPARATOR + value, 1] : [name, value]);
    return new Map(Object.entries(this.overrides(answers)).map(check));
  }
}

function spaced(name) {
  return name.replaceAll(SEPARATOR, ": ").replace(/(?<=[^\s_])_(?=[^\s_])/g, " ");
}

/** Without underscores and the `prefix` that datasets add, unless two names would then read the same. */
function titles(names, prefix) {
  const plain = names.map((name) => spaced(name.replace(prefix, "")));
  const isShared = (title) => plain.indexOf(title) !== plain.lastIndexOf(title);
  return new Map(names.map((name, at) => [name, isShared(plain[at]) ? name : plain[at]]));
}

function sumOverLayers(edges) {
  const pairs = new Map();
  for (const { source, target, weight } of edges) {
    const pair = JSON.stringify([source, target]);
    pairs.set(pair, { source, target, weight: weight + (pairs.get(pair)?.weight ?? 0) });
  }
  return [...pairs.values()].sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
}
