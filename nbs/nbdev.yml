project:
  output-dir: _docs

website:
  title: "corr_ood"
  site-url: "/"
  description: "Understand, measure and train against the shortcuts that models learn"
  repo-branch: main
  repo-url: ""

format-links:
  - html
  - format: commonmark
    text: Markdown
