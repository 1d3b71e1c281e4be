project:
  type: website
  resources: [katex/**]

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    grid: {body-width: 950px}
    html-math-method: {method: katex, url: /katex/}

website:
  navbar: {background: primary, search: true}
  page-navigation: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - section: Start here
        contents: [index.ipynb, 13_data.colored.ipynb, 40_papers.demo.ipynb, 73_paper_map.ipynb]
      - section: Your own data
        contents: [71_own_table.ipynb, 72_own_images.ipynb, 70_own_runs.ipynb]
      - section: High Correlation Features
        contents:
          - 01_losses.correlation.ipynb
          - 06_theory.correlation.ipynb
          - 07_theory.sensitivity.ipynb
          - 42_papers.sensitivity.ipynb
          - 04_losses.representation.ipynb
          - 05_losses.perturb.ipynb
          - 15a_models.adapt.ipynb
          - 43_papers.cmnist.ipynb
          - 44_papers.batchnorm.ipynb
          - 45_papers.mechanism.ipynb
          - 05a_losses.repaint.ipynb
          - 46_papers.digit_transfer.ipynb
      - section: Risk Variance Penalization
        contents:
          - 02_losses.risk.ipynb
          - 03_losses.invariance.ipynb
          - 08_theory.region.ipynb
          - 09_theory.guarantees.ipynb
          - 47_papers.colored_mnist.ipynb
          - 47a_papers.elastic.ipynb
          - 48_papers.pacs.ipynb
          - 49_papers.vlcs.ipynb
      - section: Callbacks
        contents: 2*.ipynb
      - section: Runs and reports
        contents: 3*.ipynb
      - section: Inside compare
        contents: 5*.ipynb
      - section: Data and models
        contents:
          - auto: ["1[0124789]*.ipynb", "13a*.ipynb", "15_*.ipynb", "15b*.ipynb"]
      - section: Reference
        contents:
          - auto: ["7[45]*.ipynb", "6*.ipynb", "49a*.ipynb", "00*.ipynb"]

metadata-files: [nbdev.yml]
