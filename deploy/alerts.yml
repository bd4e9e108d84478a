# Replicas with the same job and namespace are one service. docs/runbook.md says what to do about each alert.
groups:
  - name: fraudgate
    rules:
      # Discovery drops a pod that is gone, so a service is remembered for an hour after it loses its last target.
      - alert: FraudgateDown
        expr: >
          absent_over_time(up{job="fraudgate"}[1h])
          or (
            group by (job, namespace) (last_over_time(up{job="fraudgate"}[1h]))
            unless on (job, namespace) up{job="fraudgate"} == 1
          )
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No replica answers.
          runbook: docs/runbook.md#fraudgatedown

      # Two kinds of target are excused. One is in a Compose profile that has not run for a day. The other is new and
      # has not answered yet, since a pod may take ten minutes to start.
      - alert: FraudgateReplicaDown
        expr: >
          up{job="fraudgate"} == 0 and on (job, namespace) up{job="fraudgate"} == 1
          unless on (job, namespace, compose_profile)
            max by (job, namespace, compose_profile) (max_over_time(up{job="fraudgate",compose_profile!=""}[1d])) == 0
          unless (max_over_time(up{job="fraudgate"}[10m]) == 0 unless up{job="fraudgate"} offset 10m)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: One replica does not answer, while others do.
          runbook: docs/runbook.md#fraudgatereplicadown

      - alert: FraudgateNotReady
        expr: fraudgate_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot record decisions.
          runbook: docs/runbook.md#fraudgatenotready

      # Probes and scrapes are left out, or they would dilute the errors of a quiet service.
      - record: fraudgate:errors:share2m
        expr: >
          sum by (job, namespace, error) (rate(fraudgate_errors_total[2m]))
          / ignoring (error) group_left
          sum by (job, namespace) (rate(fraudgate_request_duration_seconds_count{route!~"/healthz|/readyz|/metrics"}[2m]))

      # These two wait longer than that window, so that one short burst pages nobody.
      - alert: FraudgateFailingRequests
        expr: fraudgate:errors:share2m{error=~"unavailable|model_failed|internal"} > 0.001
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Over 0.1% of requests fail in the service.
          runbook: docs/runbook.md#fraudgatefailingrequests

      - alert: FraudgateOverloaded
        expr: fraudgate:errors:share2m{error="overloaded"} > 0.001
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Over 0.1% of requests are shed.
          runbook: docs/runbook.md#fraudgateoverloaded

      - alert: FraudgateRefusingRequests
        expr: fraudgate:errors:share2m{error=~"unauthorized|forbidden|id_conflict|too_large|unsupported_encoding|invalid_request"} > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of requests are refused as the caller's mistake.
          runbook: docs/runbook.md#fraudgaterefusingrequests

      - alert: FraudgateSlow
        expr: >
          histogram_quantile(0.99,
            sum by (job, namespace, instance, le) (rate(fraudgate_request_duration_seconds_bucket{route="/score"}[5m]))
          ) > 0.025
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The p99 of /score is over 25 ms.
          runbook: docs/runbook.md#fraudgateslow

      - alert: FraudgateNoTraffic
        expr: >
          sum by (job, namespace) (increase(fraudgate_decisions_total[10m])) == 0
          and sum by (job, namespace) (increase(fraudgate_decisions_total[6h])) > 1000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A service that was busy has decided nothing for 15 minutes.
          runbook: docs/runbook.md#fraudgatenotraffic

      - alert: FraudgateDeclinesJumped
        expr: >
          sum by (job, namespace) (rate(fraudgate_decisions_total{decision="decline"}[10m]))
            / sum by (job, namespace) (rate(fraudgate_decisions_total[10m]))
          > 3 * sum by (job, namespace) (rate(fraudgate_decisions_total{decision="decline"}[1d] offset 1h))
            / sum by (job, namespace) (rate(fraudgate_decisions_total[1d] offset 1h))
          and sum by (job, namespace) (increase(fraudgate_decisions_total{decision="decline"}[10m])) > 20
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The share of declines is over three times that of the day before.
          runbook: docs/runbook.md#fraudgatedeclinesjumped

      # These three wait long enough for a rolling restart to end.
      - alert: FraudgateModelsDisagree
        expr: count by (job, namespace) (count by (job, namespace, model, version) (fraudgate_model_info)) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Replicas decide with different models.
          runbook: docs/runbook.md#fraudgatemodelsdisagree

      - alert: FraudgateCostsDisagree
        # The challenge's costs have no series on a replica that does not set them.
        expr: >
          max by (job, namespace, name) (fraudgate_cost) != min by (job, namespace, name) (fraudgate_cost)
          or count by (job, namespace, name) (fraudgate_cost{name="C_CHALLENGE"})
            != on (job, namespace) group_left count by (job, namespace) (fraudgate_cost{name="C_FN"})
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Replicas decide with different costs.
          runbook: docs/runbook.md#fraudgatecostsdisagree

      - alert: FraudgatePoliciesDisagree
        expr: count by (job, namespace) (count by (job, namespace, version) (fraudgate_policy_info)) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Replicas decide under different policies.
          runbook: docs/runbook.md#fraudgatepoliciesdisagree

      - alert: FraudgatePolicyRejected
        expr: fraudgate_policy_rejected == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot use the latest policy, and decides under the one before it.
          runbook: docs/runbook.md#fraudgatepolicyrejected

      - alert: FraudgateReloadRejected
        expr: increase(fraudgate_reloads_total{outcome="rejected"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A replica refused new settings or a new bundle, and serves as before.
          runbook: docs/runbook.md#fraudgatereloadrejected

      - alert: FraudgateWorkerDied
        expr: increase(fraudgate_worker_restarts_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A worker died and was replaced.
          runbook: docs/runbook.md#fraudgateworkerdied
