// Requests to the server. They wait and try again while it is busy, away or asking for its token.

const RETRY_SECONDS = 2;
const TEMPORARY = [408, 429, 502, 503, 504];

export class Api {
  #askForToken;
  #onWait;
  #asking = null;

  // askForToken(wasWrong) resolves to a token. onWait(text) says why a request waits, or "".
  constructor(askForToken, onWait) {
    this.#askForToken = askForToken;
    this.#onWait = onWait;
  }

  async info() {
    return (await this.#request("info", {})).json();
  }

  async caption(photo, signal) {
    const [row] = await (await this.#post("caption", photo, signal)).json();
    if (row.error) throw new Error(row.error);
    return row;
  }

  async preview(photo, signal) {
    return (await this.#post("preview", photo, signal)).blob();
  }

  #post(path, photo, signal) {
    const body = new FormData();
    body.append("files", photo, "photo");
    return this.#request(path, { method: "POST", body, signal });
  }

  async #request(path, options) {
    for (;;) {
      const token = sessionStorage.getItem("token");
      const headers = token ? { Authorization: `Bearer ${token}` } : {};
      const response = await fetch(path, { ...options, headers }).catch(() => null);
      options.signal?.throwIfAborted();
      if (response && !TEMPORARY.includes(response.status)) {
        this.#onWait("");
        if (response.ok) return response;
        if (response.status !== 401) throw new Error(await reasonOf(response));
        await this.#replaceToken(token);
      } else {
        const state = response?.status === 429 ? "is busy" : "does not answer";
        this.#onWait(`The server ${state}. Trying again.`);
        const seconds = Number(response?.headers.get("Retry-After")) || RETRY_SECONDS;
        await new Promise((resolve) => setTimeout(resolve, 1000 * seconds * (1 + Math.random())));
      }
    }
  }

  // Concurrent requests share one question.
  async #replaceToken(refused) {
    if (sessionStorage.getItem("token") !== refused) return;
    this.#asking ??= this.#askForToken(refused !== null).then((token) => {
      sessionStorage.setItem("token", token);
      this.#asking = null;
    });
    await this.#asking;
  }
}

async function reasonOf(response) {
  const body = await response.json().catch(() => ({}));
  return body.error ?? `The server answered with status ${response.status}.`;
}
