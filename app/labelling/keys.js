// The keyboard. A function that is named `press` something returns whether it has used the key.
const earlyKeys = []; // The keys that were pressed while a step was being saved.

function press(event) {
  const showsAQuestion = !element("asking").hidden;
  if (isBusy() && showsAQuestion) return pressLater(event);

  const isTyping = event.target instanceof HTMLInputElement;
  if (!isTyping && (event.key === "[" || event.key === "]")) {
    changeView(event.key === "]" ? 1 : -1);
    return true;
  }
  if (!showsAQuestion) return false;
  if (view.kind === "grid" && tiles.press(event)) return true;

  const skips = event.key === "PageDown" || event.key === "ArrowRight" || (event.key === "Escape" && wanted.image);
  const isEditing = isTyping && event.target.value !== "";
  if (skips && !isEditing) {
    if (!event.repeat) skip();
    return true;
  }
  return chooser.press(event);
}

// In a box whose text has been changed, Ctrl+Z is left to the browser.
function pressUndo(event) {
  if (isBusy()) return pressLater(event);
  const { target } = event;
  const isEditing = target instanceof HTMLInputElement && target.value !== target.defaultValue;
  if (isEditing) return false;
  if (!event.repeat) undo();
  return true;
}

function changeView(step) {
  const buttons = VIEW_BUTTONS.filter((button) => !button.hidden);
  const current = buttons.findIndex((button) => button.ariaCurrent);
  buttons.at((current + step) % buttons.length).click();
}

function pressLater(event) {
  if (!event.repeat) earlyKeys.push(event);
  return true;
}

function forgetEarlyKeys() {
  earlyKeys.length = 0;
}

// Typing goes on where it was. A key that would answer by itself is not taken, since nobody had seen the image.
function pressEarlyKeys() {
  while (earlyKeys.length && !isBusy()) {
    const { key, timeStamp, ctrlKey, metaKey } = earlyKeys.shift();
    const event = { key, timeStamp, target: document.activeElement };
    if (ctrlKey || metaKey) undo(); // Ctrl+Z is the only command.
    else if (element("asking").hidden) forgetEarlyKeys();
    else if (isDigitOfAName(key, earlyKeys[0]?.key)) chooser.edit(key);
    else if (chooser.answersBy(event)) showProblem(`You pressed ${key} before this was shown, so it gave no answer.`);
    else if (!press(event)) chooser.edit(key);
  }
}

// As the 3 is in "3d print".
function isDigitOfAName(key, nextKey) {
  return /\d/.test(key) && nextKey?.length === 1 && /\D/.test(nextKey);
}
