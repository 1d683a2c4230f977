// Turning the pages of a batch job.

import { byId, setEnabled, setText } from "../elements.js";

export function pagerView(session) {
  const turn = (pages) => session.job.show(session.job.first + pages * session.job.description.page_rows);
  byId("earlier-page").onclick = () => turn(-1);
  byId("later-page").onclick = () => turn(1);

  function render() {
    const { job } = session;
    byId("pager").hidden = !job?.listed.length || job.description.rows <= job.description.page_rows;
    if (byId("pager").hidden) return;
    const last = job.first + job.listed.length;
    setText(byId("page"), `${(job.first + 1).toLocaleString("en")}–${last.toLocaleString("en")}`);
    setEnabled(byId("earlier-page"), job.first > 0);
    setEnabled(byId("later-page"), last < job.description.rows);
  }

  return { render };
}
