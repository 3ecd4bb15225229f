// The page's elements, by their ids.
export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));

/** Set an element's text if it differs, since a screen reader may announce each change. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
