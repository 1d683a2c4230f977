// Numbers and lists as text.

/** Rounded, but never to a certainty that isn't there. */
export function percent(probability) {
  if (probability > 0.995 && probability < 1) return ">99%";
  if (probability > 0 && probability < 0.005) return "<1%";
  return `${Math.round(100 * probability)}%`;
}

/** Whether a `propagated` entry moved by enough to show in whole percent. */
export function isVisible({ before, after }) {
  return Math.abs(after - before) >= 0.01;
}

export function signed(number) {
  const size = Math.abs(number).toFixed(2);
  return size === "0.00" ? size : `${number < 0 ? "−" : "+"}${size}`;
}

/** The limit is 1, so the first decimals matter only near it. */
export function novelty(value) {
  return `novelty ${value.toFixed(value < 10 ? 2 : 0)}`;
}

export function count(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

export function listOf(names, most = 5) {
  return names.slice(0, most).join(", ") + (names.length > most ? ", …" : "");
}

/** Whether `text` holds every word of `query`, however the words are joined. */
export function matches(text, query) {
  const plain = (words) => words.toLowerCase().replace(/[\s_:-]+/g, " ");
  return plain(query)
    .split(" ")
    .every((word) => plain(text).includes(word));
}
