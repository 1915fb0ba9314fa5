// Mouse, touch and keys on the map, turned into pans, zooms, taps and boxes.

const TAP_PX = 5;
const PAN_KEYS = {
  ArrowLeft: [60, 0],
  ArrowRight: [-60, 0],
  ArrowUp: [0, 60],
  ArrowDown: [0, -60],
};
const ZOOM_KEYS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 };

/** `on` has pan(dx, dy), zoom(factor, px, py), tap(point), hover(point), boxing() and box(from, to, done). */
export function listenForGestures(element, on) {
  const pointers = new Map();
  let press = null;
  const place = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return [clientX - left, clientY - top];
  };
  const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, place(event));
    press = {
      at: place(event),
      moved: pointers.size > 1,
      boxing: pointers.size === 1 && (event.shiftKey || on.boxing()),
    };
  });

  element.addEventListener("pointermove", (event) => {
    const [before, here] = [pointers.get(event.pointerId), place(event)];
    if (!before) return on.hover(here);
    press.moved ||= apart(press.at, here) > TAP_PX;
    if (!press.moved) return;
    pointers.set(event.pointerId, here);
    const other = [...pointers.values()].find((point) => point !== here);
    if (other) on.zoom(apart(here, other) / (apart(before, other) || 1), ...other);
    else if (press.boxing) on.box(press.at, here, false);
    else on.pan(here[0] - before[0], here[1] - before[1]);
  });

  element.addEventListener("pointerup", (event) => {
    if (!pointers.delete(event.pointerId)) return;
    if (!press.moved) on.tap(place(event));
    else if (press.boxing) on.box(press.at, place(event), true);
  });
  element.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  element.addEventListener("pointerleave", () => on.hover(null));

  const onwheel = (event) => {
    event.preventDefault();
    on.zoom(wheelFactor(event), ...place(event));
  };
  element.addEventListener("wheel", onwheel, { passive: false });

  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in PAN_KEYS) on.pan(...PAN_KEYS[event.key]);
    else if (event.key in ZOOM_KEYS) on.zoom(ZOOM_KEYS[event.key]);
    else return;
    event.preventDefault();
  });
}

/** A pinch on a trackpad arrives as a wheel with Ctrl, in much smaller steps. */
export function wheelFactor({ deltaY, deltaMode, ctrlKey }) {
  return Math.exp(-deltaY * (deltaMode ? 0.05 : ctrlKey ? 0.01 : 0.002));
}
