// What the page remembers. A browser may forbid storage or run out of it, and the page then works
// on without.

function store(name) {
  return {
    load(key) {
      try {
        return JSON.parse(window[name].getItem(`sluice.${key}`));
      } catch {
        return null;
      }
    },
    // Null forgets the key.
    save(key, value) {
      try {
        window[name].removeItem(`sluice.${key}`);
        if (value != null) window[name].setItem(`sluice.${key}`, JSON.stringify(value));
      } catch {
        // It lasts until the page is reloaded.
      }
    },
  };
}

export const tabStorage = store("sessionStorage");
export const lastingStorage = store("localStorage");
