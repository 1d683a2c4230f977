// The rows of a batch job under `gcbm review`, a page at a time. A row's number is its rank in the queue.

import { Review } from "./review.js";

const TABLE_POLL_MS = 1000;

export class Job {
  /** The page on show. */
  listed = [];
  /** What the server last said of the whole job, and of its table. */
  progress;
  #session;
  #api;
  #reviews = new Map();
  #suspects = new Set();
  #wanted = null;
  #poll = null;

  /** `description` is what `/model` says of the job. */
  constructor(session, api, description) {
    [this.#session, this.#api, this.description] = [session, api, description];
    this.progress = description;
  }

  /** Of every page that was shown, so that turning one loses no edit and no undo. */
  get reviews() {
    return [...this.#reviews.values()];
  }

  /** The number of the first row on show. */
  get first() {
    return this.listed[0].row.number;
  }

  get counts() {
    return { total: this.description.rows, done: this.progress.reviewed, conflicts: this.progress.conflicts };
  }

  async resume() {
    const { next_open: open } = await this.#askProgress(this.description.last_row);
    await this.show(open ?? this.description.last_row);
  }

  /** Read the list again, as for another reviewer. */
  reload() {
    for (const review of this.reviews) if (review !== this.#session.selected) review.forget();
    return this.show(this.#session.selected.row.number);
  }

  async show(number, onward = false) {
    const { rows, page_rows: size } = this.description;
    if (number < 0 || number >= rows) return;
    this.#wanted = number;
    try {
      const [page] = await Promise.all([this.#get(`pages/${Math.floor(number / size)}`), this.#askProgress()]);
      if (this.#wanted !== number) return;
      this.listed = page.rows.map((row) => this.#review(row));
      this.#session.select(this.listed[number % size], onward);
    } catch (error) {
      this.#session.notify(error.message);
    }
    if (this.#wanted === number) this.#wanted = null;
  }

  goTo(review) {
    return this.show(review.row.number, true);
  }

  step(offset) {
    const number = (this.#wanted ?? this.#session.selected.row.number) + offset;
    return number < this.description.rows ? this.show(number) : this.nextOpen(this.#session.selected, false);
  }

  async nextOpen({ row }, onward = true) {
    try {
      const { next_open: open } = await this.#askProgress(row.number + 1);
      if (open === null) return;
      if (open < row.number) this.#session.notify("This row was skipped earlier, and is still open.");
      await this.show(open, onward);
    } catch (error) {
      this.#session.notify(error.message);
    }
  }

  /** Its file may have been replaced since it was last opened. */
  suspect(review) {
    this.#suspects.add(review);
  }

  isSuspect(review) {
    return this.#suspects.has(review);
  }

  async open(review) {
    this.#suspects.delete(review);
    const rowPart = (part) => `rows/${review.row.number}/${part}`;
    const first = await this.#get(rowPart("prediction")).catch((error) => {
      if (error.code !== "unreachable") review.forget();
      throw error;
    });
    const sha256 = first.image_sha256;
    if (review.sheet && review.sheet.sha256 !== sha256) review.forget();
    review.url = `${this.description.key}/${rowPart("image")}?sha256=${sha256}`;
    review.views = first.views.map((path, at) => ({ path, url: `${this.description.key}/${rowPart(`views/${at}`)}` }));
    return { first: review.first ?? first, sha256 };
  }

  /** A job keeps no maps, so they are asked for only when one is wanted. */
  locate(review) {
    return this.#get(`rows/${review.row.number}/places`);
  }

  async save(review, fields) {
    const saved = await this.#api.post("annotations", fields);
    this.#heard(saved.progress);
    return saved;
  }

  async dismiss(review, dismissed) {
    const fields = { ...this.#viewer, dismissed, row: review.row.number };
    this.#heard(await this.#api.post(`${this.description.key}/dismiss`, fields));
    review.dismissed = dismissed;
  }

  get #viewer() {
    const { who, blind } = this.#session.reading;
    return { reviewer: who, blind };
  }

  #get(route, fields = {}) {
    return this.#api.get(`${this.description.key}/${route}?${new URLSearchParams({ ...this.#viewer, ...fields })}`);
  }

  async #askProgress(start = 0) {
    return this.#heard(await this.#get("progress", { start }));
  }

  /** A table that is behind is asked after until it has been written. */
  #heard(progress) {
    this.progress = progress;
    clearTimeout(this.#poll);
    const again = () => this.#askProgress().catch(() => this.#heard(this.progress));
    if (progress.table_behind) this.#poll = setTimeout(again, TABLE_POLL_MS);
    this.#session.changed();
    return progress;
  }

  #review(row) {
    if (!this.#reviews.has(row.number)) this.#reviews.set(row.number, new Review(row.path));
    const review = this.#reviews.get(row.number);
    const thumbnail = `${this.description.key}/rows/${row.number}/thumbnail`;
    // Others have worked on it since it was on show here.
    if (review.sheet && review !== this.#session.selected && review.status !== row.status) {
      review.forget();
    }
    return Object.assign(review, { row, thumbnail, dismissed: row.status === "dismissed" });
  }
}
