# promtool test rules deploy/alerts.test.yml
# Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy service with a rolling restart and one burst of errors raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",instance="a"}', values: 1x4 0 0 1x20 }
      - { series: 'up{job="fraudgate",instance="b"}', values: 1x27 }
      - { series: 'fraudgate_ready{job="fraudgate",instance="a"}', values: 1x3 0 1x20 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="a",name="C_FN"}', values: 10x4 50x20 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="b",name="C_FN"}', values: 10x11 50x13 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="b",name="C_FP"}', values: 1x25 }
      - { series: 'fraudgate_cost{job="fraudgate",namespace="staging",instance="c",name="C_FN"}', values: 7x25 }
      - { series: 'fraudgate_model_info{job="fraudgate",instance="a",model="xgboost",version="1"}', values: 1x25 }
      - { series: 'fraudgate_model_info{job="fraudgate",instance="b",model="xgboost",version="1"}', values: 1x25 }
      - { series: 'fraudgate_errors_total{job="fraudgate",error="unavailable"}', values: 0x5 500x19 }
      - { series: 'fraudgate_errors_total{job="fraudgate",error="not_found"}', values: 0+100x25 }
      - { series: 'fraudgate_request_duration_seconds_count{job="fraudgate",route="/score"}', values: 0+1000x25 }
      - { series: 'fraudgate_reloads_total{job="fraudgate",outcome="applied"}', values: 0x5 1x19 }
    promql_expr_test:
      - { expr: 'max_over_time(ALERTS{alertstate="firing"}[25m])', eval_time: 25m, exp_samples: [] }

  - name: no target is found
    interval: 1m
    promql_expr_test:
      - expr: &firing count by (alertname, instance, error, name) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="FraudgateDown"}', value: 1 }]

  - name: one replica fails, then the other
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",instance="a"}', values: 1 0x19 }
      - { series: 'up{job="fraudgate",instance="b"}', values: 1x9 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: [{ labels: '{alertname="FraudgateReplicaDown",instance="a"}', value: 1 }]
      - expr: *firing
        eval_time: 12m
        exp_samples: [{ labels: '{alertname="FraudgateDown"}', value: 1 }]

  - name: every pod of one namespace vanishes, while another namespace runs
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",namespace="production",instance="a"}', values: 1x5 stale }
      - { series: 'up{job="fraudgate",namespace="staging",instance="b"}', values: 1x70 }
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="FraudgateDown",namespace="production"}', value: 1 }]
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: the only service's targets vanish, and the alert outlasts their memory
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",namespace="production",instance="a"}', values: 1x5 stale }
    promql_expr_test:
      - { expr: *firing, eval_time: 7m, exp_samples: [{ labels: '{alertname="FraudgateDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 70m, exp_samples: [{ labels: '{alertname="FraudgateDown"}', value: 1 }] }

  - name: Kubernetes rolls out a pod that takes ten minutes to start, and then scales down
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",instance="old-1"}', values: 1x15 0 stale }
      - { series: 'up{job="fraudgate",instance="old-2"}', values: 1x17 0 stale }
      - { series: 'up{job="fraudgate",instance="new-1"}', values: _x5 0x10 1x35 }
      - { series: 'up{job="fraudgate",instance="new-2"}', values: _x16 0 1x10 0 stale }
    promql_expr_test:
      - { expr: 'max_over_time(ALERTS{alertstate="firing"}[50m])', eval_time: 50m, exp_samples: [] }

  - name: a new pod never starts
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",instance="old"}', values: 1x25 }
      - { series: 'up{job="fraudgate",instance="new"}', values: _x5 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="FraudgateReplicaDown",instance="new"}', value: 1 }]

  - name: Compose runs without its PostgreSQL profile, and make up recreates the container
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",compose_profile="default",instance="fraudgate"}', values: 1x20 0 1x20 }
      - { series: 'up{job="fraudgate",compose_profile="postgres",instance="replica-1"}', values: 0x40 }
      - { series: 'up{job="fraudgate",compose_profile="postgres",instance="replica-2"}', values: 0x40 }
    promql_expr_test:
      - { expr: 'max_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: [] }

  - name: Compose runs the replicas alone, make up recreates them, and then one stops for over a day
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",compose_profile="default",instance="fraudgate"}', values: 0x1500 }
      - { series: 'up{job="fraudgate",compose_profile="postgres",instance="replica-1"}', values: 1x9 0 1x1490 }
      - { series: 'up{job="fraudgate",compose_profile="postgres",instance="replica-2"}', values: 1x9 0 0 1x17 0x1470 }
    promql_expr_test:
      - { expr: 'max_over_time(ALERTS{alertstate="firing"}[34m])', eval_time: 34m, exp_samples: [] }
      - expr: *firing
        eval_time: 35m
        exp_samples: [{ labels: '{alertname="FraudgateReplicaDown",instance="replica-2"}', value: 1 }]
      - expr: *firing
        eval_time: 25h
        exp_samples: [{ labels: '{alertname="FraudgateReplicaDown",instance="replica-2"}', value: 1 }]

  - name: a whole Compose profile stops, and is forgotten after a day
    interval: 1m
    input_series:
      - { series: 'up{job="fraudgate",compose_profile="default",instance="fraudgate"}', values: 1x9 0x1490 }
      - { series: 'up{job="fraudgate",compose_profile="postgres",instance="replica-1"}', values: 1x1500 }
    promql_expr_test:
      - expr: *firing
        eval_time: 23h
        exp_samples: [{ labels: '{alertname="FraudgateReplicaDown",instance="fraudgate"}', value: 1 }]
      - { expr: *firing, eval_time: 25h, exp_samples: [] }

  - name: the ledger is down, and probes do not dilute the errors
    interval: 1m
    input_series:
      - &up { series: 'up{job="fraudgate",instance="a"}', values: 1x200 }
      - { series: 'fraudgate_ready{job="fraudgate",instance="a"}', values: 0x10 }
      - { series: 'fraudgate_errors_total{job="fraudgate",error="unavailable"}', values: 0+1x10 }
      - { series: 'fraudgate_request_duration_seconds_count{job="fraudgate",route="/score"}', values: 0+1x10 }
      - { series: 'fraudgate_request_duration_seconds_count{job="fraudgate",route="/readyz"}', values: 0+5000x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="FraudgateNotReady",instance="a"}', value: 1 }
          - { labels: '{alertname="FraudgateFailingRequests",error="unavailable"}', value: 1 }

  - name: 0.2% are shed, 2% have a wrong key and 0.5% are invalid
    interval: 1m
    input_series:
      - *up
      - { series: 'fraudgate_errors_total{job="fraudgate",error="overloaded"}', values: 0+2x15 }
      - { series: 'fraudgate_errors_total{job="fraudgate",error="unauthorized"}', values: 0+20x15 }
      - { series: 'fraudgate_errors_total{job="fraudgate",error="invalid_request"}', values: 0+5x15 }
      - { series: 'fraudgate_request_duration_seconds_count{job="fraudgate",route="/score"}', values: 0+1000x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="FraudgateOverloaded",error="overloaded"}', value: 1 }
          - { labels: '{alertname="FraudgateRefusingRequests",error="unauthorized"}', value: 1 }

  - name: 2% of one replica's requests are slow, and 0.5% of another's
    interval: 1m
    input_series:
      - *up
      - { series: 'fraudgate_request_duration_seconds_bucket{instance="a",route="/score",le="0.025"}', values: 0+980x15 }
      - { series: 'fraudgate_request_duration_seconds_bucket{instance="a",route="/score",le="0.05"}', values: 0+1000x15 }
      - { series: 'fraudgate_request_duration_seconds_bucket{instance="a",route="/score",le="+Inf"}', values: 0+1000x15 }
      - { series: 'fraudgate_request_duration_seconds_bucket{instance="b",route="/score",le="0.025"}', values: 0+995x15 }
      - { series: 'fraudgate_request_duration_seconds_bucket{instance="b",route="/score",le="0.05"}', values: 0+1000x15 }
      - { series: 'fraudgate_request_duration_seconds_bucket{instance="b",route="/score",le="+Inf"}', values: 0+1000x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{ labels: '{alertname="FraudgateSlow",instance="a"}', value: 1 }]

  - name: a busy service falls silent, and an idle one stays so
    interval: 1m
    input_series:
      - *up
      - { series: 'fraudgate_decisions_total{job="fraudgate",decision="approve"}', values: 0+500x10 5000x20 }
      - { series: 'fraudgate_decisions_total{job="idle",decision="approve"}', values: 0x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [] }
      - expr: *firing
        eval_time: 26m
        exp_samples: [{ labels: '{alertname="FraudgateNoTraffic"}', value: 1 }]

  - name: declines go from 0.2% to 0.4%, then to 2%
    interval: 1m
    input_series:
      - *up
      - { series: 'fraudgate_decisions_total{job="fraudgate",decision="approve"}', values: 0+1000x120 }
      - { series: 'fraudgate_decisions_total{job="fraudgate",decision="decline"}', values: 0+2x70 144+4x29 280+20x19 }
    promql_expr_test:
      - { expr: *firing, eval_time: 100m, exp_samples: [] }
      - expr: *firing
        eval_time: 112m
        exp_samples: [{ labels: '{alertname="FraudgateDeclinesJumped"}', value: 1 }]

  - name: one replica is left with an old bundle and an old cost
    interval: 1m
    input_series:
      - *up
      - { series: 'fraudgate_model_info{job="fraudgate",instance="a",model="xgboost",version="1"}', values: 1x20 }
      - { series: 'fraudgate_model_info{job="fraudgate",instance="b",model="xgboost",version="2"}', values: 1x20 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="a",name="C_FN"}', values: 10x20 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="b",name="C_FN"}', values: 50x20 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="a",name="C_FP"}', values: 1x20 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="b",name="C_FP"}', values: 1x20 }
      - { series: 'fraudgate_cost{job="fraudgate",instance="b",name="C_CHALLENGE"}', values: 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="FraudgateModelsDisagree"}', value: 1 }
          - { labels: '{alertname="FraudgateCostsDisagree",name="C_FN"}', value: 1 }
          - { labels: '{alertname="FraudgateCostsDisagree",name="C_CHALLENGE"}', value: 1 }

  - name: one replica rejects a policy, until a later one fits both
    interval: 1m
    input_series:
      - *up
      - { series: 'fraudgate_policy_info{job="fraudgate",instance="a",version="1"}', values: 1x12 stale }
      - { series: 'fraudgate_policy_info{job="fraudgate",instance="b",version="2"}', values: 1x12 stale }
      - { series: 'fraudgate_policy_info{job="fraudgate",instance="a",version="3"}', values: _x13 1x7 }
      - { series: 'fraudgate_policy_info{job="fraudgate",instance="b",version="3"}', values: _x13 1x7 }
      - { series: 'fraudgate_policy_rejected{job="fraudgate",instance="a"}', values: 1x12 0x7 }
      - { series: 'fraudgate_policy_rejected{job="fraudgate",instance="b"}', values: 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="FraudgatePoliciesDisagree"}', value: 1 }
          - { labels: '{alertname="FraudgatePolicyRejected",instance="a"}', value: 1 }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: a rejected reload and a dead worker are reported, and then forgotten
    interval: 1m
    input_series:
      - *up
      - { series: 'fraudgate_reloads_total{job="fraudgate",instance="a",outcome="rejected"}', values: 0 0 1x30 }
      - { series: 'fraudgate_worker_restarts_total{job="fraudgate",instance="a"}', values: 0 0 1x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="FraudgateReloadRejected",instance="a"}', value: 1 }
          - { labels: '{alertname="FraudgateWorkerDied",instance="a"}', value: 1 }
      - { expr: *firing, eval_time: 20m, exp_samples: [] }
