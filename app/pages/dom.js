// Making elements and listening to them. The scripts of a page are joined into one, and this comes first.
"use strict";

const NO_PICTURE = "data:,"; // An address that loads nothing.

const element = (id) => document.getElementById(id);

// A child that is a string only ever becomes text, so no name can bring markup in. One that is false or empty is left
// out, so a caller can write `condition && child`.
function make(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

// Shows the element with this text, or hides it if there is none.
function showText(id, text) {
  element(id).textContent = text;
  element(id).hidden = !text;
}

// Enter would otherwise press the button that was clicked last.
function dropFocus() {
  document.activeElement.blur();
}

// Gives a handler that ignores the second click of a double click, which would land on an image that nobody has seen.
function onSingleClick(action) {
  return (event) => {
    if (event.detail <= 1) action();
  };
}

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

// `press` gets the plain keys, and `commands` has a handler for each letter that goes with Ctrl or ⌘. A handler returns
// whether it has used the key, which the browser then ignores.
function listenToKeys(press, commands) {
  document.addEventListener("keydown", (event) => {
    const handler = handlerFor(event);
    if (handler?.(event)) event.preventDefault();
  });

  function handlerFor(event) {
    if (event.isComposing) return null;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (!hasModifier || event.getModifierState("AltGraph")) return press; // AltGr types a character.
    if (event.altKey || event.shiftKey) return null;
    return commands[event.key.toLowerCase()];
  }
}
