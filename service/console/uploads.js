// The images that a person has added, all in one list.

import { Review } from "./review.js";

const UPLOADS_AT_ONCE = 4;

export class Uploads {
  #session;
  #api;
  #reviews = new Map();
  #files = new Map();
  /** Once the service has told a file's hash, the file needn't be sent with each edit. */
  #hashes = new Map();
  #waiting = [];
  #uploaders = 0;
  /** The images added last. Once all have answers the most doubtful is shown, unless work has begun. */
  #arrivals = new Set();

  constructor(session, api) {
    [this.#session, this.#api] = [session, api];
    session.addEventListener("change", () => {
      const arrivals = this.#arrivals;
      if (arrivals.size > 0 && [...arrivals].every((review) => review.first || review.error)) {
        session.select(this.listed.find((review) => arrivals.has(review)));
      }
    });
  }

  get reviews() {
    return [...this.#reviews.values()];
  }

  /** Most doubtful first, by the answer before any correction, so that working on one doesn't move it. */
  get listed() {
    const rank = ({ first, error }) =>
      first?.review_reason === "novel" ? -first.novelty : (first?.confidence ?? (error ? 3 : 2));
    return this.reviews.sort((a, b) => rank(a) - rank(b));
  }

  get progress() {
    const { reviews } = this;
    const waiting = reviews.filter((review) => !review.answer && !review.error).length;
    const reviewed = reviews.filter((review) => this.#session.isReviewed(review)).length;
    return waiting ? `Predicting ${waiting} more…` : `${reviewed} of ${reviews.length} reviewed`;
  }

  /** `files` are `{path, file}`. One that is here already is shown, and not added again. */
  add(files) {
    const reviews = files.map(({ path, file }) => this.#review(path, file));
    this.#session.select(reviews[0]);
    this.#queue(reviews);
    this.#arrivals = new Set(reviews);
  }

  /** The reviewer is at work on the image on show, so it must not change under their hand. */
  stay() {
    this.#arrivals.clear();
  }

  step(offset) {
    const { listed } = this;
    const next = listed[listed.indexOf(this.#session.selected) + offset];
    if (next) this.#session.select(next);
  }

  predict(review) {
    return this.#api.upload("predict", this.#files.get(review));
  }

  predictAgain() {
    this.#queue(this.listed);
  }

  async save(review, remark) {
    const fields = { ...remark, state: review.first.state, path: review.path };
    const known = this.#hashes.get(review);
    const kept = await (known
      ? this.#api.post("feedback", { ...fields, image_sha256: known })
      : this.#api.upload("feedback", this.#files.get(review), fields));
    this.#hashes.set(review, kept.image_sha256);
  }

  #review(path, file) {
    const known = this.#reviews.get(path);
    if (!known) {
      const review = new Review(path, URL.createObjectURL(file.slice(0, file.size, safeType(file))));
      this.#reviews.set(path, review);
      this.#files.set(review, file);
      return review;
    }
    const { size, lastModified } = this.#files.get(known);
    if (size === file.size && lastModified === file.lastModified) return known;
    const other = path.replace(/(\.[^./]*)?$/, "+$1");
    this.#session.notify(
      `Two files are named ${path}, so the table calls one ${other}. Add their folders instead.`,
    );
    return this.#review(other, file);
  }

  #queue(reviews) {
    this.#waiting = this.#waiting.concat(reviews);
    while (this.#uploaders < UPLOADS_AT_ONCE && this.#waiting.length > 0) this.#upload();
  }

  async #upload() {
    this.#uploaders += 1;
    while (this.#waiting.length > 0) await this.#session.update(this.#waiting.shift());
    this.#uploaders -= 1;
  }
}

/** Opened in a tab, an SVG or HTML file's address would run its scripts as the console's own. */
function safeType(file) {
  return /^image\/[a-z]+$/.test(file.type) ? file.type : "application/octet-stream";
}
