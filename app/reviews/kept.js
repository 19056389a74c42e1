// What the browser keeps of a review. Each image has its own entry, which is read afresh every time, so that one tab
// never writes over another's labels.
class Kept {
  refused = new Map(); // What the browser would not store, which lasts only as long as the page.

  constructor(reviewKey) {
    this.reviewKey = reviewKey;
  }

  get(name) {
    if (this.refused.has(name)) return this.refused.get(name);
    try {
      return localStorage.getItem(`unida-review-${this.reviewKey}-${name}`);
    } catch {
      return null;
    }
  }

  set(name, value) {
    try {
      localStorage.setItem(`unida-review-${this.reviewKey}-${name}`, value);
      this.refused.delete(name);
    } catch {
      this.refused.set(name, value);
    }
  }

  // The place of the image that this tab showed before it was reloaded, or null.
  get place() {
    try {
      const place = sessionStorage.getItem(this.reviewKey);
      return place === null ? null : Number(place);
    } catch {
      return null;
    }
  }

  set place(place) {
    try {
      sessionStorage.setItem(this.reviewKey, place);
    } catch {
      // A reload then starts at the first image without a label.
    }
  }
}
