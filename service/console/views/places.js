// The map of the concept in focus, over the image. A click there says where the concept really is.

import { byId, html, setText } from "../elements.js";
import { POINT } from "../sheet.js";

const SIDE = 900; // Of the canvas, whose shape is the image's.
const VEIL = "rgb(120 128 144 / 80%)";

export function placesView(session) {
  const [image, canvas, choice] = [byId("image"), byId("map"), byId("place")];
  let built = null;
  let drawn = [];

  choice.onchange = () => session.focusOn(choice.value || null);
  byId("enlarge").onclick = () => byId("frame").requestFullscreen?.();
  byId("unpoint").onclick = () => session.edit((sheet) => sheet.say(POINT + session.focus, undefined));
  canvas.onclick = ({ offsetX, offsetY }) => {
    const scale = Math.min(canvas.clientWidth / canvas.width, canvas.clientHeight / canvas.height);
    const fraction = (offset, box, side) => Number((0.5 + (offset - box / 2) / (side * scale)).toFixed(3));
    const x = fraction(offsetX, canvas.clientWidth, canvas.width);
    const y = fraction(offsetY, canvas.clientHeight, canvas.height);
    const topic = POINT + session.focus;
    if ([x, y].every((each) => each >= 0 && each <= 1)) session.edit((sheet) => sheet.say(topic, { x, y }));
  };

  return ({ model, review, answer }) => {
    byId("places").hidden = !model?.description.places;
    canvas.hidden = true;
    if (!review || byId("places").hidden) return;
    if (built !== model) {
      const option = ({ name }) => html("option", { value: name }, model.title(name));
      choice.replaceChildren(html("option", { value: "" }, "Show no map"), ...model.questions.map(option));
      built = model;
    }
    choice.value = session.focus ?? "";
    const place = answer && review.located?.locations.find(({ name }) => name === session.focus);
    const point = place && review.answers.get(POINT + place.name);
    byId("unpoint").hidden = !point;
    setText(byId("place-note"), note(place, point));
    canvas.hidden = !place || image.hidden;
    if (canvas.hidden || (drawn[0] === place && drawn[1] === point)) return;
    drawn = [place, point];
    const scale = SIDE / Math.max(image.naturalWidth, image.naturalHeight);
    [canvas.width, canvas.height] = [image.naturalWidth * scale, image.naturalHeight * scale];
    draw(canvas, place, review.located.window, point);
  };
}

function note(place, point) {
  if (!place) return "Choose a concept to see where the model read it.";
  const lit = place.taught ? "The model read it from the clear part." : "The model looked at the clear part. Nobody taught it where to.";
  return `${lit} ${point ? "Your point will teach the next model." : "Click where it really is, to teach the next model."}`;
}

/** The image is veiled in grey, and not tinted, since many concepts are colours. */
function draw(canvas, { map, x, y }, [left, top, right, bottom], point) {
  const weights = map.flat();
  const most = Math.max(...weights);
  const light = new OffscreenCanvas(map[0].length, map.length);
  const pixels = Uint8ClampedArray.from(weights.flatMap((weight) => [0, 0, 0, 255 * Math.sqrt(weight / most)]));
  light.getContext("2d").putImageData(new ImageData(pixels, light.width), 0, 0);

  const { width, height } = canvas;
  const pen = canvas.getContext("2d");
  pen.fillStyle = VEIL;
  pen.fillRect(0, 0, width, height);
  pen.globalCompositeOperation = "destination-out";
  pen.drawImage(light, left * width, top * height, (right - left) * width, (bottom - top) * height);
  pen.globalCompositeOperation = "source-over";
  const ring = (at, colour) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth: SIDE / 120 });
    pen.beginPath();
    pen.arc(at.x * width, at.y * height, SIDE / 40, 0, 2 * Math.PI);
    pen.stroke();
  };
  ring({ x, y }, "#ffd400");
  if (point) ring(point, "#00e5ff");
}
