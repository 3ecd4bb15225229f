// The app's copies of this page's photos. If the app loses them, the page starts a new album.
import { Gone, request } from "./connection.js";

function post(path, secret, { body, ...options }, as) {
  const isFile = body instanceof File;
  const headers = { Album: secret, "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  return request(path, { method: "POST", headers, body: isFile ? body : JSON.stringify(body), ...options }, as);
}

export class Album {
  #secret = null; // a promise, from the first request on
  #uploads = new Map(); // by photo: a promise of its name, and the means to abort that

  async ask(path, { query = {}, as, ...options }) {
    this.#secret ??= post("open", "none", {}).catch((error) => {
      this.#secret = null;
      throw error;
    });
    return post(`${path}?${new URLSearchParams(query)}`, await this.#secret, options, as);
  }

  /** Return the app's name for the photo. All jobs that need a photo share one upload. */
  add(photo, shown) {
    if (!this.#uploads.has(photo)) {
      const controller = new AbortController();
      const name = this.#upload(photo.file, shown, controller.signal);
      name.catch(() => this.#uploads.delete(photo));
      this.#uploads.set(photo, { name, controller });
    }
    return this.#uploads.get(photo).name;
  }

  async #upload(file, shown, signal) {
    try {
      await file.slice(0, 1).arrayBuffer(); // `fetch` would blame the connection for a folder or a deleted file
    } catch {
      throw new Error(`Cannot read ${file.name}.`);
    }
    return this.ask("add", { query: { name: file.name, shown }, body: file, signal });
  }

  remove(photo) {
    const upload = this.#uploads.get(photo);
    this.#uploads.delete(photo);
    upload?.controller.abort();
    // If this fails, the copy goes with the album.
    upload?.name.then((name) => this.ask("remove", { query: { name } })).catch(() => {});
  }

  close() {
    const gone = new Gone("The photo was not opened."); // so that whoever still needs it turns to the next album
    this.#uploads.forEach((upload) => upload.controller.abort(gone));
    // If this fails, the app closes the album once it is idle.
    this.#secret?.then((secret) => post("close", secret, { keepalive: true })).catch(() => {});
  }
}
