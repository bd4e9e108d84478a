# promtool test rules deploy/drift-alerts.test.yml
rule_files: [drift-alerts.yml]
evaluation_interval: 1m

tests:
  - name: a short alarm, and a shadow that fails on one replica, raise nothing
    interval: 1m
    input_series:
      - { series: 'fraudgate_drift_alarm{instance="a",alarm="inputs"}', values: 0x10 1x20 0x60 }
      - { series: 'fraudgate_shadow_up{instance="a"}', values: 0x90 }
      - { series: 'fraudgate_shadow_up{instance="b"}', values: 1x90 }
      - { series: 'fraudgate_monitor_timestamp_seconds{instance="a"}', values: 0+60x90 }
    promql_expr_test:
      - { expr: 'max_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: [] }

  - name: lasting alarms fire once for all replicas, even while one restarts
    interval: 1m
    input_series:
      - { series: 'fraudgate_drift_alarm{instance="a",alarm="scores"}', values: 1x15 0 1x25 }
      - { series: 'fraudgate_drift_alarm{instance="b",alarm="scores"}', values: 1x40 }
      - { series: 'fraudgate_drift_alarm{instance="a",alarm="cost"}', values: 1x40 }
      - { series: 'fraudgate_drift_alarm{instance="a",alarm="anomalies"}', values: 0x40 }
    promql_expr_test:
      - expr: &firing count by (alertname, alarm) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="FraudgateDrift",alarm="scores"}', value: 1 }
          - { labels: '{alertname="FraudgateModelStale",alarm="cost"}', value: 1 }

  - name: the monitor stops, and so does the shadow
    interval: 1m
    input_series:
      - { series: 'fraudgate_monitor_timestamp_seconds{instance="a"}', values: 60x80 }
      - { series: 'fraudgate_shadow_up{instance="a"}', values: 0x80 }
    promql_expr_test:
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - { labels: '{alertname="FraudgateMonitorStalled"}', value: 1 }
          - { labels: '{alertname="FraudgateShadowDown"}', value: 1 }

  - name: a reload removes the timestamp of three replicas; one measures again, one never does, and one is retired
    interval: 1m
    input_series:
      - { series: 'up{instance="measures"}', values: 1x90 }
      - { series: 'fraudgate_monitor_timestamp_seconds{instance="measures"}', values: 0+60x9 stale 660+60x79 }
      - { series: 'up{instance="stalled"}', values: 1x90 }
      - { series: 'fraudgate_monitor_timestamp_seconds{instance="stalled"}', values: 0+60x9 stale }
      - { series: 'up{instance="retired"}', values: 1x20 stale }
      - { series: 'fraudgate_monitor_timestamp_seconds{instance="retired"}', values: 0+60x9 stale }
    promql_expr_test:
      - expr: count by (alertname, instance) (max_over_time(ALERTS{alertstate="firing"}[90m]))
        eval_time: 90m
        exp_samples: [{ labels: '{alertname="FraudgateMonitorStalled",instance="stalled"}', value: 1 }]
