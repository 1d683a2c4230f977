// Where images come from: the pickers, a drop or a paste.

import { byId } from "./elements.js";

let suffixes;

/**
 * Call `receive` with `{path, file}` for each image. A path starts with the folder that was given, if any.
 * `imageSuffixes()` tells which of a folder's files are images.
 */
export function listenForFiles(imageSuffixes, receive) {
  suffixes = imageSuffixes;
  const pickers = { pick: "image-picker", "add-images": "image-picker", "add-folder": "folder-picker" };
  for (const [button, picker] of Object.entries(pickers)) byId(button).onclick = () => byId(picker).click();
  for (const picker of [byId("image-picker"), byId("folder-picker")]) {
    picker.onchange = async () => {
      const picked = [...picker.files];
      const wanted = await Promise.all(picked.map((file) => !file.webkitRelativePath || isImage(file)));
      const files = picked.filter((_, at) => wanted[at]);
      receive(files.map((file) => ({ path: file.webkitRelativePath || file.name, file })));
      picker.value = "";
    };
  }

  document.addEventListener("paste", (event) => {
    const files = [...event.clipboardData.files];
    if (files.length === 0) return;
    event.preventDefault();
    // Browsers call every pasted image image.png.
    receive(
      files.map((file) => ({ path: file.name.replace(/^image(?=\.\w+$)/, `pasted-${Date.now()}`), file })),
    );
  });

  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files"));
  });
  document.addEventListener("dragleave", (event) => {
    if (!event.relatedTarget) document.body.classList.remove("dropping");
  });
  document.addEventListener("drop", async (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    if (items.length > 0) receive((await Promise.all(items.map(dropped))).flat());
  });
}

function dropped(item) {
  const entry = item.webkitGetAsEntry();
  const file = item.getAsFile();
  return entry?.isDirectory ? imagesIn(entry) : [{ path: file.name, file }];
}

async function imagesIn(folder) {
  const reader = folder.createReader();
  const images = [];
  // A reader gives a hundred entries at a time.
  for (let entries; (entries = await new Promise(reader.readEntries.bind(reader))).length > 0;) {
    for (const entry of entries) {
      if (entry.isDirectory) images.push(await imagesIn(entry));
      else {
        const file = await new Promise(entry.file.bind(entry));
        if (await isImage(file)) images.push({ path: entry.fullPath.slice(1), file });
      }
    }
  }
  return images.flat();
}

/** By its name or, since a hospital's files have any name, by DICOM's mark. */
async function isImage(file) {
  const name = file.name.toLowerCase();
  if (name.startsWith(".") || name === "dicomdir") return false;
  return suffixes().some((suffix) => name.endsWith(suffix)) || (await file.slice(128, 132).text()) === "DICM";
}
