// A grid of images. A click, or Space, takes one out or puts it back. Its corner, or +, enlarges it.
class Tiles {
  static LOADED_AT_ONCE = 48; // Later tiles wait until they are scrolled to.

  cursor = -1; // The place of the tile that the keys act on, if any.

  // `toggle` and `onMove` get a tile's place.
  constructor(root, { toggle, onMove = () => {} }) {
    Object.assign(this, { root, toggle, onMove });
    this.enlarged = make("dialog", { id: "enlarged", onclick: () => this.enlarged.close() });
    document.body.append(this.enlarged);
  }

  // An image has a `src` and a `path`, and may have a `large` source.
  show(images) {
    this.images = images;
    this.cursor = -1;
    this.enlarged.close();
    this.root.replaceChildren(...images.map((image, place) => this.tile(image, place)));
  }

  tile({ src, path }, place) {
    const onclick = () => {
      this.moveTo(place);
      this.toggle(place);
      dropFocus();
    };
    const enlarge = (event) => {
      event.stopPropagation();
      this.enlarge(place);
    };
    const loading = place < Tiles.LOADED_AT_ONCE ? "eager" : "lazy";
    const picture = make("img", { src: src ?? NO_PICTURE, alt: path, loading });
    const corner = make("i", { className: "enlarge", title: "Enlarge", onclick: enlarge }, "+");
    const caption = make("span");
    return make("button", { className: "tile", title: path, tabIndex: -1, onclick }, picture, corner, caption);
  }

  set(place, isTakenOut, caption = "") {
    const tile = this.root.children[place];
    tile.ariaPressed = String(isTakenOut);
    tile.lastChild.textContent = caption;
  }

  enlarge(place) {
    const { src, large, path } = this.images[place];
    const picture = make("img", { src: large ?? src ?? NO_PICTURE, alt: "" });
    this.enlarged.replaceChildren(picture, make("p", { className: "note clipped" }, path));
    this.enlarged.showModal();
  }

  moveTo(place) {
    const tiles = this.root.children;
    if (this.cursor >= 0) tiles[this.cursor].ariaCurrent = null;
    this.cursor = clamp(place, 0, tiles.length - 1);
    tiles[this.cursor].ariaCurrent = "true";
    tiles[this.cursor].scrollIntoView({ block: "nearest" });
    this.onMove(this.cursor);
  }

  // Returns whether it has used the key. Any key closes an enlarged image.
  press(event) {
    if (this.enlarged.open) {
      this.enlarged.close();
      dropFocus();
      return true;
    }
    if (event.target instanceof HTMLInputElement) return false;

    const columns = getComputedStyle(this.root).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (step) {
      dropFocus();
      this.moveTo(this.cursor < 0 ? 0 : this.cursor + step);
    } else if (event.key === " " && event.target === document.body) {
      if (this.cursor < 0) this.moveTo(0);
      if (!event.repeat) this.toggle(this.cursor);
    } else if (event.key === "+" && this.cursor >= 0) {
      this.enlarge(this.cursor);
    } else {
      return false;
    }
    return true;
  }
}
