// The pictures before and after.
import { clearErrors } from "./errors.js";
import { isRunning, run, setCaption, stop } from "./jobs.js";
import { shownPhoto, withPhotos } from "./photos.js";
import { ui } from "./ui.js";

let pictured; // the photo that the pictures are of

export const method = () => ({
  weights: ui.weights.querySelector(":checked").value,
  strength: ui.strength.valueAsNumber,
});

/** If the list shows another photo now, show its original at once, and start its preview. */
export function followList() {
  if (shownPhoto() === pictured) return;
  pictured = shownPhoto();
  ui.before.hidden = ui.after.hidden = true;
  if (pictured) {
    showOriginal(URL.createObjectURL(pictured.file));
    preview();
  } else {
    showOriginal("");
    stop("preview");
    clearErrors("preview");
    setCaption("No photo is open.");
  }
}

export function followWeights() {
  ui.after.hidden = true;
  preview();
}

/** A new strength waits for the last answer, since a slow network's output serves every strength. */
export function followStrength() {
  if (!isRunning("preview")) preview();
}

function showOriginal(url) {
  URL.revokeObjectURL(ui.before.src);
  ui.before.src = url;
}

function preview() {
  if (!pictured) return;
  run("preview", async (job) => {
    setCaption("No preview. Move the strength to try again.");
    await withPhotos([pictured], job, (album, [name]) => fetchPictures(album, name, job));
  });
}

async function fetchPictures(album, name, job) {
  const { signal } = job;
  job.say("Dehazing the preview…");
  try {
    // The app's copy replaces the file: a browser can't show every format, and may not render it as the app does.
    if (ui.before.src.startsWith("blob:")) showOriginal(await album.ask("original", { query: { name }, signal }));
    let asked;
    do {
      asked = method();
      ui.after.src = await album.ask("preview", { body: { photos: [name], ...asked }, signal });
      ui.after.hidden = false;
    } while (asked.strength !== method().strength);
    setCaption(`Left: before. Right: ${asked.weights} at strength ${asked.strength}.`);
  } catch (error) {
    if (!signal.aborted) ui.after.hidden = true;
    throw error;
  }
}

/** Hide a result that no longer matches the controls, since the job that would replace it is being cancelled. */
export function cancelPreview() {
  if (isRunning("preview")) ui.after.hidden = true;
}

ui.before.onload = () => {
  ui.frame.style.setProperty("--ratio", ui.before.naturalWidth / ui.before.naturalHeight);
  ui.before.hidden = false;
};
ui.before.onerror = () => (ui.before.hidden = true);
