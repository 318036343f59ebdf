// The displayed categories: the run's with this page's edits, or a previewed cut of the dendrogram.

/** Per-image columns, indexed by image index. Undefined until `loadImageTable` resolves. */
let imageTable;
let imageTablePromise;

/** This page's edits, in order and in the format of the saved edits file. */
const editSteps = [];

const displayState = {
  /** The category count of the previewed cut, or 0 if no cut is previewed. */
  previewCount: 0,
  /** A category number, or null. */
  selectedCategory: null,
  /** Maps a category number to { number, size, name, coverUnit }. */
  categories: null,
  /** The category number of each unit, or -1 for a unit with no images. */
  categoryByUnit: null,
  nextCategoryNumber: null,
};

const GOLDEN_ANGLE_DEGREES = 137.508;

const getCategoryLabel = category => category.name || `#${category.number}`;
const getCategoryColour = (number, alpha = 1) =>
  `hsl(${(number * GOLDEN_ANGLE_DEGREES) % 360} 75% 62% / ${alpha})`;
const listCategories = () => [...displayState.categories.values()];

// `run.merges` is the dendrogram: merge i absorbs the cluster rooted at unit merges[2i + 1] into
// the cluster rooted at unit merges[2i]. Its leaves are the units that have images.
const getMergeTarget = mergeIndex => run.merges[2 * mergeIndex];
const getMergeSource = mergeIndex => run.merges[2 * mergeIndex + 1];
const countMerges = () => run.merges.length / 2;
const countLeaves = () => countMerges() + 1;

/** Load `imageTable` once, and index its images by unit. */
function loadImageTable() {
  return imageTablePromise ??= loadFile(`${run.files.images}-0.js`).then(columns => {
    const unitOffsets = new Int32Array(run.hits.length + 1);
    run.hits.forEach((hitCount, unit) => { unitOffsets[unit + 1] = unitOffsets[unit] + hitCount; });
    const writeOffsets = unitOffsets.slice();
    const indicesByUnit = new Int32Array(run.count);
    columns.unit.forEach((unit, index) => { indicesByUnit[writeOffsets[unit]++] = index; });
    const editedCategory = columns.category.slice();
    imageTable = { ...columns, unitOffsets, indicesByUnit, editedCategory };
  });
}

function getUnitImages(unit) {
  const { indicesByUnit, unitOffsets } = imageTable;
  return indicesByUnit.subarray(unitOffsets[unit], unitOffsets[unit + 1]);
}

function getImageCategory(imageIndex) {
  return displayState.previewCount
    ? displayState.categoryByUnit[imageTable.unit[imageIndex]]
    : imageTable.editedCategory[imageIndex];
}

/** Return the image indices for which `predicate(imageIndex)` holds. */
function filterImages(predicate) {
  const matches = [];
  for (let index = 0; index < run.count; index++) if (predicate(index)) matches.push(index);
  return matches;
}

/** Return the image indices of a category, by descending typicality. */
function getCategoryImages(number) {
  const members = filterImages(index => getImageCategory(index) === number);
  return members.sort((a, b) => imageTable.typicality[b] - imageTable.typicality[a]);
}

/** Return the root unit of each unit's cluster after the first `mergeCount` merges. */
function findClusterRoots(mergeCount) {
  const roots = Int32Array.from(run.hits.keys());
  for (let mergeIndex = mergeCount - 1; mergeIndex >= 0; mergeIndex--) {
    roots[getMergeSource(mergeIndex)] = roots[getMergeTarget(mergeIndex)];
  }
  return roots;
}

/** Set `displayState` to a cut of the dendrogram, with categories numbered by descending size. */
function previewCut(categoryCount) {
  const roots = findClusterRoots(countLeaves() - categoryCount);
  const categoryByRoot = new Map();
  run.hits.forEach((hitCount, unit) => {
    if (!hitCount) return;
    const root = roots[unit];
    if (!categoryByRoot.has(root)) categoryByRoot.set(root, { size: 0, name: "", coverUnit: root });
    categoryByRoot.get(root).size += hitCount;
  });
  const categories = [...categoryByRoot.values()]
    .sort((a, b) => b.size - a.size || a.coverUnit - b.coverUnit);
  categories.forEach((category, number) => { category.number = number; });
  const getUnitCategory = (root, unit) => run.hits[unit] ? categoryByRoot.get(root).number : -1;
  Object.assign(displayState, {
    previewCount: categoryCount,
    selectedCategory: null,
    categories: new Map(categories.entries()),
    categoryByUnit: roots.map(getUnitCategory),
  });
}

/** Reset `displayState` to the run's categories, and apply `editSteps` to them. */
function replayEdits() {
  const categories = new Map(run.categories.map(
    ([number, size, name, coverUnit]) => [number, { number, size, name, coverUnit }]));
  Object.assign(displayState, {
    previewCount: 0,
    categories,
    categoryByUnit: run.owners.slice(),
    nextCategoryNumber: run.next,
  });
  if (imageTable) imageTable.editedCategory.set(imageTable.category);
  editSteps.forEach(applyEditStep);
  if (editSteps.length) recountCategories();
  if (!categories.has(displayState.selectedCategory)) displayState.selectedCategory = null;
}

function applyEditStep(step) {
  const { categories } = displayState;
  const { editedCategory } = imageTable;
  if (step.do === "rename") {
    categories.get(step.category).name = step.name;
  } else if (step.do === "merge") {
    const [target, source] = step.categories;
    editedCategory.forEach((number, index) => {
      if (number === source) editedCategory[index] = target;
    });
    categories.get(target).name ||= categories.get(source).name;
  } else {
    const hasTarget = step.do === "move" && step.category !== null;
    const number = hasTarget ? step.category : displayState.nextCategoryNumber++;
    if (!categories.has(number)) categories.set(number, { number, name: "" });
    // Files with identical content share a point, and so always share a category.
    const fileRows = new Set(step.rows);
    const movedImages = filterImages(index => fileRows.has(imageTable.row[index]));
    const movedPoints = new Set(movedImages.map(index => imageTable.point[index]));
    imageTable.point.forEach((point, index) => {
      if (movedPoints.has(point)) editedCategory[index] = number;
    });
  }
}

/** Recompute sizes, unit categories and cover units after edits, and drop empty categories. */
function recountCategories() {
  const { categories, categoryByUnit } = displayState;
  for (const category of categories.values()) category.size = 0;
  imageTable.editedCategory.forEach((number, index) => {
    categories.get(number).size++;
    categoryByUnit[imageTable.unit[index]] = number;
  });
  for (const category of categories.values()) {
    if (!category.size) {
      categories.delete(category.number);
    } else if (categoryByUnit[category.coverUnit] !== category.number) {
      category.coverUnit = imageTable.unit[imageTable.editedCategory.indexOf(category.number)];
    }
  }
}

/**
 * Return the image indices that a split moves out of a category, or [] if it cannot be split.
 * The split reverses the last merge with at least 5% of `members` on each side, and moves the
 * smaller part.
 */
function findImagesToSplit(members) {
  const clusterSizes = new Int32Array(run.hits.length);
  for (const index of members) clusterSizes[imageTable.unit[index]]++;
  const minSize = Math.max(1, members.length / 20);
  let lastMergeIndex = -1;
  for (let mergeIndex = 0; mergeIndex < countMerges(); mergeIndex++) {
    const target = getMergeTarget(mergeIndex);
    const source = getMergeSource(mergeIndex);
    if (Math.min(clusterSizes[target], clusterSizes[source]) >= minSize) {
      lastMergeIndex = mergeIndex;
    }
    clusterSizes[target] += clusterSizes[source];
  }
  if (lastMergeIndex < 0) return [];
  const roots = findClusterRoots(lastMergeIndex);
  const isInSource = index => roots[imageTable.unit[index]] === getMergeSource(lastMergeIndex);
  const sourceImages = members.filter(isInSource);
  return 2 * sourceImages.length > members.length
    ? members.filter(index => !isInSource(index))
    : sourceImages;
}
