# Prometheus alert rules for Geminga. See docs/monitoring.md.
# Each expression ends with its threshold, which is the part to tune.
groups:
  - name: geminga-broker
    rules:
      - alert: GemingaDown
        expr: (up and on (job, instance) last_over_time(pulsar_version_info[1d])) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          description: "Check that the process runs, and read the end of its log."
      - alert: GemingaSlowPublishing
        expr: pulsar_broker_publish_latency{quantile="0.99"} > 500
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in a hundred sends to {{ $labels.instance }} takes over 500 ms."
          description: "Look at the journal sync time, and at waits for rate limits."
      - alert: GemingaTopicsUnanswered
        expr: geminga_unanswered_topics > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some topics of {{ $labels.instance }} take over 5 s to report, and are missing from its metrics."
          description: "Look for a lack of CPU."
      - alert: GemingaTopicLoadsFailing
        expr: increase(pulsar_topic_load_failed_count[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot load some topics."
          description: "Ask for the statistics of the topic that clients fail on. The answer names the cause."
      - alert: GemingaConnectionsRefused
        expr: increase(pulsar_connection_create_fail_count[10m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing connections."
          description: "Its log names the addresses, and the credentials or the limit at fault."
      - alert: GemingaTransactionsTimingOut
        expr: sum by (cluster, instance) (increase(pulsar_txn_timeout_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Transactions on {{ $labels.instance }} keep timing out."
          description: "An open transaction holds back the consumers of its topics. Find the client that does not end them."
      - alert: GemingaDescriptorsRunningOut
        expr: (process_open_fds / process_max_fds and on (job, instance) pulsar_version_info) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its file descriptors."
          description: "Raise the hard limit on open files, or set brokerMaxConnections."
      - alert: GemingaMemoryRunningOut
        expr: pulsar_lb_memory_usage > 90
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of the memory of its machine or container."
          description: "Give it more, or make its caches and buffers smaller."
  - name: geminga-storage
    rules:
      - alert: GemingaBookieStopped
        expr: bookie_SERVER_STATUS < 0
        labels: {severity: critical}
        annotations:
          summary: "Bookie {{ $labels.bookie }} of {{ $labels.instance }} has stopped after a disk fault."
          description: "The log names the file. Repair the disk and restart."
      - alert: GemingaBookieReadOnly
        expr: bookie_SERVER_STATUS == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Bookie {{ $labels.bookie }} of {{ $labels.instance }} takes no messages, as its disk is full."
          description: "Add space, or consume or clear backlogs. It recovers by itself."
      - alert: GemingaDiskFillingUp
        expr: geminga_bookie_disk_reserve_bytes / geminga_bookie_disk_free_bytes > 0.4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Bookie {{ $labels.bookie }} of {{ $labels.instance }} will soon be read-only for lack of space."
          description: "Add space, or look for the largest backlogs and retention policies."
      - alert: GemingaSlowDisk
        expr: bookie_journal_JOURNAL_SYNC{success="true", quantile="0.99"} > 200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Bookie {{ $labels.bookie }} of {{ $labels.instance }} takes over 200 ms for one in a hundred syncs."
          description: "Every receipt waits for a sync. Look for other load on the disk."
      - alert: GemingaDataDamaged
        expr: geminga_bookie_damage_total > 0
        labels: {severity: critical}
        annotations:
          summary: "Bookie {{ $labels.bookie }} of {{ $labels.instance }} has met damaged or missing data since it started."
          description: "The log names the file and the ledger."
      - alert: GemingaMetadataFailing
        expr: increase(geminga_metadata_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The metadata store of {{ $labels.instance }} fails requests."
          description: "The log names the cause, which is usually the disk."
      - alert: GemingaTenantNearStorageCap
        expr: geminga_tenant_storage_used_bytes / geminga_tenant_storage_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} uses over 80% of its storage cap."
          description: "Raise the cap, or shorten its backlogs and retention."
  - name: geminga-subscriptions
    rules:
      - alert: GemingaBacklogLarge
        expr: pulsar_subscription_back_log_no_delayed > 5000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} on {{ $labels.topic }} is over 5,000 entries behind."
          description: "Add consumers, or find what slows them."
      - alert: GemingaBacklogVeryLarge
        expr: pulsar_subscription_back_log_no_delayed > 100000
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} on {{ $labels.topic }} is over 100,000 entries behind."
          description: "Add consumers, or find what slows them."
      - alert: GemingaBacklogWithoutConsumer
        expr: (pulsar_subscription_back_log_no_delayed and pulsar_subscription_consumers_count == 0) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} on {{ $labels.topic }} has a backlog and no consumer."
          description: "Start its consumer, or delete it. It keeps its messages on disk."
      - alert: GemingaBacklogOld
        expr: pulsar_storage_backlog_age_seconds > 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} has a message that has been unacknowledged for over a day."
          description: "The topic's statistics name the subscription."
      - alert: GemingaBacklogNearQuota
        expr: pulsar_storage_backlog_size / (pulsar_storage_backlog_quota_limit > 0) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.topic }} is over 80% of its quota."
          description: "At the quota, producers are held or refused, or messages are dropped."
      - alert: GemingaSubscriptionBlocked
        expr: pulsar_subscription_blocked_on_unacked_messages > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} on {{ $labels.topic }} gets no messages, as it has too many unacknowledged ones."
          description: "Find the consumer that does not acknowledge."
