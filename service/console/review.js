// One image: what the model says of it, and what the reviewer says.

/** The true class of an image that is none of the model's. */
export const NO_CLASS = Symbol("none of the classes");

const UNTOUCHED = { checks: new Map(), trueClass: null };

export class Review {
  /** The prediction without overrides. Its `state` answers every correction. */
  first = null;
  /** The prediction under the checks, and which model and checks it is for. */
  answer = null;
  answered = null;
  error = null;
  /** What a batch job said of it, which the list shows until there is an answer. */
  scored = null;
  /** The decision that the service has, or null if that isn't known. */
  saved;
  #history;

  constructor(path, url, saved = UNTOUCHED) {
    this.path = path;
    this.url = this.thumbnail = url;
    this.saved = saved;
    this.#history = [saved];
  }

  /** The checks and the true class. An edit replaces it. */
  get decision() {
    return this.#history.at(-1);
  }

  get isSaved() {
    return this.saved === this.decision;
  }

  /** Concept → true, false or a job's number. An edit replaces the Map, so identity tells if it changed. */
  get checks() {
    return this.decision.checks;
  }

  /** A class's name, `NO_CLASS`, or null if the reviewer hasn't said. */
  get trueClass() {
    return this.decision.trueClass;
  }

  get touched() {
    return this.checks.size > 0 || this.trueClass !== null;
  }

  get canUndo() {
    return this.#history.length > 1;
  }

  /** Whether `answer` is that of `model` for the checks as they stand. */
  isAnsweredBy(model) {
    return this.answer?.model_id === model.id && this.answered === this.checks;
  }

  /** Say that a concept is present or absent. Saying the same again takes it back. */
  toggle(concept, present) {
    const checks = new Map(this.checks);
    const again = checks.get(concept.name) === present;
    for (const name of concept.group?.exclusive ? concept.group.concepts : [concept.name])
      checks.delete(name);
    if (!again) checks.set(concept.name, present);
    this.#edit({ checks });
  }

  classify(trueClass) {
    if (trueClass !== this.trueClass) this.#edit({ trueClass });
  }

  reset() {
    if (this.touched) this.#edit(UNTOUCHED);
  }

  undo() {
    if (this.canUndo) this.#history.pop();
  }

  #edit(change) {
    this.#history.push({ ...this.decision, ...change });
  }
}
