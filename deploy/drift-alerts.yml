# The limits behind each alarm are in docs/learning.md. docs/runbook.md says what to do about each alert.
groups:
  - name: fraudgate-drift
    rules:
      - alert: FraudgateDrift
        expr: max by (job, namespace, alarm) (fraudgate_drift_alarm{alarm=~"inputs|scores|anomalies"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Recent payments differ from those that the model was trained on.
          runbook: docs/runbook.md#fraudgatedrift

      - alert: FraudgateModelStale
        expr: max by (job, namespace, alarm) (fraudgate_drift_alarm{alarm=~"calibration|cost"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Labels show frauds or costs far from what the probabilities foretold.
          runbook: docs/runbook.md#fraudgatemodelstale

      - alert: FraudgateMonitorStalled
        # Above the longest FRAUDGATE_MONITOR_SECONDS.
        # A reload or a restart removes the timestamp until the next measurement, so a running replica's last one counts.
        expr: >
          time() - fraudgate_monitor_timestamp_seconds > 3900
          or (
            time() - last_over_time(fraudgate_monitor_timestamp_seconds[1d]) > 3900
            and on (job, namespace, instance) (up == 1 and up offset 65m == 1)
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Drift has not been measured for an hour, so its alarms say nothing.
          runbook: docs/runbook.md#fraudgatemonitorstalled

      - alert: FraudgateShadowDown
        expr: max by (job, namespace) (fraudgate_shadow_up) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: FRAUDGATE_SHADOW is set, and no replica is scoring it.
          runbook: docs/runbook.md#fraudgateshadowdown
