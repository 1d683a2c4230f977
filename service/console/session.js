// The image under review, kept in step with the service. Views listen for "change" and "notice".

import { ApiError } from "./api.js";
import { count, listOf } from "./format.js";
import { Job } from "./job.js";
import { Model } from "./model.js";
import { NO_CLASS } from "./review.js";
import { Uploads } from "./uploads.js";

const SUGGESTIONS = 3;
const MODEL_CHANGES = 4; // Replicas in the midst of a roll-out may answer by turns.

export class Session extends EventTarget {
  /** Whether it is known yet where the images come from. */
  started = false;
  model = null;
  selected = null;
  reviewer = "";
  editedSinceDownload = false;
  /** Where the images come from: `uploads`, or under `gcbm review` the `job`. */
  uploads;
  job = null;
  #api;
  #updates = new Map();

  constructor(api) {
    super();
    this.#api = api;
    this.uploads = new Uploads(this, api);
  }

  /** Either has `reviews`, `listed`, `progress`, `step`, `predict` and `save`. */
  get source() {
    return this.job ?? this.uploads;
  }

  /** Whether the service keeps each edit as it is made. */
  get saves() {
    return Boolean(this.model?.description.feedback);
  }

  /** The reviews with an edit that the service should have, and hasn't acknowledged. */
  get unsaved() {
    return this.saves ? this.source.reviews.filter((review) => !review.isSaved) : [];
  }

  /** Training needs a class. A download takes the corrected answer for one, but the store doesn't. */
  isReviewed(review) {
    return this.saves ? review.trueClass !== null : review.touched;
  }

  async start() {
    try {
      await this.#loadModel();
      const { job } = this.model.description;
      if (job) this.job = new Job(this, this.#api, job);
      await this.job?.show(job.resume_at);
    } catch (error) {
      this.notify(error.message);
    }
    this.started = true;
    this.#changed();
  }

  select(review) {
    this.uploads.stay();
    this.selected = review;
    this.update(review);
  }

  /** Select the image `offset` places further down the queue. */
  step(offset) {
    if (this.selected) this.source.step(offset);
  }

  /** Let `change` alter the selected review, and fetch its new answer. */
  edit(change) {
    if (!this.selected?.answer) return;
    change(this.selected);
    this.editedSinceDownload = true;
    this.select(this.selected);
  }

  /** Take the answer on show as the true class, unless one was given, and go on. */
  accept() {
    if (!this.selected?.isAnsweredBy(this.model)) return;
    this.edit((review) => review.classify(review.trueClass ?? review.answer.label));
    this.step(1);
  }

  /** Answer and save a review as it stands. It has one request under way at most, so none overtakes another. */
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

  async #catchUp(review) {
    if (!this.model) await this.#loadModel();
    for (let changes = 0, step; (step = this.#nextStep(review));) {
      try {
        await step();
      } catch (error) {
        if (error.code !== "model_mismatch" || ++changes > MODEL_CHANGES) throw error;
        await this.#loadModel();
      }
      this.#changed();
    }
  }

  #nextStep(review) {
    if (review.first?.model_id !== this.model.id) return () => this.#predict(review);
    // Suggestions cost a pass of the head for each concept, so only the image on show gets them.
    const lacksSuggestions = review === this.selected && review.answer === review.first;
    if (!review.isAnsweredBy(this.model) || lacksSuggestions) return () => this.#intervene(review);
    if (this.saves && !review.isSaved) return () => this.#save(review);
    return null;
  }

  async #predict(review) {
    const { model } = this;
    const { checks } = review;
    const first = await this.source.predict(review);
    if (first.model_id !== model.id) throw new ApiError("model_mismatch", "The model keeps changing.");
    review.first = first;
    if (checks.size === 0) Object.assign(review, { answer: first, answered: checks });
  }

  async #intervene(review) {
    const { checks } = review;
    const overrides = Object.fromEntries(this.model.overrides(checks));
    const { state } = review.first;
    const answer = await this.#api.post("intervene", { state, overrides, suggest: SUGGESTIONS });
    Object.assign(review, { answer, answered: checks });
  }

  async #save(review) {
    const { decision } = review;
    const none = decision.trueClass === NO_CLASS;
    review.saved = null; // If no answer comes, the service may have either the old decision or the new.
    await this.source.save(review, {
      overrides: Object.fromEntries(this.model.overrides(decision.checks)),
      label: none ? null : decision.trueClass,
      none_of_these: none,
      reviewer: this.reviewer || null,
    });
    review.saved = decision;
  }

  async #loadModel() {
    const description = await this.#api.get("model");
    if (description.model_id === this.model?.id) return;
    if (this.job) throw new ApiError("not_found", "This page is of another review. Load it again.");
    const replaced = this.model !== null;
    this.model = new Model(description);
    if (replaced) {
      const checked = new Set(this.uploads.reviews.flatMap((review) => [...review.checks.keys()]));
      const lost = [...checked].filter((name) => !this.model.concepts.has(name));
      const but = lost.length
        ? `, but for ${count(lost.length, "concept")} that it lacks: ${listOf(lost)}`
        : "";
      this.notify(
        `The model was replaced, so the images are predicted again. Your corrections are kept${but}.`,
      );
      this.uploads.predictAgain();
    }
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
