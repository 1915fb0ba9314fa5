// The camera frames of a search hit. Fetching one needs the token, so each is drawn on a canvas.

import { get } from "../data.js";
import { h } from "../dom.js";

/** @param {string[]} ids */
export const hitImages = (ids) => ids.length > 0 && h("span.images", ids.map(picture));

function picture(id) {
  const canvas = h("canvas", { role: "img", "aria-label": "Camera frame", "aria-busy": true });
  // A search has up to 120 images, and most are never scrolled to.
  const watcher = new IntersectionObserver((entries) => {
    if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
    watcher.disconnect();
    draw(canvas, id).catch((error) => canvas.replaceWith(h("small.problem", error.message)));
  });
  watcher.observe(canvas);
  return canvas;
}

async function draw(canvas, id) {
  const bitmap = await createImageBitmap(await get(`images/${id}`, {}, { file: true }));
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  canvas.ariaBusy = "false";
}
