# One installation is one scrape job, whose name starts with `ripplekg`.
# docs/reference/monitoring.md says what to do about each alert.
groups:
  - name: ripplekg-service
    rules:
      - alert: RippleKGDown
        expr: up{job=~"ripplekg.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      # Service discovery drops the targets of containers that are down, and `up` goes with them.
      - alert: RippleKGAllDown
        expr: >-
          count by (job) (count_over_time(up{job=~"ripplekg.*"}[7d])) unless count by (job) (up)
          or absent(count_over_time(up{job=~"ripplekg.*"}[7d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process of RippleKG can be found."
      - alert: RippleKGNoWorker
        expr: count by (job) (ripplekg_coverage_target) unless count by (job) (ripplekg_healthy)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker is running, so events wait in Kafka."
      - alert: RippleKGNoTrainer
        expr: count by (job) (ripplekg_healthy) unless count by (job) (ripplekg_coverage_target)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No trainer is running, so update sets are not certified."
      - alert: RippleKGWorkerStalled
        expr: ripplekg_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stalled; its /healthz says why."
      - alert: RippleKGBacklogGrowing
        expr: >-
          sum by (job) (ripplekg_input_lag_records) > 1000
          and sum by (job) (deriv(ripplekg_input_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Input comes faster than the workers handle it."
      - alert: RippleKGReplicaBehind
        expr: ripplekg_log_lag_records > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not keep up with the log."
      - alert: RippleKGSlowUpdateSets
        expr: >-
          histogram_quantile(0.99, sum by (job, le) (rate(ripplekg_latency_seconds_bucket[5m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of the input waits over 30 s."
      - alert: RippleKGRejections
        expr: sum by (job) (increase(ripplekg_rejections_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Input is being rejected."
      - alert: RippleKGFeedbackDropped
        expr: max by (job) (increase(ripplekg_dropped_feedback_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Feedback has been dropped, as too much is waiting for its events."
      - alert: RippleKGSetsTruncated
        expr: >-
          sum by (job) (rate(ripplekg_truncated_update_sets_total[30m]))
          / sum by (job) (rate(ripplekg_update_sets_total[30m])) > 0.01
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of the update sets are cut short."
      - alert: RippleKGModelsDiffer
        expr: count by (job) (count by (job, version) (ripplekg_model_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The workers are not all on the same model."
      - alert: RippleKGProvidersDiffer
        expr: count by (job) (count by (job, provider) (ripplekg_provider_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some workers use the GPU and some the CPU, so repeats may differ."
  - name: ripplekg-promise
    rules:
      - alert: RippleKGRecallAlarm
        expr: ripplekg_doubt{reason="alarm"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Recall has fallen below what was promised, and the promise is withdrawn."
      # On a real history the target is often out of reach, and the floors are the promise.
      - alert: RippleKGNotCertified
        expr: >-
          ripplekg_doubt{reason!="alarm"} == 1 unless (
          ripplekg_doubt{reason="not_calibrated"} and ignoring (reason) ripplekg_coverage_recall_floor)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Sets are not certified ({{ $labels.reason }})."
      - alert: RippleKGRecallBelowTarget
        expr: >-
          ripplekg_coverage_recall_high{window="recent"} < ignoring (window) ripplekg_coverage_target
          unless ignoring (window, reason) ripplekg_doubt{reason="not_calibrated"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The whole confidence interval of recent recall is below the target."
      - alert: RippleKGRecallBelowFloor
        expr: >-
          ripplekg_coverage_recall_high{window="recent"} < ignoring (window) ripplekg_coverage_recall_floor
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The whole confidence interval of recent recall is below its floor."
      - alert: RippleKGPrecisionBelowFloor
        expr: >-
          ripplekg_coverage_precision{window="recent"} < ignoring (window) ripplekg_coverage_precision_floor - 0.05
          and ignoring (window) ripplekg_coverage_cascades{window="recent"} >= 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Recent precision is below its floor."
      - alert: RippleKGSureTierAlarm
        expr: ripplekg_alarm_evidence{alarm="sure"} >= 1
        labels: {severity: warning}
        annotations:
          summary: "The sure tier has lost its precision, and is switched off."
      - alert: RippleKGForecastsBelowTarget
        expr: >-
          ripplekg_forecast_coverage < ripplekg_forecast_target - 0.05
          and ripplekg_forecast_labels >= 500
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Forecasts hold fewer of the next objects than was promised."
      - alert: RippleKGTrainingFailed
        expr: increase(ripplekg_trainings_total{result="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A training run has failed, and the old model goes on serving."
