// Who is reviewing, and whether blind. A tab keeps its own, and a new tab starts with the last that was set.

import { randomKey } from "./sheet.js";

const STORE = "gcbm-reading";
const UNNAMED = "gcbm-unnamed";
const CLAIMS = "gcbm-claims";

/** It never changes. Another name makes another. */
export class Reading {
  /** `formerly` is what the browser was called before it took the name. */
  constructor(name, blind, formerly = null) {
    [this.name, this.blind, this.formerly] = [name, blind, formerly];
    if (!name && !localStorage.getItem(UNNAMED)) localStorage.setItem(UNNAMED, `unnamed-${randomKey().slice(0, 12)}`);
    /** What the store knows them by. */
    this.who = name || localStorage.getItem(UNNAMED);
  }

  /** `job` is null but under `gcbm review`. Its flags are for a new tab, and make no open one another person's. */
  static recall(job) {
    const [own, last] = [sessionStorage, localStorage].map((storage) => JSON.parse(storage.getItem(STORE)));
    const isNewRun = Boolean(job) && (own ?? last)?.run !== job.run;
    const name = own?.reviewer ?? ((isNewRun && job.reviewer) || last?.reviewer) ?? job?.reviewer ?? "";
    const blind = isNewRun ? job.blind || Boolean(own?.blind) : Boolean((own ?? last)?.blind);
    return new Reading(name, blind).#keptIn([sessionStorage], job);
  }

  /** The names that unnamed browsers have taken, of which the service has yet to hear. */
  static get claims() {
    return JSON.parse(localStorage.getItem(CLAIMS)) ?? [];
  }

  static set claims(claims) {
    localStorage.setItem(CLAIMS, JSON.stringify(claims));
  }

  is(who) {
    return who === this.who || (who !== null && who === this.formerly);
  }

  /** What was said without a name follows the first that is taken. */
  changedTo(name, blind, job) {
    const isNamed = !this.name && Boolean(name);
    if (isNamed) {
      Reading.claims = [...Reading.claims, { unnamed: this.who, reviewer: name }];
      localStorage.removeItem(UNNAMED);
    }
    const formerly = isNamed ? this.who : name === this.name ? this.formerly : null;
    return new Reading(name, blind, formerly).#keptIn([sessionStorage, localStorage], job);
  }

  #keptIn(storages, job) {
    const text = JSON.stringify({ reviewer: this.name, blind: this.blind, run: job?.run });
    for (const storage of storages) storage.setItem(STORE, text);
    return this;
  }
}
