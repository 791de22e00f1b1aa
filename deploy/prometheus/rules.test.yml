# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml]
tests:
  - name: a sound fleet raises nothing, though one replica is down
    interval: 1m
    input_series:
      - { series: 'up{job="vastfleet", instance="a"}', values: 1x130 }
      - { series: 'up{job="vastfleet", instance="b"}', values: 0x130 }
      - { series: 'vastfleet_info{job="vastfleet"}', values: 1x130 }
      - { series: 'vastfleet_loop_alive{job="vastfleet"}', values: 1x130 }
      - { series: 'vastfleet_spend_dollars_per_hour{job="vastfleet"}', values: 10x130 }
      - { series: 'vastfleet_spend_limit_dollars_per_hour{job="vastfleet"}', values: 10x130 }
      - { series: 'vastfleet_oldest_wait_seconds{job="vastfleet"}', values: 60x130 }
      - { series: 'vastfleet_wait_limit_seconds{job="vastfleet"}', values: 100x130 }
      - { series: 'vastfleet_paused{job="vastfleet"}', values: 0x130 }
      - { series: 'vastfleet_queued_proofs{job="vastfleet"}', values: 5x130 }
      - { series: 'vastfleet_audit_charged_dollars{job="vastfleet"}', values: 102x130 }
      - { series: 'vastfleet_audit_booked_dollars{job="vastfleet"}', values: 100x130 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 125m, exp_samples: [] }

  - name: all eight fire when all is wrong
    interval: 1m
    input_series:
      - { series: 'up{job="vastfleet"}', values: 0x130 }
      - { series: 'vastfleet_loop_alive{job="vastfleet"}', values: 0x130 }
      - { series: 'vastfleet_alert{job="vastfleet", key="our_side", severity="critical"}', values: 1x130 }
      - { series: 'vastfleet_alert{job="vastfleet", key="idle", severity="warning"}', values: 1x130 }
      - { series: 'vastfleet_spend_dollars_per_hour{job="vastfleet"}', values: 12x130 }
      - { series: 'vastfleet_spend_limit_dollars_per_hour{job="vastfleet"}', values: 10x130 }
      - { series: 'vastfleet_oldest_wait_seconds{job="vastfleet"}', values: 200x130 }
      - { series: 'vastfleet_wait_limit_seconds{job="vastfleet"}', values: 100x130 }
      - { series: 'vastfleet_paused{job="vastfleet"}', values: 1x130 }
      - { series: 'vastfleet_queued_proofs{job="vastfleet"}', values: 5x130 }
      - { series: 'vastfleet_audit_charged_dollars{job="vastfleet"}', values: 130x130 }
      - { series: 'vastfleet_audit_booked_dollars{job="vastfleet"}', values: 100x130 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 125m, exp_samples: [{ value: 8 }] }
    alert_rule_test:
      - alertname: VastfleetOverSpendLimit
        eval_time: 125m
        exp_alerts:
          - exp_labels: { job: vastfleet, severity: critical }
            exp_annotations: { summary: "vastfleet spends $12.00 an hour, which is over its limit." }
