// The box of errors. Each has a kind, such as "download", so that it can go when its cause does.
import { ui, write } from "./ui.js";

let errors = [];

function show(current) {
  errors = current;
  // A lost connection comes first: it holds up all work, and a phone shows only a few lines.
  const ordered = [...errors.filter((error) => error.kind === "connection"), ...errors];
  write(ui.errors, [...new Set(ordered.map((error) => error.message))].join("\n"));
}

export const reportError = (kind, message) => show([...errors, { kind, message }]);
export const clearErrors = (kind) => show(errors.filter((error) => error.kind !== kind));
export const dismissErrors = () => show([]);
