"""The review page: a queue of proposed changes, and the feedback that decisions on them send."""
