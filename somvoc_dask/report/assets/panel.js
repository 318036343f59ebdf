// The side panel and the image dialog. Paths and names are inserted as text nodes, never as HTML.

const DEFAULT_PAGE_SIZE = 60;
const COVER_PIXELS = 80;
const MAX_CATEGORY_SUGGESTIONS = 2000;

let activeTab = "Categories";
// Lets `renderPanel` discard content that finishes loading after a later call.
let panelRenderId = 0;

const getElement = id => document.getElementById(id);

/** Create an element with DOM `properties`. Falsy `children` are omitted. */
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const createButton = (text, onclick) => createElement("button", { type: "button", onclick }, text);
const createRow = (...children) => createElement("div", { className: "row" }, ...children);
const createStack = (...children) => createElement("div", { className: "stack" }, ...children);
const createHeading = text => createElement("h2", { className: "grow" }, text);
const createHint = text => createElement("p", { className: "hint" }, text);

function createDescriptionList(entries) {
  const children = entries.flatMap(
    ([term, value]) => [createElement("dt", {}, term), createElement("dd", {}, value)]);
  return createElement("dl", {}, ...children);
}

/** Return, for example, "1 category" or "1,200 categories". */
function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : `${noun.replace(/y$/, "ie")}s`}`;
}

function showNotification(...children) {
  const notification = getElement("notification");
  const dismissButton = createButton("OK", () => { notification.hidden = true; });
  notification.replaceChildren(...children, " ", dismissButton);
  notification.hidden = false;
  notification.scrollIntoView({ block: "nearest" });
}

/** Create a grid that calls `createItem` only for the current page, so its cost is bounded. */
function createPaginatedGrid(items, createItem, pageSize = DEFAULT_PAGE_SIZE) {
  const grid = createElement("div", { className: "grid" });
  const pageCount = Math.ceil(items.length / pageSize);
  const pageInput = createElement("input", {
    type: "number", min: 1, max: pageCount, ariaLabel: "Page", onchange: () => changePage(0),
  });

  function changePage(delta) {
    const pageNumber = clamp(Math.round(Number(pageInput.value)) + delta, 1, pageCount);
    pageInput.value = pageNumber;
    const pageItems = items.slice((pageNumber - 1) * pageSize, pageNumber * pageSize);
    grid.replaceChildren(...pageItems.map(item => createItem(item)));
  }

  changePage(1);
  const controls = createRow(
    createButton("Previous", () => changePage(-1)),
    pageInput,
    `of ${pageCount}`,
    createButton("Next", () => changePage(1)));
  return createStack(pageCount > 1 && controls, grid);
}

function createThumbnail(imageIndex) {
  const image = createElement("img");
  const onclick = () => openImageDialog(imageIndex);
  const button = createElement("button", { className: "thumbnail", onclick }, image);
  loadThumbnailUrl(imageIndex).then(url => { if (url) image.src = url; });
  loadPath(imageIndex).then(path => {
    button.title = path;
    image.alt = path.split("/").pop();
  });
  return button;
}

/** Create a canvas that shows one unit's image, cropped from its mosaic tile. */
function createCoverCanvas(unit) {
  const canvas = createElement("canvas", { width: COVER_PIXELS, height: COVER_PIXELS });
  const [, columnCount] = run.shape;
  const tileSide = run.sizes.tile;
  const x = unit % columnCount;
  const y = Math.floor(unit / columnCount);
  const tileX = Math.floor(x / tileSide);
  const tile = createElement("img", { src: getTileUrl(tileX, Math.floor(y / tileSide)) });
  tile.onload = () => {
    const unitPixels = tile.naturalWidth / Math.min(tileSide, columnCount - tileX * tileSide);
    canvas.getContext("2d").drawImage(
      tile, x % tileSide * unitPixels, y % tileSide * unitPixels, unitPixels, unitPixels,
      0, 0, COVER_PIXELS, COVER_PIXELS);
  };
  return canvas;
}

function createCategoryCard(category) {
  const label = getCategoryLabel(category);
  const card = createElement(
    "button",
    { className: "category", title: label, onclick: () => zoomToCategory(category.number) },
    createCoverCanvas(category.coverUnit),
    createElement("span", {}, label),
    createElement("small", {}, category.size.toLocaleString("en")));
  card.style.setProperty("--category-colour", getCategoryColour(category.number));
  return card;
}

/** Create a form with one input, which calls `onSubmit(trimmedText, input)`. */
function createTextForm(label, buttonText, initialValue, onSubmit) {
  const input = createElement("input", {
    value: initialValue, placeholder: label, ariaLabel: label, maxLength: 200,
  });
  input.oninput = () => input.setCustomValidity("");
  const onsubmit = event => {
    event.preventDefault();
    onSubmit(input.value.trim(), input);
  };
  const submitButton = createElement("button", {}, buttonText);
  return createElement("form", { className: "row", onsubmit }, input, submitButton);
}

/** Return the category with the unique name or the number in `text`, or undefined. */
function findCategory(text) {
  const matches = listCategories().filter(category => category.name && category.name === text);
  if (matches.length === 1) return matches[0];
  if (/^#?\d+$/.test(text)) return displayState.categories.get(Number(text.replace("#", "")));
}

/** Create a form that calls `onSubmit(number)` for any category other than `excludedNumber`. */
function createCategoryForm(label, buttonText, excludedNumber, onSubmit) {
  const form = createTextForm(label, buttonText, "", (text, input) => {
    const category = findCategory(text);
    if (category && category.number !== excludedNumber) return onSubmit(category.number);
    input.setCustomValidity("Give another category's number, or a name that only it has.");
    input.reportValidity();
  });
  const listId = `${buttonText}-choices`;
  const options = listCategories().slice(0, MAX_CATEGORY_SUGGESTIONS)
    .map(category => createElement("option", { value: getCategoryLabel(category) }));
  form.append(createElement("datalist", { id: listId }, ...options));
  form.querySelector("input").setAttribute("list", listId);
  return form;
}

function splitCategory(number, members) {
  const rows = findImagesToSplit(members).map(index => imageTable.row[index]);
  if (rows.length) addEdit({ do: "split", category: number, rows });
  else showNotification("This category is one unit. Move images to a new category instead.");
}

async function createCategoryGallery(category) {
  await loadImageTable();
  const { number } = category;
  const members = getCategoryImages(number);
  const isEditable = !displayState.previewCount;
  const renameCategory = name => addEdit({ do: "rename", category: number, name });
  const mergeCategory = target => {
    displayState.selectedCategory = target;
    addEdit({ do: "merge", categories: [target, number] });
  };
  const editForms = isEditable ? [
    createTextForm("Name", "Rename", category.name, renameCategory),
    createCategoryForm("Merge into (number or name)", "Merge", number, mergeCategory),
  ] : [];
  return [
    createRow(
      createButton("‹ All", () => zoomToCategory(null)),
      createHeading(getCategoryLabel(category)),
      isEditable && createButton("Split", () => splitCategory(number, members))),
    createHint(`Category ${number}: ${formatCount(members.length, "image")}, most typical first`),
    ...editForms,
    createPaginatedGrid(members, createThumbnail),
  ];
}

function createCategoriesTab() {
  const { categories, selectedCategory } = displayState;
  if (selectedCategory !== null) return createCategoryGallery(categories.get(selectedCategory));
  return [
    ...run.unplaced.map(description => createHint(`Could not place this edit: ${description}`)),
    createPaginatedGrid(listCategories().sort((a, b) => b.size - a.size), createCategoryCard, 24),
  ];
}

async function createOutliersTab() {
  await loadImageTable();
  return [
    createHint("Images that are far from all others."),
    createPaginatedGrid(filterImages(index => imageTable.outlier[index]), createThumbnail),
  ];
}

async function createDuplicatesTab() {
  await loadImageTable();
  const groups = [];
  run.copies.forEach((imageIndex, index) => (groups[run.groups[index]] ??= []).push(imageIndex));
  return [
    createHint("Copies of one picture, the best first."),
    createPaginatedGrid(groups, group => createPaginatedGrid(group, createThumbnail, 12), 10),
  ];
}

function createSkippedTab() {
  const createEntry = ([path, reason]) =>
    createElement("p", {}, path, createElement("br"), createElement("small", {}, reason));
  return [
    createHint("Files that could not be used."),
    createPaginatedGrid(run.skipped, createEntry),
  ];
}

function createScoresTab() {
  const metrics = ["Sivic", "accuracy", "NMI", "AMI", "ARI"];
  return [
    createHint(`How well the run's categories agree with ${run.scores.against}, in per cent.`),
    createDescriptionList(metrics.map(name => [name, run.scores[name.toLowerCase()].toFixed(1)])),
  ];
}

/** Each factory returns the panel's child elements, or a promise of them. */
const TAB_FACTORIES = {
  Categories: createCategoriesTab,
  Outliers: createOutliersTab,
  Duplicates: createDuplicatesTab,
  Skipped: createSkippedTab,
  Scores: createScoresTab,
};

async function createSearchResults(query) {
  await loadImageTable();
  const categories = listCategories()
    .filter(category => normaliseSearchText(getCategoryLabel(category)).includes(query));
  const imageIndices = await searchPaths(query);
  const categoryCountText = formatCount(categories.length, "category");
  return [
    createHint(`${categoryCountText} and ${formatCount(imageIndices.length, "image")}`),
    createPaginatedGrid(categories, createCategoryCard, 12),
    createPaginatedGrid(imageIndices, createThumbnail),
  ];
}

/** Show the search results if there is a query, and otherwise `activeTab`. */
async function renderPanel() {
  const renderId = ++panelRenderId;
  const query = normaliseSearchText(getElement("search").value.trim());
  for (const tabButton of getElement("tabs").children) {
    tabButton.ariaCurrent = String(!query && tabButton.name === activeTab);
  }
  const children = await (query ? createSearchResults(query) : TAB_FACTORIES[activeTab]());
  if (renderId !== panelRenderId) return;
  const panel = getElement("panel");
  const hadFocus = panel.contains(document.activeElement);
  panel.replaceChildren(...children);
  panel.scrollTop = 0;
  if (hadFocus) panel.focus({ preventScroll: true });
}

/** Create an image that shows the thumbnail, then the original file if the browser can load it. */
function createFullImage(path, thumbnailUrl) {
  const image = createElement("img", { id: "full-image", alt: "", hidden: !thumbnailUrl });
  if (!thumbnailUrl) return image;
  image.src = thumbnailUrl;
  const isLoadable = /^\/.*\.(jpe?g|png|gif|webp|avif|bmp)$/i.test(path) && !path.includes("!/");
  if (run.linked && isLoadable) {
    const src = `file://${path.split("/").map(encodeURIComponent).join("/")}`;
    const original = createElement("img", { src });
    original.onload = () => { image.src = original.src; };
  }
  return image;
}

async function openImageDialog(imageIndex) {
  const [path, thumbnailUrl, similarImages] = await Promise.all([
    loadPath(imageIndex), loadThumbnailUrl(imageIndex), loadSimilarImages(imageIndex),
  ]);
  const dialog = getElement("image-dialog");
  const number = getImageCategory(imageIndex);
  const moveImage = category => {
    dialog.close();
    addEdit({ do: "move", rows: [imageTable.row[imageIndex]], category });
  };
  const moveForm = createCategoryForm("Move to (number or name)", "Move", number, moveImage);
  moveForm.append(createButton("New category", () => moveImage(null)));
  const categoryButton = createButton(getCategoryLabel(displayState.categories.get(number)), () => {
    dialog.close();
    zoomToCategory(number);
  });
  const outlierSuffix = imageTable.outlier[imageIndex] ? ", an outlier" : "";
  dialog.replaceChildren(createStack(
    createRow(createHeading(path.split("/").pop()), createButton("Close", () => dialog.close())),
    createFullImage(path, thumbnailUrl),
    createDescriptionList([
      ["path", path],
      ["category", categoryButton],
      ["confidence", `${imageTable.confidence[imageIndex]}%${outlierSuffix}`],
    ]),
    !displayState.previewCount && moveForm,
    createElement("h3", {}, "Similar images"),
    createPaginatedGrid(similarImages, createThumbnail)));
  if (dialog.open) dialog.querySelector("button").focus();
  else dialog.showModal();
}
