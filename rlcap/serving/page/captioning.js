// Sends added files to the server, a few at a time, and puts the answers in the list.

import { contentId, isHidden, thumbnailOf } from "./files.js";
import { counted, keepingPlace } from "./list.js";
import { savePhoto } from "./storage.js";

const CONCURRENT_REQUESTS = 6; // a browser's limit for one server
const FORM_BYTES = 1000; // what multipart adds to a file

const $ = (selector) => document.querySelector(selector);

export class Captioning {
  #api;
  #list;
  #queue = Promise.resolve();
  #abort = new AbortController();
  #total = 0;
  #done = 0;
  #failed = 0;
  #skipped = 0;

  constructor(api, list) {
    this.#api = api;
    this.#list = list;
  }

  get busy() {
    return this.#done < this.#total;
  }

  // Each file is {file, path}. They start after those of earlier calls.
  async add(files) {
    const info = await this.#api.info();
    if (!this.busy) this.#reset();
    const isPhoto = ({ path }) => info.suffixes.some((suffix) => path.toLowerCase().endsWith(suffix));
    const visible = files.filter(({ path }) => !isHidden(path));
    // A file that was chosen by itself is tried whatever its name.
    const photos = visible.filter((each) => isPhoto(each) || !each.path.includes("/"));
    this.#skipped += visible.length - photos.length;
    this.#total += photos.length;
    this.#showProgress();
    const { signal } = this.#abort;
    this.#queue = this.#queue.then(() => this.#captionAll(photos, info, signal));
  }

  stop() {
    this.#abort.abort();
    this.#abort = new AbortController();
    this.#total = this.#done;
    this.#showProgress("Stopped. ");
  }

  async #captionAll(photos, info, signal) {
    const remaining = photos.values();
    const captioned = new Map(); // by content id, so that copies of a photo share one row
    const work = async () => {
      for (const { file, path } of remaining) {
        if (signal.aborted) return;
        const error = await this.#caption(file, path, info, captioned, signal).catch((e) => e);
        if (signal.aborted) return;
        if (error) this.#showFailure(path, error);
        this.#done++;
        this.#showProgress();
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_REQUESTS }, work));
  }

  async #caption(file, path, info, captioned, signal) {
    const limit = info.limits.request_bytes;
    if (!file) throw new Error("It cannot be opened.");
    if (file.size + FORM_BYTES > limit) throw new Error(`It is over the limit of ${limit / 1e6} MB.`);
    const content = await file.arrayBuffer();
    const id = contentId(content);
    if (!captioned.has(id)) captioned.set(id, this.#describe(id, content, info, signal));
    const photo = await captioned.get(id);
    photo.paths = [...new Set([...photo.paths, path])].sort();
    await savePhoto(photo).catch((error) => {
      throw new Error(`The browser could not save it (${error?.name}). Remove some photos.`);
    });
    this.#list.show({ ...photo });
  }

  // A known photo is captioned again only if it is unreviewed and the server was restarted since.
  async #describe(id, content, { instance }, signal) {
    const row = this.#list.get(id);
    if (row && (row.hasWork || row.photo.instance === instance)) return { ...row.photo, paths: [] };
    const file = new Blob([content]);
    const { caption, confidence } = await this.#api.caption(file, signal);
    const thumbnail = await thumbnailOf(file).catch(() => this.#api.preview(file, signal));
    return { id, paths: [], caption, confidence, instance, thumbnail };
  }

  #reset() {
    this.#total = this.#done = this.#failed = this.#skipped = 0;
    $("#failures").hidden = true;
    $("#failures ul").replaceChildren();
  }

  #showProgress(prefix = "") {
    keepingPlace(() => {
      if (!this.busy && document.activeElement === $("#stop")) $("#choose-photos").focus();
      $("#working").hidden = !this.busy;
      Object.assign($("#progress"), { max: this.#total || 1, value: this.#done });
      $("#count").textContent = `${this.#done.toLocaleString("en")} of ${this.#total.toLocaleString("en")}`;
      const failed = this.#failed ? ` ${counted(this.#failed, "file")} failed.` : "";
      const skipped = this.#skipped ? ` Skipped ${counted(this.#skipped, "file")} in other formats.` : "";
      const result = `${prefix}Captioned ${counted(this.#done - this.#failed, "photo")}.${failed}${skipped}`;
      $("#status").textContent = this.busy ? "" : result;
    });
  }

  #showFailure(path, error) {
    this.#failed++;
    keepingPlace(() => {
      const item = document.createElement("li");
      const name = Object.assign(document.createElement("bdi"), { textContent: path });
      item.append(name, `: ${error.message}`);
      $("#failures ul").append(item);
      $("#failures summary").textContent = `${counted(this.#failed, "file")} could not be captioned`;
      $("#failures").hidden = false;
    });
  }
}
