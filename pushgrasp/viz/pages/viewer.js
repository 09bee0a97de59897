// Navigation between episodes and steps.
const getStepCount = (episodeIndex) => Math.max(...DATA.episodes[episodeIndex].map(({ steps }) => steps.length));

async function showStep(episodeIndex, stepIndex) {
  const isCurrent = () => episodeIndex === state.episodeIndex && stepIndex === state.stepIndex;
  if (!isCurrent()) state.selectedMap = null;
  Object.assign(state, { episodeIndex, stepIndex });
  getElement("episode").value = episodeIndex;
  const recordings = DATA.episodes[episodeIndex], stepIndices = recordings.map(({ steps }) => Math.min(stepIndex, steps.length - 1));
  const steps = await Promise.all(recordings.map((recording, index) => decodeStep(recording.steps[stepIndices[index]])));
  if (!isCurrent()) return; // A later call superseded this one during decoding.
  state.tracks = recordings.map((recording, index) => createTrack(recording, stepIndices[index], steps[index]));
  document.querySelector("main").replaceChildren(...state.tracks.map((track) => track.root));
  getElement("tooltip").hidden = true;
  const { scene, roundLabel, targetName } = recordings[0], stepCount = getStepCount(episodeIndex);
  getElement("scene").replaceChildren(scene, createMutedText(roundLabel && ` · ${roundLabel}`));
  getElement("target").hidden = !targetName;
  getElement("target").replaceChildren("Target: ", createElement("b", {}, targetName ?? ""));
  getElement("steps").replaceChildren(...Array.from({ length: stepCount }, (_, index) => {
    const primitives = new Set(recordings.map((recording) => recording.steps[index]?.primitive).filter(Boolean));
    const label = !primitives.size ? "end" : stepCount > 12 ? `${index + 1}` : `${index + 1} ${[...primitives].join(" / ")}`;
    return createElement("button", { onclick: () => navigateTo(episodeIndex, index), ariaCurrent: index === stepIndex ? "step" : null }, label);
  }));
  updateHeaderHeight();
  document.body.dataset.shown = `${episodeIndex}-${stepIndex}`;
}

// The headings of the tracks stick directly below the page's header, whose height depends on its wrapping.
function updateHeaderHeight() {
  document.body.style.setProperty("--header-height", `${document.querySelector("header").offsetHeight}px`);
}

// The steps of an episode share one history entry, so that Back leaves the episode. A notebook's frame has no URL.
function navigateTo(episodeIndex, stepIndex) {
  const method = episodeIndex === state.episodeIndex ? "replaceState" : "pushState";
  if (location.protocol !== "about:") history[method](null, "", `#episode=${episodeIndex + 1}&step=${stepIndex + 1}`);
  showStep(episodeIndex, stepIndex);
}

function showStepFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const parseIndex = (name, count) => Math.min(Math.max(parseInt(parameters.get(name)) || 1, 1), count) - 1;
  const episodeIndex = parseIndex("episode", DATA.episodes.length);
  showStep(episodeIndex, parseIndex("step", getStepCount(episodeIndex)));
}

getElement("episode").append(...DATA.episodes.map((recordings, index) =>
  new Option(`${recordings[0].episodeLabel}: ${recordings.map(({ outcome }) => outcome).join(" / ")}`, index)));
getElement("episode").hidden = DATA.episodes.length < 2;
getElement("episode").onchange = (event) => navigateTo(+event.target.value, 0);
getElement("options").hidden = !ALL_STEPS.some((step) => step.maps);
getElement("whole").checked = getElement("unmasked").checked = DATA.episodes[0].some((recording) => recording.wholeWorkspace);
getElement("options").onchange = matchMedia("(prefers-color-scheme: dark)").onchange = () => showStep(state.episodeIndex, state.stepIndex);
document.onkeydown = (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!offset || event.altKey || event.metaKey) return;
  event.preventDefault(); // Also at the first and last step, where the episode selector would receive the key.
  const stepIndex = state.stepIndex + offset;
  if (stepIndex >= 0 && stepIndex < getStepCount(state.episodeIndex)) navigateTo(state.episodeIndex, stepIndex);
};
for (const type of ["scroll", "pointerdown"]) document.addEventListener(type, () => (getElement("tooltip").hidden = true), true);
window.onresize = updateHeaderHeight;
window.onhashchange = showStepFromUrl;
showStepFromUrl();
