// node classify.mjs PORTABLE.onnx MANIFEST.json IMAGE...
// Prints one line of JSON for each image.
import { readFileSync } from "node:fs";
import sharp from "sharp";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // It is read when the library loads.
const { InferenceSession, Tensor } = (await import("onnxruntime-node")).default;

const [graph, manifest, ...images] = process.argv.slice(2);
const { concepts } = JSON.parse(readFileSync(manifest, "utf8"));
const session = await InferenceSession.create(graph, { logSeverityLevel: 3 });

for (const path of images) {
  // Decode only, to upright 8-bit RGB on white. The graph resizes, crops and normalises.
  const { data, info } = await sharp(path, { autoOrient: true, ignoreIcc: true })
    .flatten({ background: "white" })
    .toColourspace("srgb")
    .raw()
    .toBuffer({ resolveWithObject: true });

  const outputs = await session.run({ image: new Tensor("uint8", data, [1, info.height, info.width, 3]) });

  const answer = {
    path,
    label: outputs.label.data[0],
    confidence: Math.max(...outputs.class_probs.data),
    novelty: outputs.novelty?.data[0] ?? null,
    needs_review: Boolean(outputs.needs_review.data[0]),
    concepts: Object.fromEntries(concepts.map((name, k) => [name, outputs.concept_probs.data[k]])),
  };
  console.log(JSON.stringify(answer));
}
