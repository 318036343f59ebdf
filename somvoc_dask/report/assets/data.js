"use strict";
// On-demand loading of the report's data files. Browsers block fetch() on file://, so each file
// is a script that calls `received`.

/** The content of run.js: everything whose size depends on the map and not on the image count. */
let run;

/** A map that evicts its least recently used entry when it exceeds `capacity`. */
class LruCache extends Map {
  constructor(capacity) {
    super();
    this.capacity = capacity;
  }

  getOrCreate(key, createValue) {
    const value = this.has(key) ? this.get(key) : createValue();
    this.delete(key);
    this.set(key, value);
    if (this.size > this.capacity) this.delete(this.keys().next().value);
    return value;
  }
}

const TYPED_ARRAY_BY_DTYPE = { int32: Int32Array, uint16: Uint16Array, uint8: Uint8Array };
// Holds a file's payload between its call to `received` and its script's load event.
const pendingPayloads = new Map();
const fileCache = new LruCache(96);

function decodeTypedArray({ type, base64 }) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new TYPED_ARRAY_BY_DTYPE[type](bytes.buffer);
}

/** Accept a data file's payload. Stored data files call this function by name. */
function received(fileName, payload) {
  for (const [key, value] of Object.entries(payload)) {
    if (value?.base64 !== undefined) payload[key] = decodeTypedArray(value);
  }
  pendingPayloads.set(fileName, payload);
}

/** Return a promise of a data file's payload. If the file is missing, it never settles. */
function loadFile(fileName) {
  return fileCache.getOrCreate(fileName, () => new Promise(resolve => {
    const script = document.createElement("script");
    script.src = fileName;
    script.onload = () => {
      resolve(pendingPayloads.get(fileName));
      pendingPayloads.delete(fileName);
      script.remove();
    };
    script.onerror = () => showNotification(
      "A file of this report is gone. Reload the page, or run: somvoc report");
    document.head.append(script);
  }));
}

/**
 * Load the file that holds one item of a partitioned array.
 * @param {[string, number][]} parts Each part's file name stem and first item index, ascending.
 * @returns {Promise<[object, number]>} The file's payload, and the item's offset in it.
 */
async function loadItemFile(parts, itemIndex, itemsPerFile) {
  const [stem, firstIndex] = parts.findLast(([, start]) => start <= itemIndex);
  const offset = itemIndex - firstIndex;
  const payload = await loadFile(`${stem}-${Math.floor(offset / itemsPerFile)}.js`);
  return [payload, offset % itemsPerFile];
}

/** Return the data URL of an image's thumbnail, or "" if it has none. */
async function loadThumbnailUrl(imageIndex) {
  const [jpegs, offset] = await loadItemFile(
    run.files.thumbnails, imageTable.slot[imageIndex], run.sizes.pack);
  return jpegs[offset] && `data:image/jpeg;base64,${jpegs[offset]}`;
}

/** Return the image indices of an image's nearest neighbours. */
async function loadSimilarImages(imageIndex) {
  const { chunk: chunkSize, similar: neighbourCount } = run.sizes;
  const [{ points }, offset] = await loadItemFile(
    run.files.similar, imageTable.point[imageIndex], chunkSize);
  const neighbours = [...points.subarray(offset * neighbourCount, (offset + 1) * neighbourCount)];
  return neighbours.map(point => imageTable.point.indexOf(point)).filter(index => index >= 0);
}

const getNameChunkIndex = fileRow => Math.floor(fileRow / run.sizes.chunk);
const loadNameChunk = chunkIndex => loadFile(`${run.files.names[chunkIndex]}-0.js`);

/** Return the path of a row of the file table. `nameChunk` must be the chunk that holds it. */
function resolvePath(nameChunk, fileRow) {
  const offset = fileRow % run.sizes.chunk;
  const name = nameChunk.names[offset];
  if (/^(\/|\w+:\/\/)/.test(name)) return name;
  // An archive member starts with "!/", and a source that is a single file has an empty name.
  const separator = /^(!\/|$)/.test(name) ? "" : "/";
  return run.sources[nameChunk.sources[offset]] + separator + name;
}

async function loadPath(imageIndex) {
  const fileRow = imageTable.row[imageIndex];
  return resolvePath(await loadNameChunk(getNameChunkIndex(fileRow)), fileRow);
}

const normaliseSearchText = text => text.normalize().toLowerCase();

/** Return the indices of the images whose path contains `query`, which must be normalised. */
async function searchPaths(query) {
  const matches = [];
  let nameChunk;
  let loadedChunkIndex = -1;
  for (let imageIndex = 0; imageIndex < run.count; imageIndex++) {
    const fileRow = imageTable.row[imageIndex];
    const chunkIndex = getNameChunkIndex(fileRow);
    if (chunkIndex !== loadedChunkIndex) {
      nameChunk = await loadNameChunk(chunkIndex);
      loadedChunkIndex = chunkIndex;
    }
    if (normaliseSearchText(resolvePath(nameChunk, fileRow)).includes(query)) {
      matches.push(imageIndex);
    }
  }
  return matches;
}
