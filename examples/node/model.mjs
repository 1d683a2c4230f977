// The portable graph's inputs and outputs, by name. It serves Node.js and browsers alike.

const LEAVE_ALONE = -1;
const WORDS = { true: 1, yes: 1, false: 0, no: 0 };

export class Model {
  /** `ort` is onnxruntime-node or onnxruntime-web, and `graph` a path, a URL or the file's bytes. */
  static async load(ort, graph, manifest) {
    return new Model(ort, await ort.InferenceSession.create(graph, { logSeverityLevel: 3 }), manifest);
  }

  constructor({ Tensor }, session, manifest) {
    Object.assign(this, { Tensor, session, manifest });
  }

  /** `image` is upright 8-bit RGB. The graph crops, resizes and normalises it. */
  async predict({ data, width, height }, { overrides = {}, trust = this.manifest.trust ?? 1, roi } = {}) {
    const { Tensor, session, manifest } = this;
    const takes = (name) => session.inputNames.includes(name);
    if (!takes("image")) throw new Error("This is no portable graph. Write one with gcbm export --portable.");
    const level = trust === "auto" ? -1 : fraction("trust", trust);
    if (level !== 1 && !takes("trust")) throw new Error("This model takes answers only at a trust of 1.");
    if (takes("roi") && !roi) throw new Error("This model needs a roi. 0,0,1,1 is the whole image.");
    if (roi && !takes("roi")) throw new Error("This model takes no roi. Crop the image instead.");

    // JavaScript must feed every input of the graph, even one that other languages may leave out.
    const feeds = {
      image: new Tensor("uint8", data, [1, height, width, 3]),
      concept_override: new Tensor("float32", this.overrideRow(overrides), [1, manifest.concepts.length]),
    };
    if (takes("trust")) feeds.trust = new Tensor("float32", [level], [1]);
    if (roi) feeds.roi = new Tensor("float32", roi, [1, 4]);
    const outputs = await session.run(feeds);

    const label = outputs.label.data[0];
    return {
      label,
      confidence: outputs.class_probs.data[manifest.classes.indexOf(label)],
      novelty: outputs.novelty?.data[0] ?? null,
      needs_review: Boolean(outputs.needs_review.data[0]),
      concepts: Object.fromEntries(manifest.concepts.map((name, k) => [name, outputs.concept_probs.data[k]])),
      state: outputs.state.data,
    };
  }

  /** From a concept's name to how surely it is present, or a group's name to its value. */
  overrideRow(overrides) {
    const { concepts, groups } = this.manifest;
    const given = new Map();
    for (const [name, value] of Object.entries(overrides)) {
      const group = groups.find((one) => one.name === name);
      const chosen = `${name}::${value}`;
      if (concepts.includes(name)) given.set(name, fraction(name, WORDS[value] ?? value));
      else if (!group) throw new Error(`There is no concept or group named "${name}".`);
      else if (!group.concepts.includes(chosen)) throw new Error(`The group "${name}" has no value "${value}".`);
      else for (const one of group.exclusive ? group.concepts : [chosen]) given.set(one, Number(one === chosen));
    }
    // The graph doesn't check this.
    for (const group of groups.filter(({ exclusive }) => exclusive)) {
      const sum = group.concepts.reduce((total, name) => total + (given.get(name) ?? 0), 0);
      if (sum > 1.0001 || (sum < 0.9999 && group.concepts.every((name) => given.has(name)))) {
        throw new Error(`The values of "${group.name}" exclude each other, so they must sum to 1.`);
      }
    }
    return concepts.map((name) => given.get(name) ?? LEAVE_ALONE);
  }
}

/** Overrides from `NAME=VALUE` texts. */
export function parseOverrides(texts) {
  const pairs = texts.map((text) => {
    const parts = text.match(/^(.+)=([^=]+)$/);
    if (!parts) throw new Error(`Write an override as NAME=VALUE, not "${text}".`);
    return [parts[1].trim(), parts[2].trim()];
  });
  return Object.fromEntries(pairs);
}

/** A box from text such as `10,20,110,90`. The graph refuses a bad one too, but less clearly. */
export function parseBox(text) {
  const box = text.trim().split(/[\s,;]+/).map(Number);
  if (box.length === 4 && box[0] < box[2] && box[1] < box[3]) return box;
  throw new Error(`The roi "${text}" is not left, top, right and bottom. It takes no size, and no mask.`);
}

function fraction(name, value) {
  const number = value === "" || value === null ? NaN : Number(value);
  if (!(number >= 0 && number <= 1)) throw new Error(`"${name}" takes a number from 0 to 1, not "${value}".`);
  return number;
}
