"""One module for each page: its queries, and what it gives its template.

| Page | What it shows |
|---|---|
| Overview | Progress, what is running, and the leaderboards |
| Anytime | The best score by time, submissions, tokens or dollars |
| Budgets | An agent's mean reward under each budget |
| Streams | Learning curves, forgetting, and transfer against the same tasks run alone |
| Spend | Dollars and tokens over time, and cost against score |
| Failures | Each category's episodes, with links to the evidence |
| Review | Open flags, with the commands to dismiss or uphold them |
| Episodes | Each one's transcript, timeline and submissions, and whether it verifies |
| Search | Tasks and messages that hold a text |
| Projections | Your own tables |

The chosen sweep and tags stay in the address from page to page. Two values of one tag mean either.
In a count such as "30 of 37", the second number includes excluded episodes. After a regrade, pages
show the new scores, and an episode's page also has the old one.

Everything works by keyboard, and "As numbers" lists a chart's points. The pages need no network.
Charts are drawn by plotly.js (MIT licence).
"""
