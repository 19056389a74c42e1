// Finding the classes that a typed name may mean.
const UNKNOWN = "unknown";

// Gives a name as unida compares it: without case, spaces, "_", or the "-" and "+" between words.
function nameKey(name) {
  return name
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[\s_]/g, "")
    .replace(/(?<=[^+-])[+-]+(?=[^+-])/g, "");
}

// Gives the names that are the `same` as the typed text, those `containing` it, and those that it is `near` to.
function findNames(typed, names) {
  const key = nameKey(typed);
  const same = names.includes(typed) ? [typed] : names.filter((name) => nameKey(name) === key);
  const starting = [];
  const containing = [];
  const near = [];
  for (const name of names) {
    if (same.includes(name)) continue;
    const other = nameKey(name);
    if (other.startsWith(key)) starting.push(name);
    else if (other.includes(key)) containing.push(name);
    else if (isMisspelling(key, other)) near.push(name);
  }
  return { same, containing: [...starting, ...containing], near };
}

// A longer word is allowed more edits, since it is less likely to be near another by chance.
function isMisspelling(typed, name) {
  let allowed = 0;
  if (typed.length >= 3) allowed = 1;
  if (typed.length >= 6) allowed = 2;
  return Math.abs(name.length - typed.length) <= allowed && editDistance(typed, name) <= allowed;
}

// Counts the letters to add, drop, change or swap. table[i][j] is that count for the first i and the first j letters.
function editDistance(first, second) {
  const table = Array.from({ length: first.length + 1 }, (_, i) => [i]);
  table[0] = Array.from({ length: second.length + 1 }, (_, j) => j);
  for (let i = 1; i <= first.length; i++) {
    for (let j = 1; j <= second.length; j++) {
      const added = table[i][j - 1] + 1;
      const dropped = table[i - 1][j] + 1;
      const changed = table[i - 1][j - 1] + (first[i - 1] === second[j - 1] ? 0 : 1);
      const isSwap = i > 1 && j > 1 && first[i - 1] === second[j - 2] && first[i - 2] === second[j - 1];
      const swapped = isSwap ? table[i - 2][j - 2] + 1 : Infinity;
      table[i][j] = Math.min(added, dropped, changed, swapped);
    }
  }
  return table[first.length][second.length];
}
