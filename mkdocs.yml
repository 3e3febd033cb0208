site_name: regalloc-ml
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: readthedocs
  # It would come from another host.
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]
hooks: [tools/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false
            docstring_options: {warnings: false}
            filters: ["!^_"]
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: repository/
nav:
  - Home: index.md
  - Tutorials:
      - A tuned build: tutorial.md
      - Policies in Python: api.md
  - How-to guides:
      - Optimize a build: optimize.md
      - Measure two builds: measure.md
      - Benchmark a policy: benchmark.md
      - Build with a policy: llvm.md
      - Capture traces: capture.md
      - Get the standard corpus: corpus.md
      - Compare policies: compare.md
      - Write a rule: rules.md
      - Explain an allocation: explain.md
      - Tune a plan: tune.md
      - Collect training logs: development.md
      - Lower code size or your own cost: costs.md
      - Train: training.md
      - Learn offline from regrets: regrets.md
      - Sweep hyperparameters: sweeps.md
      - Work with toy functions: toy-functions.md
      - Bring your own model: own-models.md
      - Graphs and sequences: graphs.md
      - Export: export.md
      - Use a cluster: cluster.md
      - Build and make wheels: building.md
  - Reference:
      - Glossary: glossary.md
      - Commands: commands.md
      - Python: python.md
      - Policies: policies.md
      - Decisions: decisions.md
      - Features: features.md
      - Scores and options: allocator.md
      - Formats: formats.md
      - Traces: traces.md
      - Logs: logs.md
      - Limits: limits.md
      - Leaderboard: leaderboard.md
  - Explanation:
      - Register allocation: register-allocation.md
      - The search: search.md
      - The optimum and the lower bound: optimal.md
      - Refining: refine.md
      - Results: results.md
      - Fidelity: fidelity.md
      - Performance: performance.md
      - The checker: checker.md
      - The check of finished code: finished-code.md
      - The channel: channel.md
      - Architecture: architecture.md
