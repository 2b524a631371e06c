# The documentation as a site:  zensical serve
site_name: scoreledger
exclude_docs: |
  *.py
  __pycache__/
  topics/
theme:
  font: false # it would come from the network
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
nav:
  - Home: index.md
  - Guide:
      - guide/tutorial.md
      - guide/concepts.md
      - guide/models.md
      - guide/sweeps.md
      - guide/results.md
      - guide/comparing.md
      - guide/projections.md
      - guide/review.md
      - guide/auditing.md
      - guide/leaderboards.md
      - guide/agents.md
      - guide/tasks.md
      - guide/cluster.md
  - Reference:
      - reference/generated/commands.md
      - reference/generated/python.md
      - reference/generated/tables.md
      - reference/generated/metrics.md
      - reference/generated/events.md
      - reference/generated/files.md
      - reference/generated/agent-api.md
      - reference/generated/agents.md
      - reference/generated/tasks.md
      - reference/generated/sandboxes.md
      - reference/generated/gateway.md
      - reference/generated/resuming.md
      - reference/generated/cluster.md
      - reference/generated/importers.md
      - reference/generated/failures.md
      - reference/generated/review.md
      - reference/generated/replay.md
      - reference/generated/leaderboard.md
      - reference/generated/dashboard.md
      - reference/trust.md
      - reference/log-format.md
      - reference/limits.md
      - reference/figures.md
      - reference/compatibility.md
  - architecture.md
