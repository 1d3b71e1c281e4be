project:
  type: website
  resources: [katex/**, explorer.js]

format:
  html:
    theme: [cosmo, theme.scss]
    css: styles.css
    toc: true
    toc-depth: 2
    grid: {sidebar-width: 280px, body-width: 900px, margin-width: 200px}
    html-math-method: {method: katex, url: /katex/}

website:
  navbar: {background: primary, search: true}
  page-navigation: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - section: Start here
        contents:
          - {text: Overview, href: index.ipynb}
          - 13_data.colored.ipynb
          - 40_papers.demo.ipynb
          - 77_which_method.ipynb
      - section: "1. High Correlation Features"
        contents:
          - 01_losses.correlation.ipynb
          - 06_theory.correlation.ipynb
          - 07_theory.sensitivity.ipynb
          - 04_losses.representation.ipynb
          - 05_losses.perturb.ipynb
          - 15a_models.adapt.ipynb
      - section: "2. Risk Variance Penalization"
        contents:
          - 02_losses.risk.ipynb
          - 03_losses.invariance.ipynb
          - 08_theory.region.ipynb
          - 08a_explorer.qmd
          - 09_theory.guarantees.ipynb
      - section: Results
        contents:
          - 73_paper_map.ipynb
          - 73a_differences.ipynb
          - 35_experiment.select.ipynb
          - 42_papers.sensitivity.ipynb
          - 43_papers.cmnist.ipynb
          - 44_papers.batchnorm.ipynb
          - 45_papers.mechanism.ipynb
          - 46_papers.digit_transfer.ipynb
          - 47_papers.colored_mnist.ipynb
          - 47a_papers.elastic.ipynb
          - 48_papers.pacs.ipynb
          - 49_papers.vlcs.ipynb
          - 76_speed.ipynb
          - 78_limits.ipynb
      - section: Your own data
        contents: [71_own_table.ipynb, 72_own_images.ipynb, 70_own_runs.ipynb]
      - section: Reference
        contents:
          - 79_reference.ipynb
          - 68_cli.ipynb
          - section: Callbacks
            contents: 2*.ipynb
          - section: Data and models
            contents:
              - auto: ["1[0124789]*.ipynb", "13a*.ipynb", "15_*.ipynb", "15b*.ipynb", "05a*.ipynb"]
          - section: Runs and reports
            contents:
              - auto: ["3[0-46-9]*.ipynb", "35a*.ipynb", "49a*.ipynb"]
          - section: Inside compare
            contents: 5*.ipynb
          - section: Inside the benchmark
            contents: 6[0-5]*.ipynb
          - section: Utilities
            contents:
              - auto: ["00*.ipynb", "69*.ipynb"]
          - 74_data.ipynb
          - 74a_citing.ipynb
          - 75_contributing.ipynb

metadata-files: [nbdev.yml]
