// The dendrogram as an icicle plot, from one category at the top to one per unit at the bottom,
// and the controls that preview a cut. Depth runs from 0 to 1, logarithmic in the category count.

const SLIDER_MAX = 1000;
const CATEGORY_COUNT_STEP_FACTOR = 1.4;

const convertCountToDepth = count => Math.log(count) / Math.log(Math.max(2, countLeaves()));
const convertDepthToCount = depth => clamp(Math.round(countLeaves() ** depth), 1, countLeaves());

function drawDendrogram() {
  const canvas = getElement("dendrogram");
  const context = canvas.getContext("2d");
  const width = canvas.width = canvas.clientWidth * devicePixelRatio;
  const height = canvas.height = canvas.clientHeight * devicePixelRatio;
  const pixelsPerImage = width / run.count;
  const mergeCount = countMerges();
  const categoryCount = displayState.categories.size;
  const cutY = convertCountToDepth(Math.min(categoryCount + 0.5, countLeaves())) * height;
  // Both are counted in images, and indexed by a cluster's root unit.
  const clusterSizes = run.hits.slice();
  const clusterOffsets = new Float64Array(clusterSizes.length);

  function drawBar(root, depth) {
    const barWidth = clusterSizes[root] * pixelsPerImage;
    if (barWidth < 2) return;
    const top = depth * height;
    const left = clusterOffsets[root] * pixelsPerImage;
    context.fillStyle = BACKGROUND_COLOUR;
    context.fillRect(left, top, barWidth, height);
    context.fillStyle = "#464d5e";
    context.fillRect(left + 0.5, top + 1, barWidth - 1, height);
    context.fillStyle = getCategoryColour(displayState.categoryByUnit[root]);
    context.fillRect(left + 0.5, Math.max(cutY, top + 1), barWidth - 1, height);
  }

  // Apply all merges, then reverse them one by one and draw the two children over their parent.
  for (let mergeIndex = 0; mergeIndex < mergeCount; mergeIndex++) {
    clusterSizes[getMergeTarget(mergeIndex)] += clusterSizes[getMergeSource(mergeIndex)];
  }
  drawBar(mergeCount ? getMergeTarget(mergeCount - 1) : run.hits.findIndex(Boolean), 0);
  for (let mergeIndex = mergeCount - 1; mergeIndex >= 0; mergeIndex--) {
    const target = getMergeTarget(mergeIndex);
    const source = getMergeSource(mergeIndex);
    clusterSizes[target] -= clusterSizes[source];
    clusterOffsets[source] = clusterOffsets[target] + clusterSizes[target];
    const depth = convertCountToDepth(mergeCount - mergeIndex + 1);
    drawBar(target, depth);
    drawBar(source, depth);
  }
  context.fillStyle = "#fff";
  context.fillRect(0, cutY - devicePixelRatio, width, 2 * devicePixelRatio);

  const slider = getElement("category-count");
  slider.value = SLIDER_MAX * convertCountToDepth(categoryCount);
  slider.ariaValueText = formatCount(categoryCount, "category");
}

/** Preview a cut, or end the preview if `count` is that of the unedited run. */
function setCategoryCount(count) {
  if (count === run.categories.length && !editSteps.length) replayEdits();
  else previewCut(clamp(count, 1, countLeaves()));
  renderPage();
}

/** Go to `suggestedCount` if there is one and no cut is previewed; else scale the count. */
function stepCategoryCount(direction, suggestedCount) {
  const count = displayState.categories.size;
  const scaledCount = direction > 0
    ? Math.ceil(count * CATEGORY_COUNT_STEP_FACTOR)
    : Math.floor(count / CATEGORY_COUNT_STEP_FACTOR);
  setCategoryCount(!displayState.previewCount && suggestedCount ? suggestedCount : scaledCount);
}

function bindCutControls() {
  const slider = getElement("category-count");
  const canvas = getElement("dendrogram");
  getElement("coarser").onclick = () => stepCategoryCount(-1, run.offered.coarser);
  getElement("finer").onclick = () => stepCategoryCount(1, run.offered.finer);
  slider.oninput = () => setCategoryCount(convertDepthToCount(slider.value / SLIDER_MAX));
  slider.onkeydown = event => {
    const delta = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    if (!delta) return;
    event.preventDefault();
    setCategoryCount(displayState.categories.size + delta);
  };
  canvas.onpointerdown = canvas.onpointermove = event => {
    if (event.buttons) setCategoryCount(convertDepthToCount(event.offsetY / canvas.clientHeight));
  };
  getElement("end-preview").onclick = () => {
    replayEdits();
    renderPage();
  };
}
