// Writes the CSV that `rlcap prepare` reads.
//
// A spreadsheet runs a cell that starts with one of =+-@ as a formula. The usual apostrophe would
// become part of the training caption, so such cells take other forms that mean the same to
// `prepare`: a path starts with "./", and a caption is a JSON list of one.

const NOT_PLAIN = /^[\s=+\-@[~]/;

// Each entry is {paths, text, reviewed, confidence}. Throws if a path names two photos.
export function tableOf(entries, withUnreviewed) {
  const lines = [["image", "caption", ...(withUnreviewed ? ["reviewed", "confidence"] : [])]];
  const seen = new Set();
  for (const { paths, text, reviewed, confidence } of entries) {
    const caption = text.replace(/\s+/g, " ").trim();
    if (!caption || !(reviewed || withUnreviewed)) continue;
    for (const path of paths) {
      if (seen.has(path)) {
        throw new Error(
          `Two different photos are named ${path}, and the table could not tell them apart. ` +
            "Add a folder that holds both: they get their paths and keep their corrections. Or remove one.",
        );
      }
      seen.add(path);
      lines.push([
        NOT_PLAIN.test(path) ? `./${path}` : path,
        NOT_PLAIN.test(caption) ? JSON.stringify([caption]) : caption,
        ...(withUnreviewed ? [reviewed ? "yes" : "no", String(confidence)] : []),
      ]);
    }
  }
  const text = lines.map((cells) => `${cells.map(quoted).join(",")}\r\n`).join("");
  // Excel needs the byte order mark to read UTF-8.
  return { rows: lines.length - 1, file: new Blob(["\ufeff", text], { type: "text/csv" }) };
}

function quoted(cell) {
  return /[",;|\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}
