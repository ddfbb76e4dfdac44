// Click a frame to zoom; click the bottom frame to come back.
const frames = [...document.querySelectorAll("#frames > svg")].map(element => ({
  element,
  x: parseFloat(element.getAttribute("x")),
  width: parseFloat(element.getAttribute("width")),
}));
for (const chosen of frames) {
  chosen.element.addEventListener("click", () => {
    for (const { element, x, width } of frames) {
      const left = Math.max(x, chosen.x), right = Math.min(x + width, chosen.x + chosen.width);
      element.setAttribute("x", `${100 * (left - chosen.x) / chosen.width}%`);
      element.setAttribute("width", `${right - left > 1e-4 ? 100 * (right - left) / chosen.width : 0}%`);
    }
  });
}
