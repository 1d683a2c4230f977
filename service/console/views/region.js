// The region that the model looks at. On an upload a person drags or types it, and a job's row has its own.

import { byId, setText } from "../elements.js";

const WHOLE = [0, 0, 1, 1];
const LEAST_DRAG = 5; // In screen pixels. Anything less is a click, which enlarges the image or points.
const FULL_SIDE = 4096; // As in service/intake/decoding.py.

export function regionView(session) {
  const [frame, image, outline, typed] = ["frame", "image", "outline", "box"].map(byId);
  let drag = null;
  let shown = [];

  byId("whole-image").onclick = () => session.setRegion(WHOLE);
  typed.oninput = () => typed.setCustomValidity("");
  byId("region-form").onsubmit = (event) => {
    event.preventDefault();
    const box = (typed.value.match(/[^\s,;()[\]]+/g) ?? []).map(Number);
    typed.setCustomValidity(fault(box));
    if (!typed.reportValidity()) return;
    typed.blur(); // So that the shortcuts work again.
    const sides = [image.naturalWidth, image.naturalHeight];
    const share = (edge, at) => Math.min(1, Math.max(0, inPixels(box) ? Number((edge / sides[at % 2]).toFixed(6)) : edge));
    session.setRegion(box.map(share));
  };

  frame.ondragstart = () => !frame.classList.contains("drawable");
  frame.onpointerdown = (event) => {
    const canDraw = frame.classList.contains("drawable") && event.button === 0;
    drag = canDraw ? { review: session.selected, from: event, box: null } : null;
  };
  frame.onpointermove = (event) => {
    if (!drag || event.buttons === 0) return;
    const { from } = drag;
    if (!drag.box && Math.hypot(event.clientX - from.clientX, event.clientY - from.clientY) < LEAST_DRAG) return;
    // The frame now gets the release, wherever that is, and the click that would enlarge or point.
    frame.setPointerCapture(event.pointerId);
    const [[x0, y0], [x1, y1]] = [from, event].map(fractionsAt);
    drag.box = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
    session.changed();
  };
  frame.onpointerup = frame.onpointercancel = ({ type }) => {
    const { review, box } = drag ?? {};
    drag = null;
    const hasArea = box && box[0] < box[2] && box[1] < box[3];
    if (type !== "pointerup" || !hasArea || review !== session.selected) return session.changed();
    if (document.fullscreenElement) document.exitFullscreen(); // The answer is beside the image.
    session.setRegion(box);
  };

  /** Of the image's sides. A point beside the image counts as on its edge. */
  function fractionsAt({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(outline.getScreenCTM().inverse());
    const shares = [x / image.naturalWidth, y / image.naturalHeight];
    return shares.map((share) => Number(Math.min(1, Math.max(0, share)).toFixed(4)));
  }

  function fault(box) {
    if (box.length !== 4 || !box.every(Number.isFinite)) return "Type four numbers: left, top, right and bottom.";
    if (box[0] >= box[2] || box[1] >= box[3]) return "A box is left, top, right and bottom, not a width and a height.";
    const sides = inPixels(box) ? [image.naturalWidth, image.naturalHeight] : [1, 1];
    const inside = [0, 1].map((at) => (Math.min(box[at + 2], sides[at]) - Math.max(box[at], 0)) / (box[at + 2] - box[at]));
    if (Math.min(...inside) < 0.5) return `That box lies mostly outside the image, which is ${image.naturalWidth} x ${image.naturalHeight}.`;
    const { url, original } = session.selected;
    const isReduced = url !== original && Math.max(image.naturalWidth, image.naturalHeight) >= FULL_SIDE;
    return isReduced && inPixels(box) ? "This image is shown at a reduced size, so give fractions of its sides." : "";
  }

  function draw(box) {
    const sides = [image.naturalWidth, image.naturalHeight];
    outline.setAttribute("viewBox", `0 0 ${sides.join(" ")}`);
    const [left, top, right, bottom] = box?.map((edge, at) => edge * sides[at % 2]) ?? [];
    for (const path of outline.children) path.setAttribute("d", box ? `M${left} ${top}H${right}V${bottom}H${left}Z` : "");
  }

  return ({ model, review }) => {
    const region = session.job ? review?.first?.region : review?.region;
    const isOff = !review || !(model?.takesRegion || (session.job && region));
    byId("region").hidden = isOff;
    outline.toggleAttribute("hidden", isOff || image.hidden);
    frame.classList.toggle("drawable", !isOff && !image.hidden && !session.job);
    byId("region-form").hidden = byId("region-key").hidden = isOff || Boolean(session.job);
    if (isOff) return;
    setText(byId("region-note"), session.job ? noteOnRow(review.first) : noteOnUpload(review, model));
    draw((drag?.review === review && drag.box) || region);
    if (shown[0] === review && shown[1] === region) return;
    shown = [review, region];
    typed.value = region?.join(", ") ?? "";
    typed.setCustomValidity("");
  };
}

function inPixels(box) {
  return Math.max(...box) > 1;
}

function noteOnUpload({ region, error }, model) {
  if (model.takesOutline) return "This model reads a mask, which this page can't send. Score the images, and use gcbm review.";
  return region && !error
    ? "The answer is for the outlined region. Drag or type another to predict again."
    : "This model looks at a region. Drag a box on the image, or type one in pixels or fractions.";
}

function noteOnRow(first) {
  if (!first) return "";
  return first.region ? "The answer is for the outlined region, as in the job." : "The row’s region can’t be read.";
}
