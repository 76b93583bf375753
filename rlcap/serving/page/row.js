// One photo of the list, with its caption and the user's review of it.

import { loadReview, saveReview } from "./storage.js";

const template = document.querySelector("#row").content.firstElementChild;

export class Row {
  element = template.cloneNode(true);
  #image = this.#part("img");
  #text = this.#part("textarea");
  #done = this.#part(".reviewed");
  #list;
  #review;

  constructor(photo, list) {
    this.#list = list;
    this.#review = loadReview(photo.id);
    this.show(photo);
    this.#text.oninput = () => this.#mark(true);
    this.#done.onchange = () => this.#mark(this.#done.checked);
    this.#text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      this.#mark(true);
      list.focusAfter(this);
    };
    this.#part(".undo").onclick = () => {
      this.#text.value = this.photo.caption;
      this.focus();
      this.#mark(false);
    };
    this.#part(".remove").onclick = () => list.remove([this]);
  }

  get paths() { return this.photo.paths; }
  get confidence() { return this.photo.confidence; }
  get text() { return this.#review?.text ?? this.photo.caption; }
  get reviewed() { return Boolean(this.#review?.done); }
  get hasWork() { return this.#review !== null; }

  show(photo) {
    if (photo.thumbnail && photo.thumbnail !== this.photo?.thumbnail) {
      URL.revokeObjectURL(this.#image.src);
      this.#image.src = URL.createObjectURL(photo.thumbnail);
    }
    this.photo = photo;
    const name = photo.paths.join(", ");
    this.#image.alt = name;
    this.#part(".name").textContent = name;
    this.#part(".confidence").textContent = `confidence ${photo.confidence.toFixed(2)}`;
    this.#text.setAttribute("aria-label", `Caption of ${name}`);
    this.#done.setAttribute("aria-label", `Reviewed: ${name}`);
    this.#part(".undo").setAttribute("aria-label", `Undo the correction of ${name}`);
    this.#part(".remove").setAttribute("aria-label", `Remove ${name}`);
    this.#render();
  }

  reloadReview() {
    this.#review = loadReview(this.photo.id);
    this.#render();
  }

  focus() {
    this.#text.focus({ preventScroll: true });
    this.#text.setSelectionRange(this.text.length, this.text.length);
    this.element.scrollIntoView({ block: "nearest" });
  }

  discard() {
    URL.revokeObjectURL(this.#image.src);
    this.element.remove();
  }

  #mark(done) {
    const text = this.#text.value;
    this.#review = done || text !== this.photo.caption ? { text, done: done && /\S/.test(text) } : null;
    this.#render();
    this.#list.changed();
    saveReview(this.photo.id, this.#review);
  }

  #render() {
    if (this.#text.value !== this.text) this.#text.value = this.text;
    const corrected = this.text !== this.photo.caption;
    this.#done.checked = this.reviewed;
    this.element.classList.toggle("done", this.reviewed);
    this.#part(".undo").hidden = !corrected;
    this.#part(".original").textContent = corrected ? `The model wrote: ${this.photo.caption}` : "";
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}
