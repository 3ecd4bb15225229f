// The open photos. The page keeps their files, so it can send them again to an app that was restarted.
import { Album } from "./album.js";
import { Gone, Interrupted, retrying } from "./connection.js";
import { clearErrors, reportError } from "./errors.js";
import { isRunning, run } from "./jobs.js";
import { ui, write } from "./ui.js";

let photos = []; // in the order of the list; each has its `file`, its `option`, and whether the app has `accepted` it
let album = new Album();

/** Fires "change" when photos are opened or closed, or another is shown. */
export const photoList = new EventTarget();
export const openPhotos = () => photos;
export const shownPhoto = () => photos[ui.photo.selectedIndex];
export const isOpen = (photo) => photos.includes(photo);

/** Have the app delete its copies. Whatever needs a photo after this sends it again. */
export function closeAlbum() {
  album.close();
  album = new Album();
}

export function showPhoto(photo) {
  if (photo) photo.option.selected = true;
  photoList.dispatchEvent(new Event("change"));
}

/** Add files to the open photos, and show the first. */
export function addPhotos(files) {
  if (!files.length) return;
  if (!isRunning("upload")) clearErrors("refusal");
  const bytes = [...photos.map((photo) => photo.file), ...files].reduce((sum, file) => sum + file.size, 0);
  if (bytes > Number(ui.files.dataset.most)) return reportError("refusal", ui.files.dataset.refusal);

  const added = files.map((file) => ({ file, option: new Option(file.name), accepted: false }));
  photos = [...photos, ...added];
  added.forEach((photo) => ui.photo.add(photo.option));
  showPhoto(added[0]);
  run("upload", (job) => withPhotos(photos, job, () => {}));
}

export function closePhotos(closed) {
  const fromShown = photos.slice(ui.photo.selectedIndex);
  photos = photos.filter((photo) => !closed.includes(photo));
  closed.forEach((photo) => photo.option.remove());
  if (photos.length) closed.forEach((photo) => album.remove(photo));
  else closeAlbum();
  showPhoto(fromShown.find(isOpen) ?? photos.at(-1));
}

/** Close the photos that are still on their way. */
export function cancelUploads() {
  const unsent = photos.filter((photo) => !photo.accepted);
  if (!unsent.length) return;
  reportError("refusal", `${unsent.length} of ${photos.length} photos were not opened.`);
  closePhotos(unsent);
}

/**
 * Return `work(album, names)`, once the app has every wanted photo that is still open. With none left, do nothing.
 * If the app restarts meanwhile, all of this starts again.
 */
export const withPhotos = (wanted, job, work) => retrying(job, async () => {
  const used = album;
  try {
    const names = new Map();
    for (const [done, photo] of wanted.entries()) {
      if (!isOpen(photo)) continue;
      job.say(`Opening ${done + 1} of ${wanted.length}: ${photo.file.name}`);
      names.set(photo, await send(photo, used));
      job.signal.throwIfAborted();
    }
    const left = wanted.filter(isOpen);
    if (left.length) return await work(used, left.map((photo) => names.get(photo)));
  } catch (error) {
    if (error instanceof Gone && album === used) closeAlbum();
    throw error;
  }
});

/** Return the app's name for the photo. If the app refuses it, say why and close it. */
async function send(photo, used) {
  try {
    const name = await used.add(photo, photo === shownPhoto());
    photo.accepted = true;
    write(photo.option, name);
    return name;
  } catch (error) {
    if (!isOpen(photo)) return;
    if (error instanceof Interrupted) throw error;
    const { name } = photo.file;
    reportError("refusal", error.message.includes(name) ? error.message : `${name}: ${error.message}`);
    closePhotos([photo]);
  }
}
