// The map canvas, at three levels of detail: one overview image, tiles, and single thumbnails.
// Map coordinates are in units. An offset is in CSS pixels from the centre of the canvas.

const BACKGROUND_COLOUR = "#14161b";
// A unit shows its own images once both it and they are at least this many pixels wide.
const MIN_EXPANDED_UNIT_PIXELS = 150;
const MIN_THUMBNAIL_PIXELS = 56;
// From this zoom level, a click opens an image instead of selecting a category.
const MIN_IMAGE_CLICK_UNIT_PIXELS = 48;
// Borders are grouped into square blocks of this many units, so that only visible ones are drawn.
const BORDER_BLOCK_UNITS = 16;
const MAX_LABEL_COUNT = 90;
const MIN_LABELLED_AREA_PIXELS = 2200;
const MAX_CLICK_DRAG_PIXELS = 5;
const PAN_STEP_PIXELS = 80;
const ZOOM_STEP = 1.6;

const mapCanvas = document.getElementById("map");
const mapContext = mapCanvas.getContext("2d");
/** The map coordinates of the canvas's centre, and the side of a unit in CSS pixels. */
const viewport = { x: 0, y: 0, unitPixels: 1 };
const tileCache = new LruCache(64);
const thumbnailCache = new LruCache(800);
let overviewImage;
let mapLayers;
let animationFrameId;

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Return an image that redraws the map on load. `source` is a URL or a promise of one. */
function loadMapImage(source) {
  const image = new Image();
  image.onload = requestRedraw;
  Promise.resolve(source).then(url => { if (url) image.src = url; });
  return image;
}

/** Return the URL of a mosaic tile. Tiles count from 1, because file 0 is the overview. */
function getTileUrl(tileX, tileY) {
  const tilesPerRow = Math.ceil(run.shape[1] / run.sizes.tile);
  return `${run.files.mosaic}-${1 + tileY * tilesPerRow + tileX}.jpg`;
}

function requestRedraw() {
  animationFrameId ??= requestAnimationFrame(() => {
    animationFrameId = null;
    drawMap();
  });
}

/** Return the `unitPixels` at which the whole map fits the canvas. */
function computeFitUnitPixels() {
  const [rowCount, columnCount] = run.shape;
  return Math.min(mapCanvas.clientWidth / columnCount, mapCanvas.clientHeight / rowCount) * 0.98;
}

function setViewport(x, y, unitPixels = viewport.unitPixels) {
  const [rowCount, columnCount] = run.shape;
  Object.assign(viewport, { x: clamp(x, 0, columnCount), y: clamp(y, 0, rowCount), unitPixels });
  requestRedraw();
}

const fitViewportToMap = () =>
  setViewport(run.shape[1] / 2, run.shape[0] / 2, computeFitUnitPixels());

function panViewport(deltaX, deltaY) {
  const { x, y, unitPixels } = viewport;
  setViewport(x + deltaX / unitPixels, y + deltaY / unitPixels);
}

/** Zoom by `factor`, keeping the point at the given offset fixed. */
function zoomViewport(factor, offsetX = 0, offsetY = 0) {
  const { x, y, unitPixels } = viewport;
  const newUnitPixels = clamp(
    unitPixels * factor, computeFitUnitPixels() / 2, mapLayers.maxUnitPixels);
  setViewport(
    x + offsetX / unitPixels - offsetX / newUnitPixels,
    y + offsetY / unitPixels - offsetY / newUnitPixels,
    newUnitPixels);
}

/** Rebuild `mapLayers`, which depend on the categories and not on the viewport. */
function buildMapLayers() {
  const categoryByUnit = displayState.categoryByUnit.slice();
  // A unit with no image takes a neighbour's category, so that it gets no border of its own.
  categoryByUnit.forEach((number, unit) => {
    if (number >= 0) return;
    const neighbours = getAdjacentUnits(unit).map(other => displayState.categoryByUnit[other]);
    categoryByUnit[unit] = Math.max(-1, ...neighbours);
  });
  const maxHitCount = run.hits.reduce((a, b) => Math.max(a, b));
  mapLayers = {
    overlay: buildOverlay(categoryByUnit),
    borderPaths: buildBorderPaths(categoryByUnit),
    regions: findRegions(categoryByUnit),
    maxUnitPixels: Math.max(700, 130 * Math.sqrt(maxHitCount)),
  };
  requestRedraw();
}

function getAdjacentUnits(unit) {
  const [rowCount, columnCount] = run.shape;
  const left = unit % columnCount ? unit - 1 : -1;
  const right = (unit + 1) % columnCount ? unit + 1 : -1;
  return [unit - columnCount, unit + columnCount, left, right]
    .filter(other => other >= 0 && other < rowCount * columnCount);
}

const isCategoryDimmed = number =>
  displayState.selectedCategory !== null && number !== displayState.selectedCategory;

/** Return a canvas with one pixel per unit, which tints categories or dims unselected ones. */
function buildOverlay(categoryByUnit) {
  const [rowCount, columnCount] = run.shape;
  const overlay = createElement("canvas", { width: columnCount, height: rowCount });
  const context = overlay.getContext("2d");
  const tintAlpha = displayState.selectedCategory === null ? 0.2 : 0;
  categoryByUnit.forEach((number, unit) => {
    if (isCategoryDimmed(number)) context.fillStyle = `${BACKGROUND_COLOUR}c8`;
    else context.fillStyle = number < 0 ? "#0000" : getCategoryColour(number, tintAlpha);
    context.fillRect(unit % columnCount, Math.floor(unit / columnCount), 1, 1);
  });
  return overlay;
}

/** Return the borders between categories, as a Path2D for each block, keyed by "x,y". */
function buildBorderPaths(categoryByUnit) {
  const [, columnCount] = run.shape;
  const paths = new Map();
  categoryByUnit.forEach((number, unit) => {
    const x = unit % columnCount;
    const y = Math.floor(unit / columnCount);
    const blockKey = `${Math.floor(x / BORDER_BLOCK_UNITS)},${Math.floor(y / BORDER_BLOCK_UNITS)}`;
    if (!paths.has(blockKey)) paths.set(blockKey, new Path2D());
    const path = paths.get(blockKey);
    if (x && categoryByUnit[unit - 1] !== number) {
      path.moveTo(x, y);
      path.lineTo(x, y + 1);
    }
    if (y && categoryByUnit[unit - columnCount] !== number) {
      path.moveTo(x, y);
      path.lineTo(x + 1, y);
    }
  });
  return paths;
}

/** Return the connected regions of undimmed categories as { number, area, x, y }, largest first. */
function findRegions(categoryByUnit) {
  const regions = [];
  const isVisited = new Uint8Array(categoryByUnit.length);
  categoryByUnit.forEach((number, seedUnit) => {
    if (isVisited[seedUnit] || !displayState.categories.has(number)) return;
    if (isCategoryDimmed(number)) return;
    // Flood fill: iteration over a Set also visits the units that are added meanwhile.
    const units = new Set([seedUnit]);
    for (const unit of units) {
      isVisited[unit] = 1;
      for (const other of getAdjacentUnits(unit)) {
        if (categoryByUnit[other] === number) units.add(other);
      }
    }
    regions.push({ number, area: units.size, ...findRegionCentre([...units]) });
  });
  return regions.sort((a, b) => b.area - a.area);
}

/** Return the map coordinates of the unit that is nearest to the centroid of `units`. */
function findRegionCentre(units) {
  const [, columnCount] = run.shape;
  const points = units.map(
    unit => ({ x: unit % columnCount + 0.5, y: Math.floor(unit / columnCount) + 0.5 }));
  const [meanX, meanY] = ["x", "y"].map(
    axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
  const getSquaredDistance = ({ x, y }) => (x - meanX) ** 2 + (y - meanY) ** 2;
  return points.reduce(
    (nearest, point) => getSquaredDistance(point) < getSquaredDistance(nearest) ? point : nearest);
}

/**
 * Divide a rectangle into square cells, and call `callback(cellX, cellY)` for each visible one.
 * All lengths are in units. The default rectangle is the whole map.
 */
function forEachVisibleCell(
  cellSide, callback, { left = 0, top = 0, width = run.shape[1], height = run.shape[0] } = {},
) {
  const getVisibleRange = (centre, canvasPixels, length) => {
    const halfExtent = canvasPixels / 2 / viewport.unitPixels;
    return [
      Math.max(0, Math.floor((centre - halfExtent) / cellSide)),
      Math.min(length - 1e-6, centre + halfExtent) / cellSide,
    ];
  };
  const [startX, endX] = getVisibleRange(viewport.x - left, mapCanvas.clientWidth, width);
  const [startY, endY] = getVisibleRange(viewport.y - top, mapCanvas.clientHeight, height);
  for (let y = startY; y < endY; y++) {
    for (let x = startX; x < endX; x++) callback(x, y);
  }
}

function drawMap() {
  if (!mapLayers) return;
  const [rowCount, columnCount] = run.shape;
  const { unitPixels } = viewport;
  const width = Math.round(mapCanvas.clientWidth * devicePixelRatio);
  const height = Math.round(mapCanvas.clientHeight * devicePixelRatio);
  if (mapCanvas.width !== width || mapCanvas.height !== height) {
    Object.assign(mapCanvas, { width, height });
  }
  const scale = unitPixels * devicePixelRatio;
  mapContext.reset();
  mapContext.setTransform(
    scale, 0, 0, scale, width / 2 - viewport.x * scale, height / 2 - viewport.y * scale);
  if (overviewImage.naturalWidth) {
    mapContext.drawImage(overviewImage, 0, 0, columnCount, rowCount);
    if (unitPixels > 1.3 * Math.max(12, overviewImage.naturalWidth / columnCount)) drawTiles();
    mapCanvas.dataset.ready = "true";
  }
  if (unitPixels >= MIN_EXPANDED_UNIT_PIXELS) {
    if (imageTable) forEachVisibleCell(1, drawUnitThumbnails);
    else loadImageTable().then(requestRedraw);
  }
  drawOverlay();
  drawBorders();
  mapContext.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, width / 2, height / 2);
  drawLabels();
}

function drawTiles() {
  const [rowCount, columnCount] = run.shape;
  const tileSide = run.sizes.tile;
  forEachVisibleCell(tileSide, (tileX, tileY) => {
    const url = getTileUrl(tileX, tileY);
    const tile = tileCache.getOrCreate(url, () => loadMapImage(url));
    if (!tile.naturalWidth) return;
    const left = tileX * tileSide;
    const top = tileY * tileSide;
    mapContext.drawImage(
      tile, left, top, Math.min(tileSide, columnCount - left), Math.min(tileSide, rowCount - top));
  });
}

/** Return the side of a unit's square grid of thumbnails, or 0 if they are too small to draw. */
function countThumbnailColumns(unit) {
  const columnCount = Math.ceil(Math.sqrt(run.hits[unit]));
  const minUnitPixels = Math.max(MIN_EXPANDED_UNIT_PIXELS, columnCount * MIN_THUMBNAIL_PIXELS);
  return viewport.unitPixels >= minUnitPixels ? columnCount : 0;
}

function drawUnitThumbnails(left, top) {
  const unit = top * run.shape[1] + left;
  const columnCount = countThumbnailColumns(unit);
  if (!columnCount) return;
  const imageIndices = getUnitImages(unit);
  const cellSide = 1 / columnCount;
  mapContext.fillStyle = BACKGROUND_COLOUR;
  mapContext.fillRect(left, top, 1, 1);
  forEachVisibleCell(cellSide, (cellX, cellY) => {
    const index = imageIndices[cellY * columnCount + cellX];
    if (index === undefined) return;
    const image = thumbnailCache.getOrCreate(index, () => loadMapImage(loadThumbnailUrl(index)));
    if (!image.naturalWidth) return;
    const scale = 0.95 * cellSide / Math.max(image.naturalWidth, image.naturalHeight);
    const width = image.naturalWidth * scale;
    const height = image.naturalHeight * scale;
    const centreX = left + (cellX + 0.5) * cellSide;
    const centreY = top + (cellY + 0.5) * cellSide;
    mapContext.drawImage(image, centreX - width / 2, centreY - height / 2, width, height);
  }, { left, top, width: 1, height: 1 });
}

function drawOverlay() {
  const { unitPixels } = viewport;
  mapContext.imageSmoothingEnabled = false;
  // The tint distinguishes categories at low zoom. At high zoom it would only discolour images.
  mapContext.globalAlpha = displayState.selectedCategory === null
    ? clamp((45 - unitPixels) / 30, 0, 1)
    : clamp(1.2 - unitPixels / 200, 0.5, 1);
  mapContext.drawImage(mapLayers.overlay, 0, 0);
  mapContext.globalAlpha = 1;
}

function drawBorders() {
  const lineWidth = clamp(viewport.unitPixels / 5, 1, 7) / viewport.unitPixels;
  Object.assign(mapContext, { lineCap: "square", strokeStyle: "#0b0c0f", lineWidth });
  forEachVisibleCell(
    BORDER_BLOCK_UNITS, (x, y) => mapContext.stroke(mapLayers.borderPaths.get(`${x},${y}`)));
}

/** Label the visible regions, largest first, and omit a label that would overlap another. */
function drawLabels() {
  const { unitPixels } = viewport;
  const drawnLabels = [];
  Object.assign(mapContext, {
    font: "600 12px system-ui, sans-serif", textAlign: "center", textBaseline: "middle",
  });
  for (const { number, area, x, y } of mapLayers.regions) {
    if (drawnLabels.length >= MAX_LABEL_COUNT) break;
    if (drawnLabels.length && area * unitPixels ** 2 < MIN_LABELLED_AREA_PIXELS) break;
    const offsetX = (x - viewport.x) * unitPixels;
    const offsetY = (y - viewport.y) * unitPixels;
    if (Math.abs(offsetX) > mapCanvas.clientWidth / 2) continue;
    if (Math.abs(offsetY) > mapCanvas.clientHeight / 2) continue;
    const text = getCategoryLabel(displayState.categories.get(number)).slice(0, 28);
    const halfWidth = mapContext.measureText(text).width / 2 + 6;
    const hasOverlap = drawnLabels.some(label =>
      Math.abs(label.offsetX - offsetX) < label.halfWidth + halfWidth
      && Math.abs(label.offsetY - offsetY) < 20);
    if (hasOverlap) continue;
    drawnLabels.push({ offsetX, offsetY, halfWidth });
    mapContext.fillStyle = "#0b0c0fdd";
    mapContext.beginPath();
    mapContext.roundRect(offsetX - halfWidth, offsetY - 9, 2 * halfWidth, 18, 9);
    mapContext.fill();
    mapContext.fillStyle = "#fff";
    mapContext.fillText(text, offsetX, offsetY + 1);
  }
}

/** Toggle the selection of the category at the offset, or at high zoom open the image there. */
async function handleMapClick(offsetX, offsetY) {
  const x = viewport.x + offsetX / viewport.unitPixels;
  const y = viewport.y + offsetY / viewport.unitPixels;
  const unit = Math.floor(y) * run.shape[1] + Math.floor(x);
  if (x < 0 || x >= run.shape[1] || !run.hits[unit]) return selectCategory(null);
  if (viewport.unitPixels < MIN_IMAGE_CLICK_UNIT_PIXELS) {
    const number = displayState.categoryByUnit[unit];
    return selectCategory(number === displayState.selectedCategory ? null : number);
  }
  await loadImageTable();
  const imageIndices = getUnitImages(unit);
  const columnCount = countThumbnailColumns(unit);
  // `imageTable.faces` holds, for each unit, the `slot` of the image that the mosaic shows.
  const imageIndex = columnCount
    ? imageIndices[Math.floor(y % 1 * columnCount) * columnCount + Math.floor(x % 1 * columnCount)]
    : imageIndices.find(index => imageTable.slot[index] === imageTable.faces[unit]);
  if (imageIndex !== undefined) openImageDialog(imageIndex);
}

/** Bind drag to pan, pinch and wheel to zoom, and click to `handleMapClick`. */
function bindMapPointerEvents() {
  const offsetByPointerId = new Map();
  const getOffset = event =>
    [event.offsetX - mapCanvas.clientWidth / 2, event.offsetY - mapCanvas.clientHeight / 2];
  const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  let dragDistance = 0;
  mapCanvas.onpointerdown = event => {
    mapCanvas.setPointerCapture(event.pointerId);
    offsetByPointerId.set(event.pointerId, getOffset(event));
    dragDistance = 0;
  };
  mapCanvas.onpointermove = event => {
    const previous = offsetByPointerId.get(event.pointerId);
    if (!previous) return;
    const current = getOffset(event);
    const pinchAnchor = [...offsetByPointerId.values()].find(offset => offset !== previous);
    offsetByPointerId.set(event.pointerId, current);
    dragDistance += getDistance(current, previous);
    if (pinchAnchor) {
      const factor = getDistance(current, pinchAnchor) / (getDistance(previous, pinchAnchor) || 1);
      zoomViewport(factor, ...pinchAnchor);
    } else {
      panViewport(previous[0] - current[0], previous[1] - current[1]);
    }
  };
  mapCanvas.onpointerup = mapCanvas.onpointercancel =
    event => offsetByPointerId.delete(event.pointerId);
  mapCanvas.onclick = event => {
    if (dragDistance < MAX_CLICK_DRAG_PIXELS) handleMapClick(...getOffset(event));
  };
  mapCanvas.addEventListener("wheel", event => {
    event.preventDefault();
    zoomViewport(Math.exp(-event.deltaY * (event.deltaMode ? 0.06 : 0.002)), ...getOffset(event));
  }, { passive: false });
}

function bindMapKeysAndButtons() {
  const actionByKey = {
    ArrowLeft: () => panViewport(-PAN_STEP_PIXELS, 0),
    ArrowRight: () => panViewport(PAN_STEP_PIXELS, 0),
    ArrowUp: () => panViewport(0, -PAN_STEP_PIXELS),
    ArrowDown: () => panViewport(0, PAN_STEP_PIXELS),
    "0": fitViewportToMap,
    "+": () => zoomViewport(ZOOM_STEP),
    "=": () => zoomViewport(ZOOM_STEP),
    "-": () => zoomViewport(1 / ZOOM_STEP),
    Enter: () => handleMapClick(0, 0),
    Escape: () => selectCategory(null),
  };
  mapCanvas.onkeydown = event => {
    if (!actionByKey[event.key] || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actionByKey[event.key]();
  };
  getElement("zoom-in").onclick = actionByKey["+"];
  getElement("zoom-out").onclick = actionByKey["-"];
  getElement("zoom-all").onclick = actionByKey["0"];
}

function initialiseMap() {
  overviewImage = loadMapImage(`${run.files.mosaic}-0.jpg`);
  bindMapPointerEvents();
  bindMapKeysAndButtons();
  new ResizeObserver(requestRedraw).observe(mapCanvas);
  fitViewportToMap();
}
