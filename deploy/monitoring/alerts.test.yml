# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: only a target that was a Skidway node is reported as down
    interval: 1m
    input_series:
      - { series: 'up{job="a",instance="one"}', values: 1x4 0x15 }
      - { series: 'skidway_build_info{job="a",instance="one",version="1"}', values: 1x4 stale }
      - { series: 'up{job="other",instance="two"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="SkidwayNodeDown",instance="one"}', value: 1 }]

  - name: each cluster needs its own active controller
    interval: 1m
    input_series:
      - { series: 'skidway_active_controller{job="a",instance="one"}', values: 1x10 }
      - { series: 'skidway_active_controller{job="a",instance="two"}', values: 0x10 }
      - { series: 'skidway_active_controller{job="b",instance="three"}', values: 0x10 }
    alert_rule_test:
      - alertname: SkidwayNoSingleActiveController
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: b, severity: critical }
            exp_annotations:
              summary: b has 0 active controllers. Run `skidway cluster status`, and bring back a majority of the voters.

  - name: a restart leaves partitions under-replicated too briefly for an alert
    interval: 1m
    input_series:
      - { series: 'skidway_under_replicated_partitions{job="a",instance="brief",shard="0"}', values: 0x9 7x5 0x5 }
      - { series: 'skidway_under_replicated_partitions{job="a",instance="long",shard="0"}', values: 2x20 }
      - { series: 'skidway_under_replicated_partitions{job="a",instance="long",shard="1"}', values: 3x20 }
    alert_rule_test:
      - alertname: SkidwayPartitionsUnderReplicated
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: a, instance: long, severity: warning }
            exp_annotations:
              summary: 5 partitions that long leads have a replica out of sync. Look for a broker that is down, or has a slow disk or network.

  - name: a disk with little room is reported
    interval: 1m
    input_series:
      - { series: 'skidway_disk_size_bytes{job="a",instance="one",directory="/low"}', values: 100x10 }
      - { series: 'skidway_disk_available_bytes{job="a",instance="one",directory="/low"}', values: 14x10 }
      - { series: 'skidway_disk_size_bytes{job="a",instance="one",directory="/fine"}', values: 100x10 }
      - { series: 'skidway_disk_available_bytes{job="a",instance="one",directory="/fine"}', values: 16x10 }
    promql_expr_test:
      - expr: count by (alertname, directory) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SkidwayDiskFilling",directory="/low"}', value: 1 }]

  - name: a stalled group and a slow one are told apart, and an idle or abandoned one is left alone
    interval: 1m
    input_series:
      - { series: 'skidway_group_lag{job="a",group="stalled",topic="t"}', values: 0+1000x60 }
      - { series: 'skidway_group_committed_offsets{job="a",group="stalled",topic="t"}', values: 5x60 }
      - { series: 'skidway_group_members{job="a",group="stalled"}', values: 2x10 0x50 }
      - { series: 'skidway_group_lag{job="a",group="slow",topic="t"}', values: 0+1000x60 }
      - { series: 'skidway_group_committed_offsets{job="a",group="slow",topic="t"}', values: 0+10x60 }
      - { series: 'skidway_group_members{job="a",group="slow"}', values: 2x60 }
      - { series: 'skidway_group_lag{job="a",group="idle",topic="t"}', values: 1x60 }
      - { series: 'skidway_group_committed_offsets{job="a",group="idle",topic="t"}', values: 5x60 }
      - { series: 'skidway_group_members{job="a",group="idle"}', values: 2x60 }
      - { series: 'skidway_group_lag{job="a",group="abandoned",topic="t"}', values: 0+1000x60 }
      - { series: 'skidway_group_committed_offsets{job="a",group="abandoned",topic="t"}', values: 5x60 }
      - { series: 'skidway_group_members{job="a",group="abandoned"}', values: 0x60 }
    promql_expr_test:
      - expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - { labels: '{alertname="SkidwayGroupStalled",group="stalled"}', value: 1 }
          - { labels: '{alertname="SkidwayGroupFallingBehind",group="slow"}', value: 1 }

  - name: rebalances are reported when they go on, and not for one deployment
    interval: 1m
    input_series:
      - { series: 'skidway_group_rebalances_started_total{job="a",group="flapping"}', values: 0+1x60 }
      - { series: 'skidway_group_rebalances_started_total{job="a",group="deployed"}', values: 0x25 0+20x5 100x30 }
    promql_expr_test:
      - expr: count by (alertname, group) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 60m
        exp_samples: [{ labels: '{alertname="SkidwayGroupRebalancing",group="flapping"}', value: 1 }]

  - name: the errors of an ordinary rebalance are not reported
    interval: 1m
    input_series:
      - { series: 'skidway_request_errors_total{job="a",api="Heartbeat",error="REBALANCE_IN_PROGRESS"}', values: 0+600x30 }
      - { series: 'skidway_request_errors_total{job="a",api="Produce",error="MESSAGE_TOO_LARGE"}', values: 0+600x30 }
    promql_expr_test:
      - expr: count by (alertname, error) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="SkidwayRequestErrors",error="MESSAGE_TOO_LARGE"}', value: 1 }]
