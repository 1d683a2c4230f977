// The rows of a batch job under `gcbm review`, a page at a time. A row's number is its place in the queue.

import { NO_CLASS, Review } from "./review.js";

export class Job {
  /** The page on show. */
  listed = [];
  #session;
  #api;
  #reviewed;
  #pages = new Map();
  #numbers = new Map();
  #wanted = null;

  /** `description` is what `/model` says of the job. */
  constructor(session, api, description) {
    [this.#session, this.#api, this.description] = [session, api, description];
    this.#reviewed = description.reviewed;
  }

  /** Of every page that was shown, so that turning one loses no edit and no undo. */
  get reviews() {
    return [...this.#numbers.keys()];
  }

  /** The number of the first row on show. */
  get first() {
    return this.#numbers.get(this.listed[0]);
  }

  get progress() {
    return `${this.#reviewed.toLocaleString("en")} of ${this.description.rows.toLocaleString("en")} reviewed`;
  }

  async show(number) {
    const { rows, page_rows: size } = this.description;
    if (number < 0 || number >= rows) return;
    this.#wanted = number;
    try {
      const page = await this.#page(Math.floor(number / size));
      if (this.#wanted !== number) return;
      this.listed = page;
      this.#session.select(page[number % size]);
    } catch (error) {
      this.#session.notify(error.message);
    }
  }

  step(offset) {
    const number = this.#numbers.get(this.#session.selected) + offset;
    if (number === this.description.rows) this.#session.notify("That is the last row.");
    this.show(number);
  }

  predict(review) {
    return this.#api.get(this.#address(this.#numbers.get(review), "prediction"));
  }

  async save(review, remark) {
    const row = this.#numbers.get(review);
    const { reviewed } = await this.#api.post(`${this.description.key}/feedback`, { ...remark, row });
    this.#reviewed = reviewed;
  }

  #address(number, part) {
    return `${this.description.key}/rows/${number}/${part}`;
  }

  async #page(index) {
    if (!this.#pages.has(index)) {
      const { rows } = await this.#api.get(`${this.description.key}/pages/${index}`);
      if (!this.#pages.has(index)) {
        this.#pages.set(
          index,
          rows.map((row) => this.#review(row)),
        );
      }
    }
    return this.#pages.get(index);
  }

  #review({ number, path, overrides, decision, ...scored }) {
    // Until the reviewer says otherwise, the overrides under which the job answered hold.
    const earlier = {
      checks: this.#session.model.checks(decision?.overrides ?? JSON.parse(overrides ?? "{}")),
      trueClass: decision?.none_of_these ? NO_CLASS : (decision?.label ?? null),
    };
    const review = new Review(path, this.#address(number, "image"), earlier);
    Object.assign(review, { thumbnail: this.#address(number, "thumbnail"), scored });
    this.#numbers.set(review, number);
    return review;
  }
}
