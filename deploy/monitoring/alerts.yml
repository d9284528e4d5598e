# Prometheus alert rules for Skidway. Each cluster must be a `job` of its own.
# After a change, run: promtool test rules alerts.test.yml
groups:
  - name: skidway-nodes
    rules:
      - alert: SkidwayNodeDown
        expr: up == 0 and on (job, instance) max_over_time(skidway_build_info[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Start it, or read the end of its log for why it stopped."
      - alert: SkidwayNodeNotReady
        expr: skidway_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not ready. Ask its /health/ready for the reason, and restart no other node meanwhile."
      - alert: SkidwayNodeRestarting
        expr: changes(process_start_time_seconds[30m]) > 2 and on (job, instance) skidway_build_info
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Read its log, and check whether the kernel kills it for memory."
      - alert: SkidwayNoSingleActiveController
        expr: sum by (job) (skidway_active_controller) != 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} active controllers. Run `skidway cluster status`, and bring back a majority of the voters."
      - alert: SkidwayNodeCutOff
        expr: skidway_cut_off > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the active controller. Check the network to the voters' peer ports."
      - alert: SkidwayBrokersUnreachable
        expr: skidway_unreachable_brokers > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot connect to other brokers, which its log names. Check firewalls, routes and DNS."
      - alert: SkidwayShardBusy
        expr: rate(skidway_busy_seconds_total[5m]) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is over 80% busy. Find the load with `skidway top`, and add partitions, cores or brokers."
      - alert: SkidwayFileDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.9 and on (job, instance) skidway_build_info
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files. Raise the limit, or look for a connection leak with `skidway clients`."
      - alert: SkidwayCertificateExpiring
        expr: skidway_certificate_expiry_seconds < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "A certificate of port {{ $labels.port }} on {{ $labels.instance }} has less than two weeks left. Replace its files."

  - name: skidway-partitions
    rules:
      - alert: SkidwayPartitionsOffline
        expr: max by (job) (skidway_offline_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader. Run `skidway cluster status`, and bring back their brokers."
      - alert: SkidwayPartitionsUnderMinIsr
        expr: sum by (job, instance) (skidway_under_min_isr_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions that {{ $labels.instance }} leads refuse acks=all. Run `skidway cluster status`, and bring back their followers."
      - alert: SkidwayPartitionsUnderReplicated
        expr: sum by (job, instance) (skidway_under_replicated_partitions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions that {{ $labels.instance }} leads have a replica out of sync. Look for a broker that is down, or has a slow disk or network."
      - alert: SkidwayPartitionsDamaged
        expr: sum by (job, instance) (skidway_damaged_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has damaged records that no replica has repaired. Its log names the files. Check the disk, and bring back the other replicas."
      - alert: SkidwayPartitionsDiverged
        expr: sum by (job, instance) (skidway_diverged_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has committed records that their leader lacks. Keep its data directory, and read its log."

  - name: skidway-disks
    rules:
      - alert: SkidwayDiskFull
        expr: max by (job, instance) (skidway_disk_full) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses records because a disk is full. Lower a topic's retention, or grow the file system. Never delete its files."
      - alert: SkidwayDiskFilling
        expr: skidway_disk_available_bytes / skidway_disk_size_bytes < 0.15
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} has less than 15% free. Lower a topic's retention, or add a disk or a broker."
      - alert: SkidwayDiskStalled
        expr: skidway_disk_stalled > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The main disk of {{ $labels.instance }} does not answer. Check the device and the kernel's log."
      - alert: SkidwayDirectoryOffline
        expr: skidway_offline_directories > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} runs without a data directory, which its log names. Replace the disk, and restart the node."
      - alert: SkidwayReplicasOffline
        expr: skidway_offline_replicas > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} replicas of {{ $labels.instance }} are on a failed disk and are not being rebuilt. Bring the disk back, or replace it."

  - name: skidway-clients
    rules:
      # Set the limit, in seconds, to what your producers can accept.
      - alert: SkidwayProduceSlow
        expr: >-
          histogram_quantile(0.99, rate(skidway_request_duration_seconds_bucket{api="Produce"}[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One produce in 100 takes {{ $labels.instance }} over half a second. Check its disks' latency, its shards' load and its followers."
      # The errors that clients get in the normal course of things are left out.
      - alert: SkidwayRequestErrors
        expr: >-
          sum by (job, api, error) (rate(skidway_request_errors_total{
            error!~"REBALANCE_IN_PROGRESS|MEMBER_ID_REQUIRED|CONCURRENT_TRANSACTIONS|UNSTABLE_OFFSET_COMMIT"
          }[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.api }} keeps failing with {{ $labels.error }} in {{ $labels.job }}. Find the client with `skidway clients`."
      - alert: SkidwayClientThrottled
        expr: sum by (job, client_id, user) (rate(skidway_client_throttled_seconds_total[5m])) > 0.5
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "Client {{ $labels.client_id }} of {{ $labels.user }} keeps waiting for its quota. Slow it down, or raise the quota with `skidway quota`."
      - alert: SkidwayConnectionsRefused
        expr: sum by (job, instance) (rate(skidway_refused_connections_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses connections because of a limit. See who holds them with `skidway clients`."
      - alert: SkidwayLoginsFailing
        expr: sum by (job) (rate(skidway_failed_logins_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Logins to {{ $labels.job }} keep failing. The nodes' logs have the addresses. Check those clients' passwords and certificates."

  - name: skidway-groups
    rules:
      # A group that has had no member for an hour is taken to be abandoned.
      - alert: SkidwayGroupStalled
        expr: >-
          max by (job, group, topic) (
            delta(skidway_group_lag[10m]) > 0 and changes(skidway_group_committed_offsets[10m]) == 0
          ) and on (job, group) max_over_time(skidway_group_members[1h]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} has stopped reading {{ $labels.topic }}. Check its members with `skidway group describe`."
      - alert: SkidwayGroupFallingBehind
        expr: >-
          max by (job, group, topic) (
            skidway_group_lag > 10000 and deriv(skidway_group_lag[15m]) > 0
            and changes(skidway_group_committed_offsets[15m]) > 0
          )
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} reads {{ $labels.topic }} slower than it is written. Find the slow member with `skidway group describe`, or add members."
      - alert: SkidwayGroupRebalancing
        expr: sum by (job, group) (increase(skidway_group_rebalances_started_total[15m])) > 3
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} keeps rebalancing. `skidway group describe` and its coordinator's log say why."
