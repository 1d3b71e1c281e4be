project:
  type: website
  resources: [katex/**, "*.js"]

lightbox: true
bibliography: references.bib

format:
  html:
    theme: [cosmo, theme.scss]
    css: styles.css
    include-after-body:
      text: |
        <script src="/tables.js"></script>
        <script src="/contents.js"></script>
        <script src="/search.js"></script>
    toc: true
    toc-depth: 2
    grid: {sidebar-width: 250px, body-width: 860px, margin-width: 170px, gutter-width: 1.2em}
    html-math-method: {method: katex, url: /katex/}

website:
  navbar:
    background: primary
    search: true
    left:
      - {text: Book, href: 01_shortcut.ipynb}
      - {text: Your data, href: guides/own_table.ipynb}
      - {text: Reference, href: guides/reference.ipynb}
  page-navigation: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - {text: Overview, href: index.ipynb}
      - 01_shortcut.ipynb
      - section: High-correlation features
        contents:
          - auto: "0[2-8]_*.ipynb"
      - section: Risk variance
        contents:
          - 09_domain_risks.ipynb
          - 10_irm.ipynb
          - 11_worst_case.ipynb
          - 12_explorer.qmd
          - 13_guarantees.ipynb
      - section: Callbacks
        contents:
          - auto: "1[4-7]_*.ipynb"
      - section: Experiments
        contents:
          - auto: ["1[89]_*.ipynb", "2*.ipynb", "30_*.ipynb"]
      - section: Beyond the papers
        contents:
          - auto: "3[1-9]_*.ipynb"
      - section: Your data
        contents:
          - guides/which_method.ipynb
          - guides/own_table.ipynb
          - guides/new_site.ipynb
          - guides/audit.ipynb
          - guides/public_tables.ipynb
          - guides/own_images.ipynb
          - guides/own_text.ipynb
          - guides/files.ipynb
      - section: Your training
        contents:
          - guides/vision_learner.ipynb
          - guides/tabular_learner.ipynb
          - guides/segmentation.ipynb
          - guides/text.ipynb
          - guides/plain_loop.ipynb
          - guides/own_runs.ipynb
      - section: Reference
        contents:
          - guides/reference.ipynb
          - guides/command_line.ipynb
          - guides/reference/callbacks.ipynb
          - guides/reference/loaders.ipynb
          - guides/reference/losses.ipynb
          - guides/reference/compare.ipynb
          - guides/reference/reading.ipynb
          - guides/reference/data.ipynb
          - guides/reference/models.ipynb
          - guides/reference/runs.ipynb
          - guides/reference/reports.ipynb
          - guides/reference/experiments.ipynb
          - guides/reference/theory.ipynb
          - guides/reference/maintenance.ipynb
      - section: About
        contents:
          - guides/demo.ipynb
          - guides/teaching.ipynb
          - guides/related_work.ipynb
          - guides/differences.ipynb
          - guides/speed.ipynb
          - guides/limits.ipynb
          - guides/data.ipynb
          - guides/citing.ipynb
          - guides/contributing.ipynb

metadata-files: [nbdev.yml]
