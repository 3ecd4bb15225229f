// The download. It holds the photos that were open when it was asked for, as the controls stand when it is saved.
import { reportError } from "./errors.js";
import { isRunning, run, stop } from "./jobs.js";
import { isOpen, withPhotos } from "./photos.js";
import { method } from "./preview.js";
import { ui } from "./ui.js";

let wanted = [];
let started = 0;

const choices = () => ({ ...method(), png: ui.png.checked, strip_metadata: ui.strip.checked });

export function download(photos) {
  wanted = photos;
  if (!photos.length) return stop("download");
  run("download", (job) => withPhotos(photos, job, (album, names) => makeAndSave(album, names, job)));
}

/** Start a download in progress again, as the page now stands. */
export function restartDownload() {
  if (isRunning("download")) download(wanted.filter(isOpen));
}

export function leaveOutClosedPhotos() {
  if (!wanted.every(isOpen)) restartDownload();
}

async function makeAndSave(album, names, job) {
  const asked = choices();
  const options = { query: { number: ++started }, signal: job.signal };
  const showProgress = (done) => job.say(`Dehazing ${Math.min(done + 1, names.length)} of ${names.length}…`);
  showProgress(0);
  const watch = setInterval(() => album.ask("progress", options).then(showProgress, () => {}), 500);
  const { name, errors } = await album
    .ask("download", { ...options, body: { photos: names, ...asked } })
    .finally(() => clearInterval(watch));
  const file = name && (await album.ask("result", { ...options, as: "blob" }));

  // A slider that is still held has told of no change yet. Nothing may be awaited between this check and the saving.
  if (JSON.stringify(asked) !== JSON.stringify(choices())) return restartDownload();
  errors.forEach((message) => reportError("download", message));
  if (file) save(file, name);
}

function save(file, name) {
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { download: name, href }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
