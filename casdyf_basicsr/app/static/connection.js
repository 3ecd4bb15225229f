// Requests to the app, which may be stopped and started again at any time.
import { clearErrors, reportError } from "./errors.js";

const NO_ANSWER = "The app does not answer. If it was restarted on another port, open the address that it printed.";
const BROKEN = "The connection to the app keeps breaking. Try again.";
const CRASHED = "The app failed. Its terminal shows why.";
const MOST_TRIES = 6; // a restart can cost two: one without an answer, and one without the photos
let waiting = null;

/** A failure that another try can mend. */
export class Interrupted extends Error {}

/** The app has lost the page's photos. */
export class Gone extends Interrupted {}

/** Return the answer's body, read `as` "json" or "blob". The app stops its work when `options.signal` aborts. */
export async function request(path, options, as = "json") {
  let response;
  try {
    response = await fetch(path, options);
    if (response.ok) return await response[as]();
  } catch {
    throw new Interrupted(BROKEN);
  } finally {
    options.signal?.throwIfAborted(); // even if the answer came, so that a job that was stopped goes no further
  }
  const { detail = CRASHED } = await response.json().catch(() => ({}));
  throw response.status === 410 ? new Gone(detail) : new Error(detail);
}

/** Return `attempt()`. If that is interrupted, wait for the app and try again. */
export async function retrying(job, attempt) {
  for (let tries = 1; ; tries++) {
    job.signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof Interrupted) || tries === MOST_TRIES) throw error;
    }
    job.say("Waiting for the app…");
    waiting ??= waitForApp().finally(() => (waiting = null));
    await waiting;
  }
}

async function waitForApp() {
  const answers = () => fetch(".").then((response) => response.ok, () => false);
  if (await answers()) return;
  reportError("connection", NO_ANSWER);
  do {
    await new Promise((resolve) => setTimeout(resolve, 1000));
  } while (!(await answers()));
  clearErrors("connection");
}
