// What each control does.
import { request, retrying } from "./connection.js";
import "./divider.js";
import { download, leaveOutClosedPhotos, restartDownload } from "./download.js";
import { dismissErrors } from "./errors.js";
import { run, stopAll } from "./jobs.js";
import {
  addPhotos, cancelUploads, closeAlbum, closePhotos, openPhotos, photoList, showPhoto, shownPhoto,
} from "./photos.js";
import { cancelPreview, followList, followStrength, followWeights } from "./preview.js";
import { ui, write } from "./ui.js";

const exampleFiles = new Map();

const openExample = (name) => run("example", async (job) => {
  const open = openPhotos().find((photo) => photo.file === exampleFiles.get(name));
  if (open) return showPhoto(open);
  job.say("Opening the example…");
  const content = await retrying(job, () => request(`examples/${name}`, { signal: job.signal }, "blob"));
  exampleFiles.set(name, new File([content], name));
  addPhotos([exampleFiles.get(name)]);
});

function updateButtons() {
  const count = openPhotos().length;
  write(ui.download, count > 1 ? `Download ${count} photos` : "Download");
  // `disabled` would take the focus away.
  for (const button of [ui.download, ui.close, ui.clear]) button.ariaDisabled = !count;
}

for (const button of document.querySelectorAll(".example")) button.onclick = () => openExample(button.value);
ui.choose.onclick = () => ui.files.click();
ui.files.onchange = () => {
  addPhotos([...ui.files.files]);
  ui.files.value = ""; // so that the same files can be chosen again
};
window.ondragover = (event) => event.preventDefault();
window.ondrop = (event) => {
  event.preventDefault();
  addPhotos([...event.dataTransfer.files]);
};
window.onpagehide = closeAlbum;

for (const listener of [updateButtons, followList, leaveOutClosedPhotos]) {
  photoList.addEventListener("change", listener);
}
ui.photo.onchange = followList;
ui.close.onclick = () => shownPhoto() && closePhotos([shownPhoto()]);
ui.clear.onclick = () => closePhotos(openPhotos());

ui.weights.onchange = followWeights;
ui.strength.oninput = () => {
  write(ui.amount, ui.strength.value);
  followStrength();
};
for (const control of [ui.weights, ui.strength, ui.png, ui.strip]) control.addEventListener("change", restartDownload);
ui.download.onclick = () => download(openPhotos());

ui.cancel.onclick = () => {
  if (ui.cancel.ariaDisabled === "true") return;
  cancelUploads();
  cancelPreview();
  stopAll();
};
ui.dismiss.onclick = dismissErrors;
ui.enlarge.onclick = () => ui.pair.requestFullscreen();
ui.enlarge.hidden = !document.fullscreenEnabled;
updateButtons();
