"use strict";
const dropArea = document.getElementById("drop");
const chooser = document.getElementById("files");
let queue = Promise.resolve(); // Files are sent one after another, however many are dropped.

function post(route, field, file) {
  const body = new FormData();
  body.append(field, file);
  return fetch(route, { method: "POST", body });
}

function describe(row) {
  const certainty = row.status === "checked" ? "checked by a person" : `${Math.round(100 * row.confidence)}% confident`;
  if (row.prediction !== "unknown") return certainty;
  const groupName = row.group_name ? ` (${row.group_name})` : "";
  const group = row.group ? `, in group ${row.group}${groupName}` : "";
  return `${certainty}${group}. Closest: ${row.closest}`;
}

async function answerFor(file) {
  const failure = (why) => ({ answered: false, title: "No answer", why });
  try {
    const reply = await post("predict", "images", file);
    const body = await reply.json();
    if (!reply.ok) return failure(String(body.detail));
    const [row] = body;
    return { answered: true, title: row.prediction, why: describe(row) };
  } catch {
    return failure("The service did not reply. It may have stopped, or this may be a folder or too large.");
  }
}

// The service makes a JPEG of a file that this browser cannot show.
async function showPreview(picture, file) {
  const reply = await post("preview", "image", file);
  picture.src = URL.createObjectURL(await reply.blob());
}

function showPicture(picture, file) {
  picture.addEventListener("error", () => showPreview(picture, file).catch(() => {}), { once: true });
  picture.loading = "lazy";
  picture.src = URL.createObjectURL(file);
}

async function fillCard(card, file) {
  const { answered, title, why } = await answerFor(file);
  card.querySelector("b").textContent = title;
  card.querySelector(".why").textContent = why;
  card.className = answered ? "done" : "done bad";
  if (answered) showPicture(card.querySelector("img"), file);
}

function ask(files) {
  const cards = [];
  for (const file of files) {
    const card = document.getElementById("card").content.firstElementChild.cloneNode(true);
    card.querySelector(".file").textContent = file.name;
    queue = queue.then(() => fillCard(card, file));
    cards.push(card);
  }
  document.getElementById("answers").prepend(...cards);
}

chooser.onchange = () => {
  ask(chooser.files);
  chooser.value = ""; // So that the same file can be chosen again.
};
document.onpaste = (event) => ask(event.clipboardData.files);
document.ondragover = (event) => {
  event.preventDefault();
  dropArea.classList.add("over");
};
document.ondragleave = () => dropArea.classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  dropArea.classList.remove("over");
  ask(event.dataTransfer.files);
};
