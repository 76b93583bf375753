// Lists the user's files with their relative paths, and makes each one's id and thumbnail.

const THUMBNAIL_SIDE = 480;

export function chosenFiles(input) {
  return [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
}

// Call this during the drop event, after which the browser empties the transfer.
export async function droppedFiles(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    if (entry) return filesBelow(entry);
    const file = item.getAsFile();
    return [{ file, path: file.name }];
  });
  return (await Promise.all(found)).flat();
}

async function filesBelow(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve) => entry.file(resolve, () => resolve(null)));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    // Each call gives only some of a folder's entries.
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return found.flat();
    found.push(...(await Promise.all(entries.map(filesBelow))));
  }
}

// As in `rlcap caption`, hidden files and macOS's metadata inside a folder are ignored.
export function isHidden(path) {
  return path.split("/").slice(1).some((part) => part.startsWith(".") || part === "__MACOSX");
}

// The length and a 64-bit hash. crypto.subtle is missing on a page from another machine over HTTP.
export function contentId(buffer) {
  const words = new Int32Array(buffer, 0, buffer.byteLength >>> 2);
  let a = 1;
  let b = 2;
  for (const values of [words, new Uint8Array(buffer, words.byteLength)]) {
    for (let i = 0; i < values.length; i++) {
      a = Math.imul(a ^ values[i], 0x85ebca6b);
      a ^= a >>> 15;
      b = Math.imul(b + a, 0xc2b2ae35) ^ values[i];
      b ^= b >>> 13;
    }
  }
  return [buffer.byteLength, a >>> 0, b >>> 0].map((number) => number.toString(36)).join("-");
}

// An upright JPEG on white. Fails for a format that this browser cannot decode.
export async function thumbnailOf(photo) {
  const bitmap = await createImageBitmap(photo);
  const scale = Math.min(1, THUMBNAIL_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = canvas.getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.8 });
}
