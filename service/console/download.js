// Saving the corrections as a table, and not losing them. The service writes it, as it does every such table.

import { byId, html } from "./elements.js";

export function offerDownload(session, api) {
  /** More rows than one request may hold become several tables. */
  async function tablesOf(rows) {
    const size = new Blob([JSON.stringify({ rows })]).size;
    const { max_json_bytes: json, max_body_bytes: body, max_rows: most } = session.model.description.limits;
    const fits = size <= Math.min(json, body) && rows.length <= most;
    if (fits || rows.length < 2) return [await api.post("table", { rows })];
    const half = Math.ceil(rows.length / 2);
    return [...(await tablesOf(rows.slice(0, half))), ...(await tablesOf(rows.slice(half)))];
  }

  byId("download").onclick = async () => {
    const { model, uploads } = session;
    const rows = uploads.decided.map(({ path, sheet }) => ({
      path,
      image_sha256: sheet.sha256,
      region: sheet.region,
      ...model.remark(sheet.consensus),
    }));
    try {
      const tables = await tablesOf(rows);
      const summaries = tables.map(({ csv, summary }, at) => {
        const name = at === 0 ? "corrections.csv" : `corrections-${at + 1}.csv`;
        const url = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
        html("a", { href: url, download: name }).click();
        setTimeout(() => URL.revokeObjectURL(url), 60_000);
        return `${name} ${summary}`;
      });
      session.editedSinceDownload = false;
      if (uploads.counts.conflicts) summaries.push("Cells on which reviewers disagree are blank.");
      session.notify(summaries.join(" "));
    } catch (error) {
      if (error.code === "invalid_override") await session.loadModel().catch(() => {});
      session.notify(`The table was not downloaded, and your corrections are still here. ${error.message}`);
    }
  };
  addEventListener("beforeunload", (event) => {
    if (session.uploads.decided.length > 0 && session.editedSinceDownload && !session.saves) event.preventDefault();
  });
}
