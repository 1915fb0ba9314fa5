// Metres to pixels. A view is {x, y, span}: its centre, and the metres across its shorter side.

/** @typedef {{x: number, y: number, span: number}} View */

export class Projection {
  /**
   * @param {View} view
   * @param {number} width
   * @param {number} height
   */
  constructor(view, width, height) {
    this.view = view;
    this.width = width;
    this.height = height;
    this.scale = Math.min(width, height) / view.span;
  }

  px(x) {
    return this.width / 2 + (x - this.view.x) * this.scale;
  }

  py(y) {
    return this.height / 2 - (y - this.view.y) * this.scale;
  }

  metres(px, py) {
    return [
      this.view.x + (px - this.width / 2) / this.scale,
      this.view.y - (py - this.height / 2) / this.scale,
    ];
  }

  /** Whether the point is within the middle `share` of the map. */
  shows(x, y, share = 1) {
    return (
      Math.abs(x - this.view.x) * this.scale < (share * this.width) / 2 &&
      Math.abs(y - this.view.y) * this.scale < (share * this.height) / 2
    );
  }

  panned(dx, dy) {
    return { ...this.view, x: this.view.x - dx / this.scale, y: this.view.y + dy / this.scale };
  }

  /** The view enlarged by `factor`, with the point at (px, py) kept in place. */
  zoomed(factor, px = this.width / 2, py = this.height / 2) {
    const span = Math.min(Math.max(this.view.span / factor, 0.02), 4e9);
    const [x, y] = this.metres(px, py);
    const ratio = span / this.view.span;
    return { x: x + (this.view.x - x) * ratio, y: y + (this.view.y - y) * ratio, span };
  }
}

/** The view that holds every shape ({x: [...], y: [...]}), or null if there is no point. */
export function fitted(shapes, width, height) {
  let [x0, y0, x1, y1] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const { x, y } of shapes) {
    for (let i = 0; i < x.length; i++) {
      x0 = Math.min(x0, x[i]);
      x1 = Math.max(x1, x[i]);
      y0 = Math.min(y0, y[i]);
      y1 = Math.max(y1, y[i]);
    }
  }
  if (x0 > x1) return null;
  const perPixel = 1.25 * Math.max((x1 - x0) / width, (y1 - y0) / height);
  return { x: (x0 + x1) / 2, y: (y0 + y1) / 2, span: perPixel * Math.min(width, height) || 10 };
}

/** The largest of 1, 2, 5, 10, 20... that is at most `size`. */
export function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * ([5, 2].find((step) => step * power <= size) ?? 1);
}
