// A canvas that stays sharp at any size, and is painted again when its size or the theme changes.

import { h } from "../dom.js";
import { perFrame } from "../timing.js";

export const FONT = "system-ui, sans-serif";

/** `paint(pen, width, height)` works in CSS pixels. Call `repaint` as often as you like. */
export function layer(paint, signal) {
  const canvas = h("canvas");
  const repaint = perFrame(() => {
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width || !height) return;
    const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down)
      Object.assign(canvas, { width: across, height: down });
    const pen = canvas.getContext("2d");
    pen.save();
    pen.scale(across / width, down / height);
    pen.clearRect(0, 0, width, height);
    Object.assign(pen, { lineJoin: "round", lineCap: "round", font: `11px ${FONT}` });
    paint(pen, width, height);
    pen.restore();
  });
  const observer = new ResizeObserver(repaint);
  observer.observe(canvas);
  signal.addEventListener("abort", () => observer.disconnect());
  addEventListener("themechange", repaint, { signal });
  return { canvas, repaint };
}
