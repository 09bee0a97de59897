// Drawing on canvases in world coordinates, legend symbols, and export of a captioned image.
const FONT = "26px system-ui, 'Liberation Sans', sans-serif";
const EXPORT_TEXT_COLOR = "#3b4354"; // Independent of the page's theme, as an exported image has a white background.
const formatColor = (color, opacity = 1) => `rgba(${color}, ${opacity})`;

// Strokes `polylines` once for each of `passes`: [color, width, isDashed].
function drawPolylines(context, polylines, passes) {
  context.lineJoin = context.lineCap = "round";
  for (const [strokeStyle, lineWidth, isDashed] of passes) {
    Object.assign(context, { strokeStyle, lineWidth });
    context.setLineDash(isDashed ? [2 * lineWidth, 2.5 * lineWidth] : []);
    context.beginPath();
    for (const polyline of polylines) polyline.forEach(([u, v], index) => context[index ? "lineTo" : "moveTo"](u, v));
    context.stroke();
  }
  context.setLineDash([]);
}

const getActionPasses = (width) => [[formatColor(DATA.colors.actionOutline), 2.4 * width], [formatColor(DATA.colors.action), width]];
const getUnexecutedPasses = (width) => [[formatColor(DATA.colors.actionOutline), width, true]];

function createCircle([x, y], radius) {
  return Array.from({ length: 25 }, (_, index) => [x + radius * Math.cos((index * Math.PI) / 12), y + radius * Math.sin((index * Math.PI) / 12)]);
}

// A square region of the table seen from above, `size` pixels wide, with margins for the axes.
class TopView {
  constructor(canvas, workspace, { center, halfExtent }, size, [left, top, right, bottom] = [0, 0, 0, 0], textColor = EXPORT_TEXT_COLOR) {
    Object.assign(canvas, { width: left + size + right, height: top + size + bottom });
    Object.assign(this, { canvas, workspace, center, halfExtent, size, left, top, textColor, context: canvas.getContext("2d") });
    const scale = size / (2 * halfExtent);
    this.toCanvas = new DOMMatrix().translate(left + size / 2, top + size / 2).scale(scale, -scale).translate(-center[0], -center[1]);
    const { x, y, shape } = workspace;
    this.gridToWorld = new DOMMatrix().translate(x[0], y[0]).scale((x[1] - x[0]) / shape[1], (y[1] - y[0]) / shape[0]);
    this.context.save();
    this.context.beginPath();
    this.context.rect(left, top, size, size);
    this.context.clip();
  }

  projectPoint([x, y]) {
    const point = this.toCanvas.transformPoint({ x, y });
    return [point.x, point.y];
  }

  // Returns the world point under a pointer `event`, or null in the margins.
  getEventPoint(event) {
    const bounds = this.canvas.getBoundingClientRect(), scale = this.canvas.width / bounds.width;
    const [x, y] = [(event.clientX - bounds.left) * scale, (event.clientY - bounds.top) * scale];
    const isInside = x >= this.left && x <= this.left + this.size && y >= this.top && y <= this.top + this.size;
    return isInside ? this.toCanvas.inverse().transformPoint({ x, y }) : null;
  }

  // Returns the flat index of the heightmap pixel at a world `point`, or -1 outside the workspace.
  getGridIndex(point) {
    const { x, y } = this.gridToWorld.inverse().transformPoint(point), [rowCount, columnCount] = this.workspace.shape;
    return x < 0 || y < 0 || x >= columnCount || y >= rowCount ? -1 : Math.floor(y) * columnCount + Math.floor(x);
  }

  clipToWorkspace(draw) {
    const { context, workspace: { x, y } } = this;
    context.save();
    context.setTransform(this.toCanvas);
    context.beginPath();
    context.rect(x[0], y[0], x[1] - x[0], y[1] - y[0]);
    context.clip();
    context.resetTransform();
    draw(context);
    context.restore();
  }

  drawImage(image, toWorld = this.gridToWorld) {
    this.clipToWorkspace((context) => {
      context.setTransform(this.toCanvas.multiply(toWorld));
      context.imageSmoothingEnabled = false;
      context.drawImage(image, 0, 0);
    });
  }

  drawPolylines(polylines, passes) {
    drawPolylines(this.context, polylines.map((polyline) => polyline.map((point) => this.projectPoint(point))), passes);
  }

  drawAction({ polylines, unexecuted }, width) {
    this.drawPolylines(unexecuted, getUnexecutedPasses(width));
    this.drawPolylines(polylines, getActionPasses(width));
  }

  drawText(text, u, v, textAlign = "center", fillStyle = this.textColor) {
    Object.assign(this.context, { font: FONT, textAlign, textBaseline: "middle", fillStyle });
    this.context.fillText(text, u, v);
  }

  // Draws fixtures, and the regions and fences of the rules.
  drawAreas(areas, width, showLabels) {
    this.clipToWorkspace((context) => {
      for (const { name, color, rings } of areas) {
        this.drawPolylines(rings, [[formatColor(color), width]]);
        context.fillStyle = formatColor(color, DATA.opacity.area);
        context.fill("evenodd");
        if (!showLabels || !name) continue;
        const [u, v] = this.projectPoint(rings[0][3]);
        this.drawText(name, u, v - 18, "left", formatColor(color));
      }
    });
  }

  drawSamples(samples, width) {
    for (const isForbidden of [false, true]) {
      const polylines = samples.filter((sample) => sample.isForbidden === isForbidden).flatMap((sample) => sample.polylines);
      this.drawPolylines(polylines, [[formatColor(isForbidden ? DATA.colors.forbiddenSample : DATA.colors.sample), width, isForbidden]]);
    }
  }

  // Also removes the clip region, so call it after everything that is drawn on the table.
  drawAxes() {
    const { context, center, halfExtent, size, left, top } = this, spacing = halfExtent > 0.36 ? 0.2 : halfExtent > 0.16 ? 0.1 : 0.05;
    context.restore();
    Object.assign(context, { strokeStyle: "#aab1bf", lineWidth: 2 });
    context.strokeRect(left, top, size, size);
    for (const axis of [0, 1]) {
      for (let tick = Math.ceil((center[axis] - 0.92 * halfExtent) / spacing); tick * spacing < center[axis] + 0.8 * halfExtent; tick++) {
        const [u, v] = this.projectPoint([tick * spacing, tick * spacing]), label = (tick * spacing).toFixed(2);
        drawPolylines(context, [axis ? [[left - 6, v], [left, v]] : [[u, top + size], [u, top + size + 6]]], [[this.textColor, 2]]);
        if (axis) this.drawText(label, left - 10, v, "right");
        else this.drawText(label, u, top + size + 24);
      }
    }
    this.drawText("x, m", left + size, top + size + 24, "right");
    this.drawText("y, m", left - 10, top + 14, "right");
  }

  drawColorBars(maximum, showMasked) {
    const left = this.left + 130, width = this.size - 150;
    const getAllowedColor = (level) => [...DATA.colormap[level], 255 * DATA.opacity.allowed];
    let top = this.top + this.size + 52;
    for (const [label, getColor] of [["allowed value", getAllowedColor], ...(showMasked ? [["masked value", getMaskedColor]] : [])]) {
      this.context.fillStyle = formatColor(DATA.colors.table);
      this.context.fillRect(left, top, width, 20);
      this.context.drawImage(createImage([1, 256], getColor), left, top, width, 20);
      this.drawText(label, left - 16, top + 10, "right");
      top += 30;
    }
    for (const fraction of [0, 0.25, 0.5, 0.75, 1]) this.drawText(String(fraction * maximum), left + fraction * width, top + 10);
  }
}

const SYMBOL_WIDTH = 44, SYMBOL_HEIGHT = 28;
const SYMBOL_POLYLINES = {
  line: [[[4, 14], [40, 14]]],
  dashed: [[[4, 14], [40, 14]]],
  fingers: [[[8, 6], [17, 6], [17, 22], [8, 22], [8, 6]], [[27, 6], [36, 6], [36, 22], [27, 22], [27, 6]]],
  arrow: [[[6, 14], [38, 14]], [[29, 7], [38, 14], [29, 21]]],
  approach: [[[7, 14], [38, 14]], [[7, 6], [7, 22]]],
  ring: [createCircle([22, 14], 8)],
};

// Returns a canvas with the symbol of a legend entry, drawn as it appears on the table.
function createSymbol({ symbol, color, edgeColor }) {
  const canvas = Object.assign(document.createElement("canvas"), { width: SYMBOL_WIDTH, height: SYMBOL_HEIGHT });
  const context = canvas.getContext("2d");
  context.fillStyle = formatColor(symbol === "patch" ? color : DATA.colors.table);
  context.fillRect(0, 0, SYMBOL_WIDTH, SYMBOL_HEIGHT);
  if (symbol === "patch") {
    Object.assign(context, { strokeStyle: formatColor(edgeColor), lineWidth: 4 });
    context.strokeRect(0, 0, SYMBOL_WIDTH, SYMBOL_HEIGHT);
  } else {
    const isPlain = symbol === "line" || symbol === "dashed";
    drawPolylines(context, SYMBOL_POLYLINES[symbol], isPlain ? [[formatColor(color), 3, symbol === "dashed"]] : getActionPasses(2.5));
  }
  return canvas;
}

function wrapText(context, text, maxWidth) {
  const lines = [""];
  for (const word of text.match(/\S{1,40}\s*/g) ?? []) {
    if (context.measureText(lines.at(-1) + word).width > maxWidth) lines.push("");
    lines[lines.length - 1] += word;
  }
  return lines;
}

// Returns a canvas with `paragraphs`, `image` and the `legend` entries from top to bottom, on white.
function createCaptionedImage(image, paragraphs, legend) {
  const [margin, lineHeight] = [20, 36];
  const canvas = Object.assign(document.createElement("canvas"), { width: image.width + 2 * margin }), context = canvas.getContext("2d");
  context.font = FONT;
  const lines = paragraphs.flatMap((paragraph) => wrapText(context, paragraph, image.width));
  let [u, v] = [0, margin + lines.length * lineHeight + image.height + margin];
  const positions = legend.map(({ label }) => {
    const width = context.measureText(label).width + SYMBOL_WIDTH + 36;
    if (u + width > image.width) [u, v] = [0, v + lineHeight];
    u += width;
    return [margin + u - width, v];
  });
  canvas.height = v + lineHeight;
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  Object.assign(context, { font: FONT, textBaseline: "middle", fillStyle: EXPORT_TEXT_COLOR });
  lines.forEach((line, index) => context.fillText(line, margin, margin + (index + 0.3) * lineHeight));
  context.drawImage(image, margin, margin + lines.length * lineHeight);
  legend.forEach((entry, index) => {
    const [left, centerY] = positions[index];
    context.drawImage(createSymbol(entry), left, centerY - SYMBOL_HEIGHT / 2);
    context.fillText(entry.label, left + SYMBOL_WIDTH + 8, centerY);
  });
  return canvas;
}
