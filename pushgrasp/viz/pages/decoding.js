// Decoding of a step's arrays and images, and access to its rotated maps.
const PRIMITIVES = DATA.primitives, ROTATION_COUNT = DATA.rotationCount;
const [MASKED, FORBIDDEN, ALLOWED] = [0, 1, 2];

async function decodeBytes(text) {
  const compressed = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  for (let index = 1; index < bytes.length; index++) bytes[index] += bytes[index - 1];
  return bytes;
}

async function decodeImage(url) {
  const image = Object.assign(new Image(), { src: url });
  await image.decode();
  return image;
}

// Returns a copy of the `encoded` step with its arrays and images decoded.
async function decodeStep(encoded) {
  const step = { ...encoded, maps: encoded.maps && { ...encoded.maps }, cameras: encoded.cameras.map((camera) => ({ ...camera })) };
  const decodeProperty = async (owner, name, decode) => owner?.[name] && (owner[name] = await decode(owner[name]));
  await Promise.all([
    ...["background", "color"].map((name) => decodeProperty(step, name, decodeImage)),
    ...step.cameras.map((camera) => decodeProperty(camera, "image", decodeImage)),
    ...["height", "target", "belief"].map((name) => decodeProperty(step, name, decodeBytes)),
    ...["values", "states"].map((name) => decodeProperty(step.maps, name, decodeBytes)),
  ]);
  return step;
}

// Returns an image whose pixel at each flat index is getColor(index): [r, g, b, a], or null for transparent.
function createImage([rowCount, columnCount], getColor) {
  const pixels = new ImageData(columnCount, rowCount), canvas = new OffscreenCanvas(columnCount, rowCount);
  for (let index = 0; index < rowCount * columnCount; index++) {
    const color = getColor(index);
    if (color) pixels.data.set(color, 4 * index);
  }
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

const getMaskedColor = (level) => [...DATA.colors.masked, level * DATA.opacity.masked];

// The map of one primitive at one rotation. Its columns run along its yaw, and it rotates about the maps' center.
class RotatedMap {
  constructor(maps, primitive, rotation) {
    const pixelCount = maps.size ** 2, start = (primitive * ROTATION_COUNT + rotation) * pixelCount;
    Object.assign(this, { maps, primitive, rotation, yaw: (rotation * 2 * Math.PI) / ROTATION_COUNT });
    this.levels = maps.values.subarray(start, start + pixelCount);
    this.states = maps.states.subarray(start, start + pixelCount);
    this.containsAction = maps.best?.[0] === primitive && maps.best[1] === rotation;
  }

  getValue(index) { return (this.levels[index] / 255) * this.maps.maximum; }

  getMaxAllowedValue() {
    let bestIndex = -1;
    this.states.forEach((state, index) => {
      if (state === ALLOWED && (bestIndex < 0 || this.levels[index] > this.levels[bestIndex])) bestIndex = index;
    });
    return bestIndex < 0 ? null : this.getValue(bestIndex);
  }

  // The transform from (column, row), with integers at pixel corners, to world (x, y).
  get toWorld() {
    const { center, resolution, size } = this.maps;
    return new DOMMatrix().translate(...center).rotate((this.yaw * 180) / Math.PI).scale(resolution).translate(-size / 2, -size / 2);
  }

  getPixelCenter(row, column) { return this.toWorld.transformPoint({ x: column + 0.5, y: row + 0.5 }); }

  // Returns the flat index and the world center of the pixel at a world `point`, or null outside the map.
  findPixel(point) {
    const { x, y } = this.toWorld.inverse().transformPoint(point), size = this.maps.size;
    if (Math.min(x, y) < 0 || Math.max(x, y) >= size) return null;
    const [row, column] = [Math.floor(y), Math.floor(x)];
    return { index: row * size + column, center: this.getPixelCenter(row, column) };
  }

  render(scaleMaximum, showMasked) {
    const levels = DATA.colormap.map((_, level) => Math.round((level * this.maps.maximum) / scaleMaximum));
    const allowedColors = levels.map((level) => [...DATA.colormap[level], 255 * DATA.opacity.allowed]);
    const maskedColors = levels.map(getMaskedColor), forbiddenColor = [...DATA.colors.forbidden, 255];
    return createImage([this.maps.size, this.maps.size], (index) => {
      const state = this.states[index], level = this.levels[index];
      return state === ALLOWED ? allowedColors[level] : state === FORBIDDEN ? forbiddenColor : showMasked ? maskedColors[level] : null;
    });
  }
}
