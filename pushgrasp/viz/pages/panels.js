// The panels of a track, which is the column of one agent: {recording, stepIndex, step, root, topView}.
const ALL_STEPS = DATA.episodes.flat().flatMap((recording) => recording.steps);
const SCALE_MAXIMUM = ALL_STEPS.reduce((maximum, step) => Math.max(maximum, step.maps?.maximum ?? 1), 1);
const state = { episodeIndex: 0, stepIndex: 0, selectedMap: null, tracks: [] };
const getElement = (id) => document.getElementById(id);

// String children become text nodes, never markup.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const capitalize = (text) => text[0].toUpperCase() + text.slice(1);
const createMutedText = (text) => createElement("span", { className: "muted" }, text);
const formatDegrees = (radians) => `${+((radians * 180) / Math.PI).toFixed(1)}°`;
const formatPosition = ({ x, y }) => `x ${x.toFixed(3)} m, y ${y.toFixed(3)} m`;

function formatHeight({ recording, step }, index) {
  return step.height[index] === DATA.unseenHeight ? "unseen" : `height ${step.height[index] * recording.heightStep} mm`;
}

function getWorkspaceViewport({ x, y }) {
  return { center: [(x[0] + x[1]) / 2, (y[0] + y[1]) / 2], halfExtent: Math.max(x[1] - x[0], y[1] - y[0]) / 2 };
}

function getViewport(recording, maps, halfExtent) {
  return getElement("whole").checked || !maps ? getWorkspaceViewport(recording.workspace) : { center: maps.center, halfExtent };
}

function attachTooltip(topView, getText) {
  const tooltip = getElement("tooltip");
  // A touch pointer leaves when the finger lifts, so its tooltip stays until the next tap or scroll.
  topView.canvas.onpointerleave = (event) => event.pointerType === "touch" || (tooltip.hidden = true);
  topView.canvas.onpointermove = topView.canvas.onpointerdown = (event) => {
    const point = topView.getEventPoint(event), index = point ? topView.getGridIndex(point) : -1;
    tooltip.hidden = index < 0;
    if (tooltip.hidden) return;
    tooltip.textContent = getText(point, index);
    const offsetY = event.pointerType === "touch" ? -tooltip.offsetHeight - 24 : 16;
    tooltip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20), 0)}px`;
    tooltip.style.top = `${Math.max(Math.min(event.clientY + offsetY, innerHeight - tooltip.offsetHeight - 4), 0)}px`;
  };
}

function drawMap(topView, track, map) {
  topView.drawImage(track.step.background);
  if (map) topView.drawImage(map.render(SCALE_MAXIMUM, getElement("unmasked").checked), map.toWorld);
  topView.drawPolylines(track.step.targetOutlines, [[formatColor(DATA.colors.targetOutline), Math.max(topView.size / 200, 2)]]);
  attachTooltip(topView, (point, index) => {
    const pixel = map?.findPixel(point);
    if (!pixel) return `${formatPosition(point)}\n${formatHeight(track, index)}`;
    const remark = [" (masked)", " (forbidden by the rules)", ""][map.states[pixel.index]];
    const value = map.getValue(pixel.index).toFixed(2);
    return `${PRIMITIVES[map.primitive]} at ${formatDegrees(map.yaw)}: ${value}${remark}\n${formatPosition(pixel.center)}\n${formatHeight(track, index)}`;
  });
}

// Returns the map to enlarge: the selected one if this agent has it, or else the one nearest to the action.
function getEnlargedMap({ maps, primitive, yaw }) {
  if (!maps) return null;
  const primitiveCount = maps.halfExtents.length, primitiveIndex = PRIMITIVES.indexOf(primitive);
  if (state.selectedMap?.[0] < primitiveCount) return new RotatedMap(maps, ...state.selectedMap);
  if (maps.best) return new RotatedMap(maps, ...maps.best.slice(0, 2));
  const rotation = ((Math.round((yaw * ROTATION_COUNT) / (2 * Math.PI)) % ROTATION_COUNT) + ROTATION_COUNT) % ROTATION_COUNT;
  return new RotatedMap(maps, primitiveIndex >= 0 && primitiveIndex < primitiveCount ? primitiveIndex : 0, rotation);
}

const isActionShown = (step, map) => step.polylines.length > 0 && (!map || map.containsAction || !state.selectedMap || !step.maps.best);

function getMapTitle(step, map) {
  return map ? `${step.isTilted ? "vertical " : ""}${PRIMITIVES[map.primitive]} map at ${formatDegrees(map.yaw)}` : "scene";
}

function getLegend(step, map) {
  const hiddenSymbols = isActionShown(step, map) ? [] : ["fingers", "arrow", "approach"];
  const entries = step.legend.filter(({ symbol }) => !hiddenSymbols.includes(symbol));
  const masked = { label: "no value colour: masked", color: DATA.colors.table, edgeColor: [150, 150, 150], symbol: "patch" };
  return [...(map?.containsAction ? [{ label: "chosen pixel", symbol: "ring" }] : []), ...entries, ...(map ? [masked] : [])];
}

// Returns the half extent about the maps' center that contains most of the rotated maps, and the whole action.
function getHalfExtentWithAction({ maps, polylines, unexecuted }) {
  const distances = [...polylines, ...unexecuted].flat().flatMap((point) => point.map((value, axis) => Math.abs(value - maps.center[axis])));
  return Math.max(0.586 * maps.size * maps.resolution, 1.05 * Math.max(0, ...distances));
}

function drawEnlargedMap(canvas, track, map, textColor) {
  const { recording, step } = track, maps = step.maps, showMasked = getElement("unmasked").checked;
  const margins = [78, 4, 4, maps ? 110 + 30 * showMasked : 44];
  const viewport = getViewport(recording, maps, maps && getHalfExtentWithAction(step));
  const topView = new TopView(canvas, recording.workspace, viewport, 820, margins, textColor);
  drawMap(topView, track, map);
  topView.drawAreas(recording.areas, 4, true);
  topView.drawSamples(step.samples ?? [], 2);
  if (isActionShown(step, map)) topView.drawAction(step, 3.5);
  if (map?.containsAction) {
    const { x, y } = map.getPixelCenter(...maps.best.slice(2));
    topView.drawPolylines([createCircle([x, y], 1.1 * maps.resolution)], getActionPasses(2.5));
  }
  topView.drawAxes();
  if (map) topView.drawColorBars(SCALE_MAXIMUM, showMasked);
  return topView;
}

function exportEnlargedMap(track, map) {
  const { recording, step, stepIndex } = track, canvas = createElement("canvas", {}), title = getMapTitle(step, map);
  drawEnlargedMap(canvas, track, map, EXPORT_TEXT_COLOR);
  const paragraphs = [
    `${recording.episodeLabel}${recording.targetName ? `, target: ${recording.targetName}` : ""}, ${recording.agent}, step ${stepIndex + 1}`,
    capitalize(title) + (isActionShown(step, map) ? `, with the action taken: ${step.primitive} at ${step.action}` : ""),
    ...recording.rules.map(({ text, verdict }) => `Rule ${text}${verdict && `: ${verdict}`}`),
  ];
  const options = ["whole", "unmasked"].filter((option) => map && getElement(option).checked);
  const agent = recording.agent.slice(0, 2) + recording.agent.slice(2).slice(-60);
  const stem = [recording.episodeLabel.slice(-60), agent, `step ${stepIndex + 1}`, title, ...options].join(" ");
  const download = `${stem.replace(/[^\p{L}\p{N}.]+/gu, "-").replace(/^[-.]+|-$/g, "")}.png`;
  createElement("a", { href: createCaptionedImage(canvas, paragraphs, getLegend(step, map)).toDataURL(), download }).click();
}

function renderEnlargedMap(track) {
  const { step, root } = track, map = getEnlargedMap(step);
  track.topView = drawEnlargedMap(root.querySelector(".enlarged > canvas"), track, map, getComputedStyle(document.body).color);
  const remark = map && isActionShown(step, map) ? " · with the action taken" : "";
  root.querySelector(".title").replaceChildren(capitalize(getMapTitle(step, map)), createMutedText(remark));
  root.querySelector(".enlarged button").onclick = () => exportEnlargedMap(track, map);
  root.querySelector(".legend").replaceChildren(...getLegend(step, map).map((entry) => createElement("span", {}, createSymbol(entry), entry.label)));
  root.querySelectorAll(".rotations button").forEach((button, index) =>
    button.setAttribute("aria-pressed", index === map.primitive * ROTATION_COUNT + map.rotation));
}

// Scrolls the least distance that shows the enlarged map of `track` below the sticky headers.
function revealEnlargedMap({ root }) {
  const figure = root.querySelector(".enlarged"), heading = root.querySelector(".track-heading");
  figure.style.scrollMarginTop = `${parseFloat(getComputedStyle(heading).top) + heading.offsetHeight}px`;
  figure.scrollIntoView({ block: "nearest" });
}

function createRotationButton(track, primitive, rotation) {
  const { recording, step } = track, maps = step.maps;
  const map = new RotatedMap(maps, primitive, rotation), canvas = createElement("canvas", {});
  const halfExtent = getElement("unmasked").checked ? 0.55 * maps.size * maps.resolution : maps.halfExtents[primitive];
  const topView = new TopView(canvas, recording.workspace, getViewport(recording, maps, halfExtent), 200);
  drawMap(topView, track, map);
  topView.drawAreas(recording.areas, 2, false);
  if (map.containsAction) topView.drawAction(step, 2);
  const caption = createElement("span", {}, formatDegrees(map.yaw), createElement("b", {}, map.getMaxAllowedValue()?.toFixed(2) ?? "–"));
  const onclick = () => {
    state.selectedMap = [primitive, rotation];
    state.tracks.forEach(renderEnlargedMap);
    revealEnlargedMap(track);
  };
  return createElement("button", { className: map.containsAction ? "chosen" : "", onclick }, canvas, caption);
}

function renderMaps(track) {
  const { step, root } = track;
  const hints = ["direction of the push", "axis along which the fingers close", "the same for a grasp of another object"];
  const placeholder = !step.primitive ? "No action was taken from here."
    : DATA.isReduced ? "This replay omits the maps and the cameras, which inspect shows."
    : "This step has no maps.";
  const createGrid = (_, primitive) => createElement("div", {},
    createElement("h3", {}, `${capitalize(PRIMITIVES[primitive])} maps `, createMutedText(`· ${hints[primitive]}, and the best allowed value`)),
    createElement("div", { className: "rotations" },
      ...Array.from({ length: ROTATION_COUNT }, (_, rotation) => createRotationButton(track, primitive, rotation))));
  root.querySelector(".maps").replaceChildren(...(step.maps?.halfExtents.map(createGrid) ?? [createMutedText(placeholder)]));
  root.classList.toggle("without-maps", !step.maps);
}

function renderInputs(track) {
  const { recording, step, root } = track, { workspace, heightScale, heightStep } = recording, figures = [];
  const addFigure = (className, title, remark, canvas) => figures.push(
    createElement("figure", { className }, createElement("figcaption", {}, `${title} `, createMutedText(remark)), canvas));
  const addHeightmap = (title, remark, image, getText) => {
    const topView = new TopView(createElement("canvas", {}), workspace, getWorkspaceViewport(workspace), 448);
    topView.drawImage(image);
    topView.drawAreas(recording.areas, 2, false);
    attachTooltip(topView, (point, index) => `${formatPosition(point)}\n${getText(index)}`);
    addFigure("heightmap", title, remark, topView.canvas);
  };
  for (const { image, polylines, unexecuted, tilt } of step.cameras) {
    const canvas = createElement("canvas", { width: image.width, height: image.height }), context = canvas.getContext("2d");
    context.drawImage(image, 0, 0);
    drawPolylines(context, unexecuted, getUnexecutedPasses(2.5));
    drawPolylines(context, polylines, getActionPasses(2.5));
    addFigure("camera", "Camera", tilt ? `at ${tilt}°` : "overhead", canvas);
  }
  const { height, target, belief } = step, createGray = (level) => [level, level, level, 255];
  const getHeightColor = (index) =>
    height[index] === DATA.unseenHeight ? [...DATA.colors.unseen, 255] : createGray(25 + (230 * height[index] * heightStep) / heightScale);
  addHeightmap("Colour", "", step.color, (index) => formatHeight(track, index));
  addHeightmap("Height", `0–${heightScale} mm`, createImage(workspace.shape, getHeightColor), (index) => formatHeight(track, index));
  if (belief) {
    const getBeliefColor = (index) => [...DATA.colors.target.map((channel) => 25 + ((channel - 25) * belief[index]) / 255), 255];
    addHeightmap("Search belief", "", createImage(workspace.shape, getBeliefColor), (index) => `belief ${(belief[index] / 255).toFixed(2)}`);
  } else {
    const mask = createImage(workspace.shape, (index) => (target[index] ? [...DATA.colors.target, 255] : createGray(25)));
    addHeightmap("Target mask", target.includes(1) ? "" : "empty", mask, (index) => (target[index] ? "target" : "not the target"));
  }
  root.querySelector(".inputs").replaceChildren(...figures);
}

function createChoiceTable({ probabilities, critics }) {
  const createRow = (tag, cells) => createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, ...[cell].flat())));
  return createElement("table", {}, createRow("th", ["DQAC", "probability", ...critics.map((_, index) => `critic ${index + 1}`)]),
    ...probabilities.map((probability, primitive) => createRow("td", [
      PRIMITIVES[primitive],
      [createElement("progress", { value: probability }), probability.toFixed(2)],
      ...critics.map((critic) => critic[primitive].toFixed(2)),
    ])));
}

function renderDecision({ step, recording, root, stepIndex }) {
  const heading = createElement("h3", {}, step.primitive ? `Step ${stepIndex + 1}: ${step.primitive}` : "End of the episode");
  const paragraphs = ["reason", "action", "result"].filter((name) => step[name]).map((name) => createElement("p", { className: name }, step[name]));
  const rules = recording.rules.map(({ text, verdict, isSatisfied }) => createElement("p", { className: "rule" },
    "Rule ", createElement("code", {}, text), " ",
    verdict && createElement("span", { className: `badge ${isSatisfied ? "success" : ""}`, title: "over the whole episode" }, verdict)));
  root.querySelector(".decision").replaceChildren(heading, ...paragraphs, ...rules, ...(step.choice ? [createChoiceTable(step.choice)] : []));
}

function renderHeading({ recording, root, step, stepIndex }) {
  const { actionCount, outcome, failureReason } = recording, recordedCount = recording.steps.filter(({ primitive }) => primitive).length;
  const isFinished = stepIndex < state.stepIndex, badge = root.querySelector(".badge");
  root.querySelector(".agent").textContent = recording.agent;
  root.querySelector(".count").textContent = [
    `after ${actionCount} action${actionCount === 1 ? "" : "s"}`,
    recordedCount < actionCount && `of which the first ${recordedCount} are shown`,
    failureReason && !outcome.startsWith(failureReason) && `reason: ${failureReason}`,
  ].filter(Boolean).join(", ");
  root.querySelector(".status").textContent = isFinished ? `Finished: no step ${state.stepIndex + 1}` : step.primitive ? `step ${stepIndex + 1}` : "end";
  root.classList.toggle("finished", isFinished);
  badge.textContent = outcome;
  badge.classList.toggle("success", outcome === "success");
}

function createTrack(recording, stepIndex, step) {
  const track = { recording, stepIndex, step, root: document.importNode(getElement("track").content.firstElementChild, true) };
  for (const render of [renderHeading, renderMaps, renderEnlargedMap, renderInputs, renderDecision]) render(track);
  return track;
}
