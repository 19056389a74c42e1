// What the tab shows, how a step changes that, and last, which button does what.
const VIEW_BUTTONS = [...document.querySelectorAll("nav button")];
const POLL_EVERY_MS = 2000;

let wanted = { name: firstViewName() }; // The view that the tab asks for: a View of controller.py.
let view = {}; // The server's reply to that, from views.py.
let overview; // What the server gives with every view: the classes, the progress and the step to undo.
let sends = 0;
let hasLostContact = false;

const isBusy = () => document.body.ariaBusy === "true";
const isAsking = () => view.kind === "question" || view.kind === "grid";
const isFinished = () => view.kind === "finished";
const shownImages = () => (isAsking() ? view.images.map((image) => image.id) : []);

// If no audit is under way, the server shows a question in its place.
function firstViewName() {
  const name = location.hash.slice(1);
  return VIEW_BUTTONS.some((button) => button.dataset.view === name) ? name : "audit";
}

// Taking a step.

// Takes the `step`, an Action of controller.py or null, and then shows the view `next`, with `typed` in its search.
// Nothing on the page changes until the server has the step on disk.
async function send(step, next = wanted, typed = "") {
  if (isBusy()) return;
  document.body.ariaBusy = "true";
  sends++;
  if (step?.kind === "finish") showMessage("Writing the run…");
  const reply = await post({ step, view: next });
  if (reply.error) await recover(reply);
  else await showReply(reply, next);
  document.body.ariaBusy = "false";
  if (typed) chooser.type(typed);
  pressEarlyKeys();
}

async function showReply(reply, next) {
  if (reply.view.kind === "question") await preload(reply.view.images[0].id);
  goTo({ ...next, name: reply.view.name ?? next.name });
  overview = reply.overview;
  view = reply.view;
  showProblem(reply.notice);
  draw({ isSameView: false });
}

// A question must not appear while the last one's picture is still there.
async function preload(image) {
  const picture = make("img", { src: pictureAddress("large", image) });
  await picture.decode().catch(() => {});
}

// The browser's Back returns to the view before, or from one of the answers to their list.
function goTo(next) {
  const isOtherView = next.name !== history.state?.name;
  const opensAnImage = next.image && !history.state?.image;
  if (view.kind && (isOtherView || opensAnImage)) history.pushState(next, "", `#${next.name}`);
  else history.replaceState(next, "", `#${next.name}`);
  wanted = next;
}

// After a step has failed, the view stays, with whatever another tab has made of its image or its classes.
async function recover({ error, isUnreachable }) {
  forgetEarlyKeys();
  const sameQuestion = view.kind === "question" ? { ...wanted, image: view.images[0].id } : undefined;
  const reply = isUnreachable ? {} : await post({ view: sameQuestion, holds: shownImages() });
  overview = reply.overview ?? overview;
  if (isAsking()) {
    view = { ...view, ...reply.view };
    const remaining = view.likely.filter(([name]) => overview.classes.some((one) => one.name === name));
    view.likely = remaining.length ? remaining : [[UNKNOWN, null]];
  }
  if (overview) draw({ isSameView: true });
  showProblem(error, isUnreachable);
}

function undo() {
  if (overview?.undo && !isFinished()) send({ kind: "undo", step: overview.undo.step });
}

// Polling, which keeps the tab's images its own, and brings what the other tabs have done.

async function poll() {
  if (!isBusy()) {
    const sendsBefore = sends;
    const holds = [...shownImages(), ...(view.covers ?? [])];
    const reply = await post({ view: isAsking() ? undefined : wanted, holds }); // A question never changes by itself.
    const isStale = sends !== sendsBefore || isFinished();
    if (!isStale) showNews(reply);
  }
  if (!isFinished()) setTimeout(poll, POLL_EVERY_MS);
}

function showNews(reply) {
  if (reply.error) {
    showProblem(reply.error, true);
    return;
  }
  if (hasLostContact) showProblem("");
  const hasNews = JSON.stringify(reply.overview) !== JSON.stringify(overview);
  const isSameView = !reply.view || reply.view.kind === view.kind;
  overview = reply.overview;
  view = reply.view ?? view;
  if (hasNews || !isSameView) draw({ isSameView });
  else updateCounts();
}

// Drawing.

// The same view keeps what the user has typed and highlighted.
function draw({ isSameView }) {
  showMessage(...viewMessage());
  for (const button of VIEW_BUTTONS) button.ariaCurrent = button.dataset.view === wanted.name ? "page" : null;
  drawProgress();
  if (isAsking()) drawQuestion(isSameView);
  drawList(isSameView);
  if (isFinished()) {
    for (const button of document.querySelectorAll("button")) button.disabled = true;
  } else {
    updateCounts();
  }
}

// A problem that `passes` goes away by itself once the server answers again.
function showProblem(words, passes = false) {
  hasLostContact = passes;
  showText("problem", words);
}

// A message takes the place of the question.
function showMessage(...parts) {
  const hasMessage = parts.length > 0;
  element("message").hidden = !hasMessage;
  element("message").replaceChildren(...parts);
  element("asking").hidden = hasMessage || !isAsking();
}

function viewMessage() {
  if (view.kind === "done") return ["There is nothing left to ask. Press Finish to write the run."];
  if (view.kind === "waiting") return ["Another tab has the images that are left. They come here if it is closed."];
  if (view.kind === "finished") return finishedMessage(view.run);
  return [];
}

function finishedMessage(run) {
  if (!run) return ["Finished. Nothing was answered, so there is no new run."];
  const item = (command, words) => make("li", {}, make("code", {}, command), ` ${words}`);
  const commands = make(
    "ul",
    {},
    item(`unida export ${run} --out sorted`, "sorts the images into a folder for each class."),
    item(`unida serve ${run}`, "answers for new images."),
    item(`unida report ${run}`, "gives the path of its report."),
  );
  return [
    "Finished. The run is written, and you can close this page. Next:",
    commands,
    "To label on, run the same command again.",
  ];
}

// The buttons of page.html. Those of a list are made in lists.js.

const chooser = new Chooser(element("chooser"), { give, takeBack, onHighlight: drawConfirm });
const tiles = new Tiles(element("tiles"), { toggle: toggleTakenOut });

for (const button of VIEW_BUTTONS) button.onclick = () => send(null, { name: button.dataset.view });
element("skip").onclick = onSingleClick(skip);
element("confirm").onclick = onSingleClick(() => give(chooser.choice.name, chooser.choice.isNew));
element("undo").onclick = undo;
element("slips").onclick = () => send(null, { name: "answers", of_class: SLIPS });
element("audit").onclick = () => send({ kind: "audit" }, { name: "audit" });
element("stop-audit").onclick = () => send({ kind: "stop" });
element("finish").onclick = () => send({ kind: "finish" });

listenToKeys(press, { z: pressUndo });
addEventListener("popstate", ({ state }) => {
  if (state && !isFinished()) send(null, state);
});
send(null).then(() => setTimeout(poll, POLL_EVERY_MS));
