# For `promtool test rules`. In each case the job `ripplekg` has the fault, and `ripplekg-well`
# comes close to it but must stay quiet. There is one value a minute.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="ripplekg", instance="a"}'
        values: 0x90
      - series: 'up{job="ripplekg-well", instance="a"}'
        values: 1 0 1x88
    alert_rule_test:
      - alertname: RippleKGDown
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer."}
  - interval: 1m
    input_series:
      - series: 'up{job="ripplekg", instance="a"}'
        values: 1x5 stale
      - series: 'up{job="ripplekg-well", instance="a"}'
        values: 1x5 stale
      - series: 'up{job="ripplekg-well", instance="b"}'
        values: 1x90
    alert_rule_test:
      - alertname: RippleKGAllDown
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: critical}
            exp_annotations: {summary: "No process of RippleKG can be found."}
  - interval: 1m  # no container has ever come up
    input_series:
      - series: 'up{job="other", instance="a"}'
        values: 1x90
    alert_rule_test:
      - alertname: RippleKGAllDown
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No process of RippleKG can be found."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_coverage_target{job="ripplekg", instance="a"}'
        values: 0.9x90
      - series: 'ripplekg_healthy{job="ripplekg", instance="a"}'
        values: 1x5
      - series: 'ripplekg_coverage_target{job="ripplekg-well", instance="a"}'
        values: 0.9x90
      - series: 'ripplekg_healthy{job="ripplekg-well", instance="a"}'
        values: 1x90
    alert_rule_test:
      - alertname: RippleKGNoWorker
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: critical}
            exp_annotations: {summary: "No worker is running, so events wait in Kafka."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_healthy{job="ripplekg", instance="a"}'
        values: 1x90
      - series: 'ripplekg_coverage_target{job="ripplekg", instance="a"}'
        values: 0.9x5
      - series: 'ripplekg_healthy{job="ripplekg-well", instance="a"}'
        values: 1x90
      - series: 'ripplekg_coverage_target{job="ripplekg-well", instance="a"}'
        values: 0.9x90
    alert_rule_test:
      - alertname: RippleKGNoTrainer
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "No trainer is running, so update sets are not certified."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_healthy{job="ripplekg", instance="a"}'
        values: 0x90
      - series: 'ripplekg_healthy{job="ripplekg-well", instance="a"}'
        values: 1x79 0 1x9
    alert_rule_test:
      - alertname: RippleKGWorkerStalled
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, severity: critical}
            exp_annotations: {summary: "a has stalled; its /healthz says why."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_input_lag_records{job="ripplekg", instance="a"}'
        values: 0+100x90
      - series: 'ripplekg_input_lag_records{job="ripplekg-well", instance="a"}'
        values: 99000-100x90
    alert_rule_test:
      - alertname: RippleKGBacklogGrowing
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "Input comes faster than the workers handle it."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_log_lag_records{job="ripplekg", instance="a"}'
        values: 5000x90
      - series: 'ripplekg_log_lag_records{job="ripplekg-well", instance="a"}'
        values: 3x75 5000x14
    alert_rule_test:
      - alertname: RippleKGReplicaBehind
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, severity: warning}
            exp_annotations: {summary: "a does not keep up with the log."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_latency_seconds_bucket{job="ripplekg", instance="a", le="30"}'
        values: 0+900x90
      - series: 'ripplekg_latency_seconds_bucket{job="ripplekg", instance="a", le="60"}'
        values: 0+1000x90
      - series: 'ripplekg_latency_seconds_bucket{job="ripplekg", instance="a", le="+Inf"}'
        values: 0+1000x90
      - series: 'ripplekg_latency_seconds_bucket{job="ripplekg-well", instance="a", le="30"}'
        values: 0+999x90
      - series: 'ripplekg_latency_seconds_bucket{job="ripplekg-well", instance="a", le="60"}'
        values: 0+1000x90
      - series: 'ripplekg_latency_seconds_bucket{job="ripplekg-well", instance="a", le="+Inf"}'
        values: 0+1000x90
    alert_rule_test:
      - alertname: RippleKGSlowUpdateSets
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "More than 1% of the input waits over 30 s."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_rejections_total{job="ripplekg", instance="a"}'
        values: 0x75 1x14
      - series: 'ripplekg_rejections_total{job="ripplekg-well", instance="a"}'
        values: 0x5 9x84
    alert_rule_test:
      - alertname: RippleKGRejections
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "Input is being rejected."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_dropped_feedback_total{job="ripplekg", instance="a"}'
        values: 0x75 1x14
      - series: 'ripplekg_dropped_feedback_total{job="ripplekg-well", instance="a"}'
        values: 0x5 9x84
    alert_rule_test:
      - alertname: RippleKGFeedbackDropped
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "Feedback has been dropped, as too much is waiting for its events."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_truncated_update_sets_total{job="ripplekg", instance="a"}'
        values: 0+20x90
      - series: 'ripplekg_update_sets_total{job="ripplekg", instance="a"}'
        values: 0+1000x90
      - series: 'ripplekg_truncated_update_sets_total{job="ripplekg-well", instance="a"}'
        values: 0+5x90
      - series: 'ripplekg_update_sets_total{job="ripplekg-well", instance="a"}'
        values: 0+1000x90
    alert_rule_test:
      - alertname: RippleKGSetsTruncated
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "More than 1% of the update sets are cut short."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_model_info{job="ripplekg", instance="a", version="old"}'
        values: 1x90
      - series: 'ripplekg_model_info{job="ripplekg", instance="a", version="new"}'
        values: _x40 1x50
      - series: 'ripplekg_model_info{job="ripplekg-well", instance="a", version="old"}'
        values: 1x40
      - series: 'ripplekg_model_info{job="ripplekg-well", instance="a", version="new"}'
        values: _x40 1x50
    alert_rule_test:
      - alertname: RippleKGModelsDiffer
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "The workers are not all on the same model."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_provider_info{job="ripplekg", instance="a", provider="cpu"}'
        values: 1x90
      - series: 'ripplekg_provider_info{job="ripplekg", instance="a", provider="cuda"}'
        values: _x40 1x50
      - series: 'ripplekg_provider_info{job="ripplekg-well", instance="a", provider="cpu"}'
        values: 1x40
      - series: 'ripplekg_provider_info{job="ripplekg-well", instance="a", provider="cuda"}'
        values: _x40 1x50
    alert_rule_test:
      - alertname: RippleKGProvidersDiffer
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, severity: warning}
            exp_annotations: {summary: "Some workers use the GPU and some the CPU, so repeats may differ."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_doubt{job="ripplekg", instance="a", reason="alarm"}'
        values: 0x79 1x10
      - series: 'ripplekg_doubt{job="ripplekg", instance="a", reason="no_model"}'
        values: 0x90
      - series: 'ripplekg_doubt{job="ripplekg-well", instance="a", reason="alarm"}'
        values: 0x90
      - series: 'ripplekg_doubt{job="ripplekg-well", instance="a", reason="no_model"}'
        values: 1x90
    alert_rule_test:
      - alertname: RippleKGRecallAlarm
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, reason: alarm, severity: critical}
            exp_annotations: {summary: "Recall has fallen below what was promised, and the promise is withdrawn."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_doubt{job="ripplekg", instance="a", reason="stale_labels"}'
        values: 1x90
      - series: 'ripplekg_doubt{job="ripplekg-well", instance="a", reason="stale_labels"}'
        values: 0x70 1x19
      - series: 'ripplekg_doubt{job="ripplekg-floors", instance="a", reason="not_calibrated"}'
        values: 1x90
      - series: 'ripplekg_coverage_recall_floor{job="ripplekg-floors", instance="a"}'
        values: 0.6x90
      - series: 'ripplekg_doubt{job="ripplekg-no-floors", instance="a", reason="not_calibrated"}'
        values: 1x90
    alert_rule_test:
      - alertname: RippleKGNotCertified
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, reason: stale_labels, severity: warning}
            exp_annotations: {summary: "Sets are not certified (stale_labels)."}
          - exp_labels: {job: ripplekg-no-floors, instance: a, reason: not_calibrated, severity: warning}
            exp_annotations: {summary: "Sets are not certified (not_calibrated)."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_coverage_recall_high{job="ripplekg", instance="a", window="recent"}'
        values: 0.88x90
      - series: 'ripplekg_coverage_target{job="ripplekg", instance="a"}'
        values: 0.9x90
      - series: 'ripplekg_coverage_recall_high{job="ripplekg-well", instance="a", window="recent"}'
        values: 0.91x90
      - series: 'ripplekg_coverage_target{job="ripplekg-well", instance="a"}'
        values: 0.9x90
      - series: 'ripplekg_doubt{job="ripplekg", instance="a", reason="not_calibrated"}'
        values: 0x90
      - series: 'ripplekg_coverage_recall_high{job="ripplekg-floors", instance="a", window="recent"}'
        values: 0.8x90
      - series: 'ripplekg_coverage_target{job="ripplekg-floors", instance="a"}'
        values: 0.9x90
      - series: 'ripplekg_doubt{job="ripplekg-floors", instance="a", reason="not_calibrated"}'
        values: 1x90
    alert_rule_test:
      - alertname: RippleKGRecallBelowTarget
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, severity: warning}
            exp_annotations: {summary: "The whole confidence interval of recent recall is below the target."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_coverage_recall_high{job="ripplekg", instance="a", window="recent"}'
        values: 0.58x90
      - series: 'ripplekg_coverage_recall_floor{job="ripplekg", instance="a"}'
        values: 0.6x90
      - series: 'ripplekg_coverage_recall_high{job="ripplekg-well", instance="a", window="recent"}'
        values: 0.62x90
      - series: 'ripplekg_coverage_recall_floor{job="ripplekg-well", instance="a"}'
        values: 0.6x90
    alert_rule_test:
      - alertname: RippleKGRecallBelowFloor
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, severity: warning}
            exp_annotations: {summary: "The whole confidence interval of recent recall is below its floor."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_coverage_precision{job="ripplekg", instance="a", window="recent"}'
        values: 0.6x90
      - series: 'ripplekg_coverage_precision_floor{job="ripplekg", instance="a"}'
        values: 0.7x90
      - series: 'ripplekg_coverage_cascades{job="ripplekg", instance="a", window="recent"}'
        values: 200x90
      - series: 'ripplekg_coverage_precision{job="ripplekg-well", instance="a", window="recent"}'
        values: 0.68x90
      - series: 'ripplekg_coverage_precision_floor{job="ripplekg-well", instance="a"}'
        values: 0.7x90
      - series: 'ripplekg_coverage_cascades{job="ripplekg-well", instance="a", window="recent"}'
        values: 200x90
      - series: 'ripplekg_coverage_precision{job="ripplekg-young", instance="a", window="recent"}'
        values: 0.6x90
      - series: 'ripplekg_coverage_precision_floor{job="ripplekg-young", instance="a"}'
        values: 0.7x90
      - series: 'ripplekg_coverage_cascades{job="ripplekg-young", instance="a", window="recent"}'
        values: 20x90
    alert_rule_test:
      - alertname: RippleKGPrecisionBelowFloor
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, severity: warning}
            exp_annotations: {summary: "Recent precision is below its floor."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_alarm_evidence{job="ripplekg", instance="a", alarm="sure"}'
        values: 1x90
      - series: 'ripplekg_alarm_evidence{job="ripplekg-well", instance="a", alarm="sure"}'
        values: 0.9x90
    alert_rule_test:
      - alertname: RippleKGSureTierAlarm
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, alarm: sure, severity: warning}
            exp_annotations: {summary: "The sure tier has lost its precision, and is switched off."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_forecast_coverage{job="ripplekg", instance="a"}'
        values: 0.6x90
      - series: 'ripplekg_forecast_target{job="ripplekg", instance="a"}'
        values: 0.7x90
      - series: 'ripplekg_forecast_labels{job="ripplekg", instance="a"}'
        values: 900x90
      - series: 'ripplekg_forecast_coverage{job="ripplekg-well", instance="a"}'
        values: 0.6x90
      - series: 'ripplekg_forecast_target{job="ripplekg-well", instance="a"}'
        values: 0.7x90
      - series: 'ripplekg_forecast_labels{job="ripplekg-well", instance="a"}'
        values: 40x90
    alert_rule_test:
      - alertname: RippleKGForecastsBelowTarget
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, severity: warning}
            exp_annotations: {summary: "Forecasts hold fewer of the next objects than was promised."}
  - interval: 1m
    input_series:
      - series: 'ripplekg_trainings_total{job="ripplekg", instance="a", result="failed"}'
        values: 0x70 1x19
      - series: 'ripplekg_trainings_total{job="ripplekg-well", instance="a", result="failed"}'
        values: 0x5 1x84
    alert_rule_test:
      - alertname: RippleKGTrainingFailed
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: ripplekg, instance: a, result: failed, severity: warning}
            exp_annotations: {summary: "A training run has failed, and the old model goes on serving."}
