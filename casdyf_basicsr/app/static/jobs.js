// The work in progress, and the line that tells of it. There is at most one job of each kind.
import { clearErrors, reportError } from "./errors.js";
import { ui, write } from "./ui.js";

const KINDS = ["example", "upload", "download", "preview"]; // the line tells of the first that is running
const jobs = new Map();
let caption = ui.status.textContent;

class Job extends AbortController {
  started = Date.now();
  text = "";

  say(text) {
    this.text = text;
    render();
  }
}

function render() {
  const job = jobs.get(KINDS.find(isRunning));
  const seconds = job ? Math.floor((Date.now() - job.started) / 1000) : 0;
  write(ui.status, job?.text ?? caption);
  write(ui.clock, seconds ? `${seconds} s` : "");
  ui.cancel.ariaDisabled = !job;
  ui.pair.ariaBusy = isRunning("preview");
}

export const isRunning = (kind) => jobs.has(kind);

/** Run `work(job)` in place of the last job of its kind, and show whatever goes wrong. */
export async function run(kind, work) {
  stop(kind);
  clearErrors(kind);
  const job = new Job();
  jobs.set(kind, job);
  try {
    await work(job);
  } catch (error) {
    if (!job.signal.aborted) reportError(kind, error.message);
  }
  if (jobs.get(kind) === job) jobs.delete(kind);
  render();
}

export function stop(kind) {
  jobs.get(kind)?.abort();
  jobs.delete(kind);
  render();
}

export const stopAll = () => KINDS.forEach(stop);

/** Set what the line says while no job runs. */
export function setCaption(text) {
  caption = text;
  render();
}

setInterval(render, 250);
render();
