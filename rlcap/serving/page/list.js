// The rows, with the least confident first.

import { Row } from "./row.js";
import { forget, watchReviews } from "./storage.js";

export class List {
  rows = [];
  #byId = new Map();
  #element = document.querySelector("#rows");

  constructor(photos) {
    for (const photo of photos.sort((a, b) => a.confidence - b.confidence)) this.#insert(photo);
    this.changed();
    watchReviews((id) => {
      this.get(id)?.reloadReview();
      this.changed();
    });
  }

  get(id) {
    return this.#byId.get(id);
  }

  // Adds a photo, or updates its row.
  show(photo) {
    keepingPlace(() => {
      const row = this.get(photo.id);
      const moves = row?.confidence !== photo.confidence;
      // Moving a row would take the focus from it.
      if (row && (!moves || row.element.matches(":focus-within"))) return row.show(photo);
      if (row) this.#discard(row);
      this.#insert(photo);
      this.changed();
    });
  }

  async remove(rows) {
    const worked = rows.filter((row) => row.hasWork).length;
    const question = `This also deletes your review of ${counted(worked, "caption")}. Remove?`;
    if (worked && !confirm(question)) return;
    const place = this.rows.indexOf(rows[0]);
    await forget(rows.map((row) => row.photo.id));
    for (const row of rows) this.#discard(row);
    this.changed();
    (this.rows[place] ?? this.rows.at(-1) ?? document.querySelector("#choose-photos")).focus();
  }

  // Goes to the next unreviewed row, or to the download when there is none.
  focusAfter(row) {
    const place = this.rows.indexOf(row);
    const others = [...this.rows.slice(place + 1), ...this.rows.slice(0, place)];
    (others.find((other) => !other.reviewed) ?? document.querySelector("#download")).focus();
  }

  changed() {
    const reviewed = this.rows.filter((row) => row.reviewed).length.toLocaleString("en");
    const summary = `${reviewed} of ${counted(this.rows.length, "caption")} reviewed`;
    document.querySelector("#summary").textContent = summary;
    document.querySelector("#review").hidden = !this.rows.length;
  }

  #insert(photo) {
    const row = new Row(photo, this);
    const place = this.rows.findLastIndex((other) => other.confidence <= photo.confidence) + 1;
    this.#element.insertBefore(row.element, this.rows[place]?.element ?? null);
    this.rows.splice(place, 0, row);
    this.#byId.set(photo.id, row);
  }

  #discard(row) {
    if (!this.#byId.delete(row.photo.id)) return;
    this.rows.splice(this.rows.indexOf(row), 1);
    row.discard();
  }
}

// Changes the page, and scrolls so that the row being typed in or pointed at stays where it is.
export function keepingPlace(change) {
  const focused = document.activeElement.closest("#rows li");
  const anchor = focused && isOnScreen(focused) ? focused : document.querySelector("#rows li:hover");
  const top = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
