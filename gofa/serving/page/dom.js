// Text from the server or the user only ever becomes text nodes, never markup.

export const getElement = (id) => document.getElementById(id);

/** `selector` is a tag with optional classes, such as "p.note". Children that are false, null or "" are skipped. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

/** Like `createElement`, for a graph's or a user's text, which may be in a right-to-left script. */
export const createText = (selector, text) => Object.assign(createElement(selector, text), { dir: "auto" });

export function createButton(selector, label, onClick) {
  const button = Object.assign(createElement(selector, label), { type: "button" });
  button.addEventListener("click", onClick);
  return button;
}

export const formatNumber = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
