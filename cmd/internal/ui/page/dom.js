// Elements are made only here, and every string becomes a text node.

/** @typedef {Node | string | number | false | null | undefined} Child */

const svgTags = new Set(["svg", "path", "rect", "text", "title"]);

/**
 * @param {string} name a tag, with classes after dots
 * @param {...(Child | Child[] | Object<string, string | number>)} parts children, or attributes
 * @returns {Element}
 */
export function h(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const part of parts.flat()) {
    if (part?.constructor === Object) {
      for (const [key, value] of Object.entries(part)) element.setAttribute(key, String(value));
    } else if (part || part === 0) {
      element.append(part instanceof Node ? part : String(part));
    }
  }
  return element;
}

/**
 * Makes an element's children like those given, keeping what it can, so that focus, selection and scrolling survive.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function patch(parent, children) {
  children.forEach((child, i) => {
    const old = parent.childNodes[i];
    if (!old) {
      parent.appendChild(child);
    } else if (old.isEqualNode(child)) {
      return;
    } else if (old instanceof Element && child instanceof Element && old.tagName === child.tagName) {
      for (const name of old.getAttributeNames()) if (!child.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of child.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, [...child.childNodes]);
    } else {
      old.replaceWith(child);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/** @param {string} selector @returns {HTMLElement} */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
