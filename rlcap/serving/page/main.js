// Connects the page's controls.

import { Api } from "./api.js";
import { Captioning } from "./captioning.js";
import { chosenFiles, droppedFiles } from "./files.js";
import { counted, keepingPlace, List } from "./list.js";
import { loadPhotos } from "./storage.js";
import { tableOf } from "./table.js";

const TABLE_NAME = "corrections.csv";

const $ = (selector) => document.querySelector(selector);

function showProblem(error) {
  const full = error?.name === "QuotaExceededError";
  $("#problem").textContent = full
    ? "The browser's storage is full, so your last change is not saved. Download the table, then remove some photos."
    : `Something failed: ${error?.message}`;
}

function askForToken(wasWrong) {
  $("#sign-in").hidden = false;
  $("#token-error").textContent = wasWrong ? "That is not the server's token." : "";
  $("#token").focus();
  return new Promise((resolve) => {
    $("#sign-in").onsubmit = (event) => {
      event.preventDefault();
      resolve($("#token").value.trim());
      $("#sign-in").reset();
      $("#sign-in").hidden = true;
      $("#choose-photos").focus();
    };
  });
}

function download(rows, withUnreviewed) {
  const table = tableOf(rows, withUnreviewed);
  if (!table.rows) throw new Error("No caption is reviewed yet. Correct some, or mark them as reviewed.");
  const href = URL.createObjectURL(table.file);
  Object.assign(document.createElement("a"), { href, download: TABLE_NAME }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return (
    `Downloaded ${counted(table.rows, "caption")}. Put the table beside the photos or the folder ` +
    `that you added, and run: rlcap prepare ${TABLE_NAME} --out DATA`
  );
}

addEventListener("error", (event) => showProblem(event.error));
addEventListener("unhandledrejection", (event) => showProblem(event.reason));

const api = new Api(askForToken, (text) => {
  if ($("#waiting").textContent !== text) keepingPlace(() => ($("#waiting").textContent = text));
});
const list = new List(await loadPhotos());
const captioning = new Captioning(api, list);

for (const kind of ["photos", "folder"]) {
  const input = $(`#${kind}`);
  $(`#choose-${kind}`).onclick = () => input.click();
  input.onchange = () => {
    captioning.add(chosenFiles(input));
    input.value = "";
  };
}
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = async (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  captioning.add(await droppedFiles(event.dataTransfer));
};

$("#stop").onclick = () => {
  captioning.stop();
  $("#waiting").textContent = "";
};
$("#clear").onclick = () => list.remove([...list.rows]);
$("#download").onclick = () => {
  try {
    const textContent = download(list.rows, $("#with-unreviewed").checked);
    Object.assign($("#downloaded"), { textContent, className: "" });
  } catch (error) {
    Object.assign($("#downloaded"), { textContent: error.message, className: "error" });
  }
};
// Choosing files before this point would do nothing.
for (const control of document.querySelectorAll("#add :disabled")) control.disabled = false;

$("#photos").accept = ["image/*", ...(await api.info()).suffixes].join();
