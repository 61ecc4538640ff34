"""The transport: the cluster, its topics, the log, Faust, and the local broker."""
