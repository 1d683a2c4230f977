// The training images that are most like this one, if the bundle holds them.

import { byId, html } from "../elements.js";

export function similarView(session, api) {
  let shown = "";

  async function show(model, similar, key) {
    const { pictures } = await api.post("pictures", { paths: similar.map(({ path }) => path) }).catch(() => ({ pictures: [] }));
    if (key !== shown) return;
    const figure = ({ path, label }, at) =>
      html(
        "figure",
        { title: path },
        pictures[at] ? html("img", { src: pictures[at], alt: path }) : html("p", { class: "quiet clipped" }, path),
        html("figcaption", { class: "clipped" }, model.classTitle(label)),
      );
    byId("similar-images").replaceChildren(...similar.map(figure));
  }

  return ({ model, answer }) => {
    const similar = answer?.similar ?? [];
    const key = JSON.stringify(similar.map(({ path }) => path));
    byId("similar").hidden = similar.length === 0;
    if (key === shown) return;
    shown = key;
    byId("similar-images").replaceChildren();
    if (similar.length > 0) show(model, similar, key);
  };
}
