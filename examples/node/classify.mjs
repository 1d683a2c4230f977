// node classify.mjs PORTABLE.onnx MANIFEST.json IMAGE... [--set NAME=VALUE]... [--trust 0.8] [--roi 10,20,110,90]
// Prints one line of JSON for each image. --state adds the numbers that head.onnx takes.
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import sharp from "sharp";
import { Model, parseBox, parseOverrides } from "./model.mjs";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // It is read when the library loads.
const ort = (await import("onnxruntime-node")).default;

/** To upright 8-bit RGB on white, through the file's colour profile. */
async function decode(path) {
  const file = sharp(path, { autoOrient: true });
  if ((await file.metadata()).depth !== "uchar") {
    throw new Error(`${path} has more than 8 bits. Convert it through the manifest's preprocessing.windows.`);
  }
  const rgba = file.toColourspace("srgb").ensureAlpha();
  const { data: layer, info } = await rgba.raw().toBuffer({ resolveWithObject: true });
  // sharp's own flatten rounds down, and Pillow to the nearest.
  const data = new Uint8Array(info.width * info.height * 3);
  for (let at = 0, to = 0; at < layer.length; at++) {
    if (at % 4 < 3) data[to++] = 255 - Math.round(((255 - layer[at]) * layer[at | 3]) / 255);
  }
  return { data, width: info.width, height: info.height };
}

try {
  const text = { type: "string" };
  const options = { set: { ...text, multiple: true, default: [] }, trust: text, roi: text, state: { type: "boolean" } };
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const [graph, manifestFile, ...images] = positionals;
  if (images.length === 0) throw new Error("Give the portable graph, its manifest.json and an image.");

  const manifest = JSON.parse(readFileSync(manifestFile, "utf8"));
  const model = await Model.load(ort, graph, manifest);
  const asked = { overrides: parseOverrides(values.set), trust: values.trust, roi: values.roi && parseBox(values.roi) };
  for (const path of images) {
    const { state, ...answer } = await model.predict(await decode(path), asked);
    console.log(JSON.stringify({ path, ...answer, ...(values.state && { state: [...state] }) }));
  }
} catch (error) {
  console.error(`Error: ${error.message}`);
  process.exitCode = 2;
}
