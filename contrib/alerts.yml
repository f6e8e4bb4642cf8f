# Example alerts for Prometheus. They expect the boxes to be scraped as the job "weir".
groups:
  - name: weir
    rules:
      - alert: WeirControllerDown
        expr: up{job="weir"} == 0
        for: 2m
        annotations:
          summary: "weir serve does not answer, so no worker can join"

      - alert: WeirInterfaceDetached
        expr: weir_interface_attached == 0
        for: 2m
        annotations:
          summary: "Weir's program is no longer on {{ $labels.interface }}"

      # The three reasons left out are normal results of retransmission and cloning.
      - alert: WeirDropsPackets
        expr: rate(weir_drops_total{reason!~"duplicate|stale_round|slower_copy"}[5m]) > 1
        for: 10m
        annotations:
          summary: "Packets are dropped as {{ $labels.reason }}"

      - alert: WeirRefusesJoins
        expr: rate(weir_refused_joins_total{reason!="replayed"}[5m]) > 0
        for: 10m
        annotations:
          summary: "Joins are refused as {{ $labels.reason }}"

      # Jobs that can shrink leave an eighth of the pool free.
      - alert: WeirPoolNearlyFull
        expr: weir_pool_held_slots / weir_pool_slots > 0.9
        for: 10m
        annotations:
          summary: "New jobs may find no slots"

      # A rank may pause for minutes, to write a checkpoint.
      - alert: WeirJobStalled
        expr: weir_job_waiting_for and ignoring (rank) rate(weir_job_results_total[5m]) == 0
        for: 10m
        annotations:
          summary: "{{ $labels.job_name }} is waiting for rank {{ $labels.rank }}"

      - alert: WeirRankOftenLate
        expr: >
          rate(weir_job_late_calls_total[5m])
          / ignoring (rank) group_left rate(weir_job_calls_total[5m]) > 0.5
        for: 10m
        annotations:
          summary: "{{ $labels.job_name }} makes most calls without rank {{ $labels.rank }}"

      - alert: WeirServiceWithoutQueues
        expr: weir_service_info unless on (instance, service) weir_queue_active == 1
        for: 2m
        annotations:
          summary: "{{ $labels.service }} has no queue in use"

      - alert: WeirQueueSilent
        expr: weir_queue_silent == 1 and weir_queue_active == 1
        for: 2m
        annotations:
          summary: "{{ $labels.queue }} of {{ $labels.service }} has stopped answering"

      - alert: WeirQueueRefusing
        expr: weir_queue_refusing == 1 and weir_queue_active == 1
        for: 2m
        annotations:
          summary: "Nothing listens on {{ $labels.queue }} of {{ $labels.service }}"

      - alert: WeirQueueFailing
        expr: weir_queue_failing == 1 and weir_queue_active == 1
        for: 2m
        annotations:
          summary: "{{ $labels.queue }} of {{ $labels.service }} answers with failures"

      # Choose your own limit.
      - alert: WeirTypeSlow
        expr: histogram_quantile(0.99, rate(weir_type_latency_seconds_bucket[5m])) > 0.01
        for: 10m
        annotations:
          summary: "The p99 of {{ $labels.type }} in {{ $labels.service }} is above 10 ms"
