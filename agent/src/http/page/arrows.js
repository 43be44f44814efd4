// A chart is one stop of the Tab key, and arrow keys move among its links.

/** @param {string} name The attributes of a chart, which must also have the class `arrows`. */
export function oneStop(name) {
  return { tabindex: 0, role: "group", "aria-label": `${name}. Move with the arrow keys, and choose with Enter.` };
}

/**
 * The link that a key leads to, by where they are on the screen.
 * @param {HTMLElement[]} links
 * @param {HTMLElement} from
 * @param {string} key
 */
function neighbour(links, from, key) {
  const here = from.getBoundingClientRect();
  const places = links.map((link) => ({ link, box: link.getBoundingClientRect() }));
  places.sort((a, b) => a.box.left - b.box.left);
  const row = places.filter(({ box }) => Math.abs(box.top - here.top) < 1).map(({ link }) => link);
  if (key === "ArrowLeft") return row[row.indexOf(from) - 1];
  if (key === "ArrowRight") return row[row.indexOf(from) + 1];
  if (key === "Home") return row[0];
  if (key === "End") return row.at(-1);
  const sign = key === "ArrowUp" ? -1 : 1;
  const rise = (/** @type {DOMRect} */ box) => Math.round(sign * (box.top - here.top));
  const apart = (/** @type {DOMRect} */ box) => Math.max(box.left, here.left) - Math.min(box.right, here.right);
  const beyond = places.filter(({ box }) => rise(box) > 0);
  return beyond.sort((a, b) => rise(a.box) - rise(b.box) || apart(a.box) - apart(b.box))[0]?.link;
}

export function watchArrows() {
  addEventListener("keydown", (event) => {
    const { target, key } = event;
    const chart = target instanceof HTMLElement && target.closest(".arrows");
    if (!chart || !/^(Arrow|Home|End)/.test(key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const links = [...chart.querySelectorAll("a")];
    const first = links.findLast((link) => link.matches(".chosen")) ?? links[0];
    (target === chart ? first : neighbour(links, target, key))?.focus();
  });
}
