// Quarto's search asks Fuse for the whole query as one phrase. This stands in for Fuse, and asks
// MiniSearch, which ranks by BM25, for each word. .ci/search.py writes the records.
{
  const LIBRARIES = new URL("site_libs/search/", document.currentScript.src);
  const IMPORT_PATH = /\b(?:corr_)?ood\.(?:\w+\.)*/g;
  const WORD = /[\p{L}\p{N}]+(?:[-_][\p{L}\p{N}]+)*/gu;
  const FILLER = "a an and are can do does for how i in is it my of on or should the to use what with";
  // What a reader may call the things that these pages call by the last name in each line.
  const OTHER_NAMES = [
    "threshold cutoff",
    "tpr recall",
    "equity demographic fairness subgroup",
    "imbalance unbalanced skewed imbalanced",
    "calibration recalibrate",
    "bibtex citation cite",
    "setup installation install",
    "spurious confounder confounding shortcut",
    "environment hospital centre site domain",
    "photo photograph picture image",
    "tabular csv spreadsheet table",
    "slow fast faster performance speed",
    "cuda gpu",
    "deploy serve export ship",
    "hyperparameter setting",
    "nlp sentence text",
    "cli flag command",
    "uncertainty confidence interval",
    "nan blank missing gap",
  ];
  const FIELDS = { heading: 3, title: 1, text: 1, code: 0.2 }; // what a match in each is worth

  async function makeIndex(records) {
    const [{ default: MiniSearch }, { stemmer }] = await Promise.all(
      ["minisearch.js", "stemmer.js"].map((file) => import(new URL(file, LIBRARIES))),
    );
    const american = (word) =>
      word.replace(/(?<=...)is(?=e|ation|ing)/, "iz").replace(/(?<=...)our/, "or");
    const shortened = (word) => (word === "fairness" ? word : stemmer(word)); // not a fair contest's
    const stem = (word) => shortened(american(word.toLowerCase().replace(/[-_]/g, "")));
    const index = new MiniSearch({
      fields: Object.keys(FIELDS),
      // "cut-off" is found as "cutoff", and as "cut off".
      tokenize: (text) => (text.match(WORD) ?? []).flatMap((w) => [...new Set([w, ...w.split(/[-_]/)])]),
      processTerm: stem,
      searchOptions: { boost: FIELDS, tokenize: (term) => [term], processTerm: (term) => term },
    });
    index.addAll(records.map((r, id) => ({ ...r, id })));
    return { index, stem, synonyms: OTHER_NAMES.map((line) => line.split(" ").map(stem)) };
  }

  // Each record's best match for one word: as it is, by another name, or as the start of a word.
  // Only a word that is found in none of these ways is taken for a slip, or split at its hyphens.
  function matches({ index, stem, synonyms }, word, isLast) {
    const [term, best] = [stem(word), new Map()];
    const look = (query, worth, options) =>
      index.search(query, options).forEach(({ id, score, terms }) => {
        if (worth * score > (best.get(id)?.score ?? 0)) best.set(id, { score: worth * score, terms });
      });
    look(term, 1, { prefix: isLast && !index.search(term).length });
    for (const line of synonyms.filter((names) => names.includes(term))) look(line.at(-1), 0.9);
    if (!best.size) look({ combineWith: "AND", queries: word.split(/[-_]/).map(stem) }, 1, { fuzzy: 0.25 });
    return best;
  }

  // From the sentence that holds most of the terms. Quarto shows it as HTML.
  function snippet(text, terms, stem) {
    const sentences = text.split(/(?<=[.?:]) (?=\p{Lu})/u);
    const counts = sentences.map((sentence) => {
      const stems = (sentence.match(WORD) ?? []).map(stem);
      return terms.filter((term) => stems.includes(term)).length;
    });
    const rest = sentences.slice(counts.indexOf(Math.max(...counts))).join(" ");
    return new Option(rest.replace(/^(.{200}\S*) .*/s, "$1 …")).innerHTML;
  }

  // Quarto makes further instances, with a few results in each. All of ours search everything.
  const records = [];
  let ready;

  window.Fuse = class {
    add(record) {
      if (!ready) records.push(record);
    }

    async search(query, { limit }) {
      const tools = await (ready ??= makeIndex(records));
      const name = query.trim().replace(IMPORT_PATH, "").replace(/\(\)?$/, "");
      const all = name.match(WORD) ?? [];
      const telling = all.filter((word) => !FILLER.split(" ").includes(word.toLowerCase()));
      const words = telling.length ? telling : all;
      const found = words.map((word, i) => matches(tools, word, i === words.length - 1));
      const results = records.map((record, id) => {
        const hits = found.map((best) => best.get(id)).filter(Boolean);
        const sum = hits.reduce((total, hit) => total + hit.score, 0);
        // Having every word counts most. Plain words ask for a guide or a chapter, more than an entry.
        const score = hits.length ** 2 * sum * (record.entry ? 0.75 : 1);
        // A public name's own entry comes first. Case tells `RVP` from `rvp`.
        const named = (record.entry === name) + (record.entry?.toLowerCase() === name.toLowerCase());
        return { record, named, score, terms: hits.flatMap((hit) => hit.terms) };
      });
      return results
        .filter((result) => result.score)
        .sort((a, b) => b.named - a.named || b.score - a.score)
        .slice(0, limit)
        .map(({ record, terms }) => ({ item: { ...record, text: snippet(record.text, terms, tools.stem) } }));
    }
  };
}
