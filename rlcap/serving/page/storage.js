// Keeps the work in this browser, under each photo's content id.
//
// A photo is {id, paths, caption, confidence, instance, thumbnail}, in IndexedDB.
// A review is {text, done}, in localStorage. That is written at once, so a reload loses no key press.

const REVIEW = "rlcap review ";
let database;

function open() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("rlcap", 1);
    request.onupgradeneeded = () => request.result.createObjectStore("photos", { keyPath: "id" });
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function transact(mode, act) {
  const transaction = (await (database ??= open())).transaction("photos", mode);
  const request = act(transaction.objectStore("photos"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request?.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const loadPhotos = () => transact("readonly", (store) => store.getAll());
export const savePhoto = (photo) => transact("readwrite", (store) => store.put(photo));

export async function forget(ids) {
  await transact("readwrite", (store) => ids.forEach((id) => store.delete(id)));
  for (const id of ids) saveReview(id, null);
}

export const loadReview = (id) => JSON.parse(localStorage.getItem(REVIEW + id));

export function saveReview(id, review) {
  if (review) localStorage.setItem(REVIEW + id, JSON.stringify(review));
  else localStorage.removeItem(REVIEW + id);
}

// Calls back with a photo's id when another tab changes its review.
export function watchReviews(callback) {
  addEventListener("storage", ({ key }) => key?.startsWith(REVIEW) && callback(key.slice(REVIEW.length)));
}
