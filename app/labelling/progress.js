// The column beside every view: how far the labelling is, and what the run would say if it were written now.
const percent = (share) => `${Math.round(100 * share)}%`;
const withCommas = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;

const PLOT = { left: 28, width: 210, bottom: 62, height: 56 }; // Where the rules of the SVG in page.html are.
const SHORTEST_AXIS = 10; // In answers, so that the first few do not stretch over the whole plot.

let counts; // The last reply from /counts, which may be some steps behind the overview.
let isCounting = false;

// What comes with every view.

function drawProgress() {
  const { answered, images, advice, undo, slips } = overview;
  const auditAdvice = "Answer the hard images too. The result comes at the end, or when you stop.";
  element("progress").hidden = false;
  element("count").textContent = `${withCommas(answered)} of ${withCommas(images)} answered`;
  element("advice").textContent = view.in_audit ? auditAdvice : advice;
  element("taken").textContent = undo ? `Saved: ${undo.words}` : "Each answer is saved at once.";
  element("undo").disabled = !undo;
  element("undo").title = undo ? `${undo.words} (Ctrl+Z)` : "";
  element("slips").hidden = !slips;
  element("slips").textContent = `${counted(slips, "answer")} to look at again`;
  drawCurve();
  drawAuditButtons();
  drawWarnings();
  if (counts) drawCounts();
}

function drawCurve() {
  const { curve, expected } = overview;
  const [answersSoFar] = curve.at(-1);
  const axisEnd = Math.max(answersSoFar, SHORTEST_AXIS);
  const points = curve.map(([answers, accuracy]) => {
    const x = PLOT.left + (PLOT.width * answers) / axisEnd;
    const y = PLOT.bottom - PLOT.height * accuracy;
    return `${x},${y}`;
  });
  element("curve").setAttribute("points", points.join(" "));
  element("curve-end").textContent = counted(axisEnd, "answer");
  element("expected").textContent =
    `unida guesses that ${percent(expected)} of all labels are right, yours included. Only an audit measures.`;
}

function drawAuditButtons() {
  const isUnderWay = Boolean(overview.audit);
  const isPossible = isUnderWay || overview.audit_size > 0;
  document.querySelector("[data-view=audit]").hidden = !isUnderWay;
  const button = element("audit");
  button.hidden = Boolean(view.in_audit) || !isPossible;
  if (isUnderWay) button.textContent = "Go on with the audit";
  else if (overview.audited) button.textContent = "Audit more images";
  else button.textContent = "Measure with an audit";
}

function drawWarnings() {
  const warnings = [...overview.warnings];
  if (overview.reopened) {
    const answers = counted(overview.reopened, "earlier answer");
    warnings.push(`${answers} of unknown gave way to a new class. Those are asked about first.`);
  }
  if (overview.other_tabs) {
    const tabs = counted(overview.other_tabs, "other tab");
    warnings.push(`Open in ${tabs}, with other images. Finish ends the labelling there too.`);
  }
  element("notes").replaceChildren(...warnings.map((words) => make("p", { className: "warning" }, words)));
}

// The counts. The whole target takes longer than the next question, so they follow when they are ready.

async function updateCounts() {
  if (isCounting || counts?.steps === overview.steps) return;
  isCounting = true;
  element("progress").ariaBusy = "true";
  const reply = await fetchJson("/counts");
  isCounting = false;
  if (reply.error) return;
  const isFirst = !counts;
  counts = { ...reply, sizes: new Map(reply.sizes) };
  drawCounts(isFirst);
  if (counts.steps < overview.steps) updateCounts();
}

function drawCounts(isFirst = false) {
  element("progress").ariaBusy = String(counts.steps < overview.steps);
  // Whoever watched an audit's result move would be tempted to stop at its best.
  if (isFirst || !view.in_audit) drawMeasured(counts.measured);
  drawSizes();
  for (const size of document.querySelectorAll("[data-size-of]")) size.textContent = sizeWords(size.dataset.sizeOf);
}

function sizeWords(name) {
  return counts?.sizes.has(name) ? `${counted(counts.sizes.get(name), "image")}, ` : "";
}

// `measured` is as `_measured` of progress.py gives it.
function drawMeasured(measured) {
  const hasResult = Boolean(measured?.others);
  element("measured").hidden = !hasResult;
  if (!hasResult) return;

  const lines = [];
  if (measured.interval) lines.push(...accuracyLines(measured), sureWords(measured));
  else lines.push("No image is left in the audit. Audit again to measure the rest.");
  const skipped = overview.audit_skipped;
  if (skipped) lines.push(`You skipped ${skipped}. If those were hard, this flatters the run.`);
  if (measured.left) lines.push(`${counted(measured.left, "answer")} left the audit and now count only as labels.`);
  element("measured").replaceChildren(...lines.map((line) => make("p", {}, line)));
}

// The interval is rounded outwards, so that it claims no more than was shown.
function accuracyLines({ right, audited, interval: [least, most] }) {
  const range = `${Math.floor(100 * least)}% to ${Math.ceil(100 * most)}%`;
  return [
    make("b", {}, `Measured: ${percent(right / audited)} right`),
    `${right} of ${counted(audited, "random image")}, so ${range} of those without an answer.`,
  ];
}

function sureWords({ audited, sure, others, precision, needed }) {
  const share = `${Number((100 * precision).toFixed(2))}%`;
  if (sure) {
    return (
      `Sure: ${counted(sure, "image")} of the other ${withCommas(others)}. ` +
      `At least ${share} of those are right, and predictions.csv marks them.`
    );
  }
  if (audited < needed) return `No image is sure yet, because that takes an audit of at least ${needed}.`;
  return (
    `No image is sure yet, because the audit does not show that ${share} are right. ` +
    "That takes more answers, or a larger audit."
  );
}

// A class without images is only listed if the user has added it.
function drawSizes() {
  const classes = overview.classes.map((one) => ({ ...one, images: counts.sizes.get(one.name) ?? 0 }));
  const listed = classes.filter((one) => one.images || one.added !== null);
  listed.sort((a, b) => b.images - a.images);
  element("sizes-title").textContent = counts.exact ? "Images in each class" : "Images in each class, about";
  element("sizes").replaceChildren(...listed.map((one) => sizeBar(one, listed[0].images)));
}

function sizeBar({ name, images, answers }, mostImages) {
  const title = `${counted(answers, "answer")}. Show a grid of it.`;
  const onclick = () => send(null, { name: "grids", of_class: name });
  const bar = make("button", { title, onclick }, make("span", { className: "clipped" }, name), withCommas(images));
  bar.style.setProperty("--share", percent(images / Math.max(1, mostImages)));
  return bar;
}
