// Page initialisation, and the actions that update the map, the dendrogram and the panel together.

let hasUnsavedEdits = false;
let editRevision = 0;
// With `editRevision`, this lets the run recognise the steps that it has applied already.
const pageId = crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Return the run's directory, taken from the page's URL so that it is right for a copied run. */
function getRunLocation() {
  const match = run.linked && location.protocol === "file:"
    && location.pathname.match(/^(.*)\/report\/[^/]*$/);
  try {
    return match ? decodeURIComponent(match[1]) : "RUN";
  } catch {
    // The path is not UTF-8.
    return "RUN";
  }
}

const quoteShellArgument = text =>
  /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;

function renderPage() {
  const { categories, previewCount } = displayState;
  getElement("summary").textContent =
    `${formatCount(run.count, "image")} in ${formatCount(categories.size, "category")}`;
  getElement("preview").hidden = !previewCount;
  getElement("cut-command").textContent =
    `somvoc run -o ${quoteShellArgument(getRunLocation())} --categories ${previewCount}`;
  getElement("edits").hidden = !editSteps.length;
  getElement("save").textContent = `Save ${formatCount(editSteps.length, "edit")}`;
  buildMapLayers();
  drawDendrogram();
  renderPanel();
}

/** Select a category, or clear the selection if `number` is null. */
function selectCategory(number) {
  displayState.selectedCategory = number;
  activeTab = "Categories";
  getElement("search").value = "";
  renderPage();
}

/** Select a category and zoom to its largest region, or to the whole map if `number` is null. */
function zoomToCategory(number) {
  selectCategory(number);
  const [region] = mapLayers.regions;
  if (number === null || !region) return fitViewportToMap();
  const canvasPixels = Math.min(mapCanvas.clientWidth, mapCanvas.clientHeight);
  const unitPixels = 0.55 * canvasPixels / Math.sqrt(region.area);
  setViewport(region.x, region.y, Math.max(computeFitUnitPixels(), Math.min(unitPixels, 80)));
}

function addEdit(step) {
  editSteps.push(step);
  handleEditsChanged();
}

function undoEdit() {
  editSteps.pop();
  handleEditsChanged();
}

function handleEditsChanged() {
  editRevision++;
  hasUnsavedEdits = editSteps.length > 0;
  replayEdits();
  renderPage();
}

/** Download `editSteps` as the file that `somvoc edit RUN apply` reads. */
function saveEdits() {
  const fileName = "somvoc-edits.json";
  const json = JSON.stringify({
    somvoc_edits: run.token, page: pageId, revision: editRevision, next: run.next, steps: editSteps,
  });
  const href = URL.createObjectURL(new Blob([json], { type: "application/json" }));
  createElement("a", { href, download: fileName }).click();
  hasUnsavedEdits = false;
  const command = `somvoc edit ${quoteShellArgument(getRunLocation())} apply ${fileName}`;
  showNotification("To make these edits in the run: ", createElement("code", {}, command));
}

function initialiseTabs() {
  const itemCounts = {
    Outliers: run.outliers,
    Duplicates: (run.groups.at(-1) ?? -1) + 1,
    Skipped: run.skipped.length,
  };
  for (const name of Object.keys(TAB_FACTORIES)) {
    if (name === "Scores" && !run.scores) continue;
    const button = createButton(`${name} ${itemCounts[name]?.toLocaleString("en") ?? ""}`, () => {
      activeTab = name;
      getElement("search").value = "";
      renderPanel();
    });
    button.name = name;
    getElement("tabs").append(button);
  }
}

function bindPageEvents() {
  getElement("search").oninput = renderPanel;
  getElement("undo").onclick = undoEdit;
  getElement("save").onclick = saveEdits;
  // A click on the backdrop has the dialog itself as its target.
  getElement("image-dialog").onclick = event => {
    if (event.target === event.currentTarget) event.target.close();
  };
  window.onbeforeunload = event => { if (hasUnsavedEdits) event.preventDefault(); };
  window.onkeydown = event => {
    if (event.key !== "/" || event.target.tagName === "INPUT") return;
    event.preventDefault();
    getElement("search").focus();
  };
}

loadFile("run.js").then(payload => {
  run = payload;
  document.title = getElement("title").textContent = run.title;
  initialiseTabs();
  bindPageEvents();
  replayEdits();
  initialiseMap();
  bindCutControls();
  renderPage();
});
