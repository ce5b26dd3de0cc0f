// Panning and zooming a group within an <svg>.

const MARGIN_PX = 24;
const DRAG_PX = 4;
const ZOOM = { least: 0.03, readable: 0.9, fitted: 1.15, most: 3 };

function viewport(frame, scene) {
  const view = { x: 0, y: 0, scale: 1 };
  let content = { width: 0, height: 0 };
  let focus = null;

  function place(changes) {
    Object.assign(view, changes);
    scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${view.scale})`);
  }

  // Too large a graph to be read whole opens on one spot of it.
  function open(size = content, spot = focus) {
    [content, focus] = [size, spot];
    fit();
    if (view.scale >= ZOOM.readable || !spot) return;
    const offset = (room, whole, at) => {
      const spare = room - whole * ZOOM.readable;
      return spare >= 0 ? spare / 2 : clamp(room / 2 - at * ZOOM.readable, spare - MARGIN_PX, MARGIN_PX);
    };
    const [x, y] = [offset(frame.clientWidth, size.width, spot.x), offset(frame.clientHeight, size.height, spot.y)];
    place({ scale: ZOOM.readable, x, y });
  }

  function fit() {
    const size = content;
    const { clientWidth: width, clientHeight: height } = frame;
    const fitting = Math.min(
      (width - 2 * MARGIN_PX) / (size.width || 1),
      (height - 2 * MARGIN_PX) / (size.height || 1),
    );
    const scale = clamp(fitting, ZOOM.least, ZOOM.fitted);
    place({ scale, x: (width - size.width * scale) / 2, y: (height - size.height * scale) / 2 });
  }

  function zoom(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const scale = clamp(view.scale * factor, ZOOM.least, ZOOM.most);
    place({ scale, x: x - ((x - view.x) * scale) / view.scale, y: y - ((y - view.y) * scale) / view.scale });
  }

  function reveal(spot) {
    const [x, y] = [view.x + spot.x * view.scale, view.y + spot.y * view.scale];
    if (x > 0 && y > 0 && x < frame.clientWidth && y < frame.clientHeight) return;
    place({ x: view.x + frame.clientWidth / 2 - x, y: view.y + frame.clientHeight / 2 - y });
  }

  let grip = null;
  frame.addEventListener("pointerdown", (event) => {
    grip = { x: event.clientX, y: event.clientY, from: { ...view } };
  });
  frame.addEventListener("pointermove", (event) => {
    if (!event.buttons) grip = null;
    if (!grip) return;
    const [dx, dy] = [event.clientX - grip.x, event.clientY - grip.y];
    // Capturing the pointer keeps the click from the box under it, so only a real drag may.
    if (Math.hypot(dx, dy) > DRAG_PX) frame.setPointerCapture(event.pointerId);
    if (frame.hasPointerCapture(event.pointerId)) place({ x: grip.from.x + dx, y: grip.from.y + dy });
  });
  const onWheel = (event) => {
    event.preventDefault();
    const { left, top } = frame.getBoundingClientRect();
    zoom(Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
  };
  frame.addEventListener("wheel", onWheel, { passive: false });
  new ResizeObserver(() => open()).observe(frame);
  return { open, fit, zoom, reveal };
}
