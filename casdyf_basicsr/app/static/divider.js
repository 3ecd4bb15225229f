// The divider between before and after. A range input jumps to any finger, even one that only scrolls the page.
import { ui } from "./ui.js";

const SLACK = 10; // pixels that a finger must go sideways to be dragging
let press = null;

function place(percent) {
  ui.divider.value = percent; // which keeps it between 0 and 100
  ui.frame.style.setProperty("--divider", `${ui.divider.value}%`);
}

function follow(event) {
  const { left, width } = ui.frame.getBoundingClientRect();
  place((100 * (event.clientX - left)) / width);
}

ui.divider.oninput = () => place(ui.divider.value);
ui.pair.onpointerdown = (event) => {
  if (!event.isPrimary || event.button !== 0 || ui.after.hidden) return;
  press = { x: event.clientX, percent: ui.divider.value, dragging: event.pointerType === "mouse" };
  ui.pair.setPointerCapture(event.pointerId);
  if (press.dragging) follow(event);
};
ui.pair.onpointermove = (event) => {
  if (!press || !event.isPrimary) return;
  press.dragging ||= Math.abs(event.clientX - press.x) > SLACK;
  if (press.dragging) follow(event);
};
ui.pair.onpointerup = (event) => {
  if (press && event.isPrimary) follow(event);
  press = null;
};
// The browser has taken the gesture, to scroll or to zoom.
ui.pair.onpointercancel = () => {
  if (press) place(press.percent);
  press = null;
};
