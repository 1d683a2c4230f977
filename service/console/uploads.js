// The images that a person has added, all in one list.

import { Review } from "./review.js";

const UPLOADS_AT_ONCE = 4;

export class Uploads {
  #session;
  #api;
  #reviews = new Map();
  #files = new Map();
  /** The images that the store has, so that the file needn't be sent with each edit. */
  #stored = new Set();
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

  /** What a table has a row for: each sheet that says anything, under the path of each of its images. */
  get decided() {
    const sheetsOf = ({ path, sha256 }) => this.#session.sheetsOf(sha256).map((sheet) => ({ path, sheet }));
    return this.listed.flatMap(sheetsOf).filter(({ sheet }) => sheet.consensus.size > 0);
  }

  get counts() {
    const { reviews } = this;
    const some = (test) => reviews.filter(test).length;
    return {
      total: reviews.length,
      waiting: some((review) => !review.answer && !review.error && !this.#session.lacksRegion(review)),
      done: some((review) => review.isDone),
      conflicts: some((review) => review.status === "conflict"),
    };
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
    else if (offset > 0) this.nextOpen(this.#session.selected, false);
  }

  goTo(review) {
    this.#session.select(review, true);
  }

  nextOpen(review, onward = true) {
    const { listed } = this;
    const at = listed.indexOf(review);
    const next = [...listed.slice(at + 1), ...listed.slice(0, at)].find(({ isDone }) => !isDone);
    if (next) this.#session.select(next, onward);
  }

  reload() {
    this.#queue([this.#session.selected ?? [], this.listed].flat());
  }

  async preview(review) {
    const preview = await this.#api.upload("preview", this.#files.get(review));
    Object.assign(review, { thumbnail: preview.url, sha256: preview.image_sha256 });
    if (preview.is_plain) review.url = review.original;
  }

  async open(review) {
    const { model } = this.#session;
    const fields = {
      ...(model.description.places && { locate: model.questions.map(({ name }) => name) }),
      ...(model.takesRegion && { roi: review.region }),
    };
    const first = await this.#api.upload("predict", this.#files.get(review), fields);
    return { first, sha256: review.sha256 };
  }

  /** For a file that a browser can't show, or might show otherwise than the model sees it. */
  async fetchImage(review) {
    review.url = (await this.#api.upload("preview", this.#files.get(review), { full: true })).url;
  }

  async save(review, fields) {
    const standing = await (this.#stored.has(review.sha256)
      ? this.#api.post("annotations", fields)
      : this.#api.upload("annotations", this.#files.get(review), fields));
    this.#stored.add(review.sha256);
    return standing;
  }

  async dismiss(review, dismissed) {
    review.dismissed = dismissed;
  }

  #review(path, file) {
    const known = this.#reviews.get(path);
    if (!known) {
      const review = new Review(path);
      review.original = URL.createObjectURL(file.slice(0, file.size, safeType(file)));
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
