// The images under review, kept in step with the service. Views listen for "change" and "notice".

import { ApiError } from "./api.js";
import { count, listOf } from "./format.js";
import { Model } from "./model.js";
import { Review } from "./review.js";

const UPLOADS_AT_ONCE = 4;
const SUGGESTIONS = 3;
const MODEL_CHANGES = 4; // Replicas in the midst of a roll-out may answer by turns.

export class Session extends EventTarget {
  model = null;
  selected = null;
  /** Whether there are edits that no download holds. */
  unsaved = false;
  #api;
  #reviews = new Map();
  #waiting = [];
  #uploaders = 0;
  #updates = new Map();
  /** The images added last. Once all have answers the least certain is shown, unless work has begun. */
  #arrivals = new Set();

  constructor(api) {
    super();
    this.#api = api;
  }

  /** Least certain first, by the answer before any correction, so that working on one doesn't move it. */
  get reviews() {
    const rank = (review) => review.first?.confidence ?? (review.error ? 3 : 2);
    return [...this.#reviews.values()].sort((a, b) => rank(a) - rank(b));
  }

  async start() {
    await this.#loadModel().catch((error) => this.notify(error.message));
  }

  /** `files` are `{path, file}`. One that is here already is shown, and not added again. */
  add(files) {
    const reviews = files.map(({ path, file }) => this.#review(path, file));
    this.select(reviews[0]);
    this.#queue(reviews);
    this.#arrivals = new Set(reviews);
  }

  /** The reviewer is at work on the image on show, so it must not change under their hand. */
  stay() {
    this.#arrivals.clear();
  }

  select(review) {
    this.stay();
    this.selected = review;
    this.update(review);
  }

  /** Select the image `offset` places further down the queue. */
  step(offset) {
    const reviews = this.reviews;
    const next = reviews[reviews.indexOf(this.selected) + offset];
    if (next) this.select(next);
  }

  /** Let `change` alter the selected review, and fetch its new answer. */
  edit(change) {
    if (!this.selected?.answer) return;
    change(this.selected);
    this.unsaved = true;
    this.select(this.selected);
  }

  /** Take the answer on show as the true class, unless one was given, and go on. */
  accept() {
    if (!this.selected?.isAnsweredBy(this.model)) return;
    this.edit((review) => review.classify(review.trueClass ?? review.answer.label));
    this.step(1);
  }

  /** Bring a review's answer up to date. It has one request under way at most, so none overtakes another. */
  update(review) {
    if (!this.#updates.has(review)) {
      review.error = null;
      const work = this.#catchUp(review)
        .catch((error) => (review.error = error.message))
        .finally(() => {
          this.#updates.delete(review);
          this.#changed();
        });
      this.#updates.set(review, work);
    }
    this.#changed();
    return this.#updates.get(review);
  }

  notify(message) {
    this.dispatchEvent(new CustomEvent("notice", { detail: message }));
  }

  #review(path, file) {
    const known = this.#reviews.get(path);
    if (known?.file.size === file.size && known.file.lastModified === file.lastModified) return known;
    if (known) {
      const other = path.replace(/(\.[^./]*)?$/, "+$1");
      this.notify(`Two files are named ${path}, so the table calls one ${other}. Add their folders instead.`);
      return this.#review(other, file);
    }
    return this.#reviews.set(path, new Review(path, file)).get(path);
  }

  #queue(reviews) {
    this.#waiting = this.#waiting.concat(reviews);
    while (this.#uploaders < UPLOADS_AT_ONCE && this.#waiting.length > 0) this.#upload();
  }

  async #upload() {
    this.#uploaders += 1;
    while (this.#waiting.length > 0) await this.update(this.#waiting.shift());
    this.#uploaders -= 1;
  }

  async #catchUp(review) {
    if (!this.model) await this.#loadModel();
    for (let changes = 0; !this.#isUpToDate(review);) {
      try {
        await this.#advance(review);
      } catch (error) {
        if (error.code !== "model_mismatch" || ++changes > MODEL_CHANGES) throw error;
        await this.#loadModel();
      }
      this.#changed();
    }
  }

  /** Suggestions cost a pass of the head for each concept, so only the image on show gets them. */
  #isUpToDate(review) {
    return review.isAnsweredBy(this.model) && (review !== this.selected || review.answer !== review.first);
  }

  async #advance(review) {
    const { model } = this;
    const { checks } = review;
    if (review.first?.model_id !== model.id) {
      const first = await this.#api.predict(review.file);
      if (first.model_id !== model.id) throw new ApiError("model_mismatch", "The model keeps changing.");
      review.first = first;
      if (checks.size === 0) Object.assign(review, { answer: first, answered: checks });
    } else {
      const overrides = Object.fromEntries(model.overrides(checks));
      const answer = await this.#api.intervene(review.first.state, overrides, SUGGESTIONS);
      Object.assign(review, { answer, answered: checks });
    }
  }

  async #loadModel() {
    const description = await this.#api.model();
    if (description.model_id === this.model?.id) return;
    const replaced = this.model !== null;
    this.model = new Model(description);
    if (replaced) {
      const checked = new Set(this.reviews.flatMap((review) => [...review.checks.keys()]));
      const lost = [...checked].filter((name) => !this.model.concepts.has(name));
      const but = lost.length
        ? `, but for ${count(lost.length, "concept")} that it lacks: ${listOf(lost)}`
        : "";
      this.notify(
        `The model was replaced, so the images are predicted again. Your corrections are kept${but}.`,
      );
      this.#queue(this.reviews);
    }
    this.#changed();
  }

  #changed() {
    const arrivals = this.#arrivals;
    if (arrivals.size > 0 && [...arrivals].every((review) => review.first || review.error)) {
      this.select(this.reviews.find((review) => arrivals.has(review)));
    }
    this.dispatchEvent(new Event("change"));
  }
}
