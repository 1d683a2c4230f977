// Who is reviewing, and whether blind. A tab keeps its own, and a new tab starts with the last that was set.

const STORE = "gcbm-reading";

/** `job` is null but under `gcbm review`, whose flags outrank what was set in another run of it. */
export function recallReading(job) {
  const kept = JSON.parse(sessionStorage.getItem(STORE) ?? localStorage.getItem(STORE));
  if (kept && kept.run === job?.run) return { reviewer: kept.reviewer, blind: kept.blind };
  const named = job?.reviewer_given ? job.reviewer : (kept?.reviewer ?? localStorage.getItem("gcbm-reviewer"));
  return { reviewer: named ?? job?.reviewer ?? "", blind: Boolean(job?.blind) };
}

export function keepReading(reading, job) {
  const text = JSON.stringify({ ...reading, run: job?.run });
  for (const storage of [sessionStorage, localStorage]) storage.setItem(STORE, text);
}
